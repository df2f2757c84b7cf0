"""The ONNX dialect: symbolic shapes, constant folding and the rule families."""

from progopt.optimizers.onnx.lower import LOWERINGS

FAMILIES = (
    "rules.normalize",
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
    "rules.layer_inputs",
    "rules.scales",
    "rules.matrices",
    "rules.siblings",
    "rules.split_branches",
    "rules.decoders",
    "rules.flatten",
    "rules.activations",
    "rules.norms",
    "rules.rotary",
    "rules.attention",
    *LOWERINGS,
)
