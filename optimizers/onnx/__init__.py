"""The ONNX dialect: symbolic shapes, constant folding and the rule families."""

FAMILIES = (
    "normalize",
    "rules.control_flow",
    "rules.functions",
    "rules.no_ops",
    "rules.sizes",
    "rules.constants",
    "rules.transposes",
    "rules.reshapes",
    "rules.slices",
    "rules.padding",
    "rules.sequences",
    "rules.masks",
    "rules.weights",
    "rules.affine",
    "rules.scales",
    "rules.matrices",
    "rules.siblings",
    "rules.flatten",
    "rules.activations",
    "rules.norms",
)
