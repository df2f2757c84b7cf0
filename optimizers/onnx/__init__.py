"""The ONNX dialect: symbolic shapes, constant folding and the rule families."""

FAMILIES = (
    "normalize",
    "rules.control_flow",
    "rules.functions",
    "rules.no_ops",
    "rules.constants",
    "rules.weights",
)
