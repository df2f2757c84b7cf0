"""What needs numpy, onnx or torch. Each runs in a process of its own, so that the one that measures stays small."""
