"""Writing ops as the opset and the target spell them."""
