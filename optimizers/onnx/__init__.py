"""The ONNX dialect: symbolic shapes, constant folding and the rule families."""

FAMILIES = ("normalize",)
