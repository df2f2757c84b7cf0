"""The ONNX standard: schemas, types, operands and sets of ops."""
