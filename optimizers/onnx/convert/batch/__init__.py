"""`--batch` for ONNX: what each op does to a batch, and the edits in ONNX ops."""
