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
    "rules.channels_last",
    "rules.recurrent",
    "rules.sequences",
    "rules.masks",
    "rules.weights",
    "rules.affine",
    "rules.layer_inputs",
    "rules.scales",
    "rules.matrices",
    "rules.siblings",
    "rules.split_branches",
    "rules.convolutions",
    "rules.rolls",
    "rules.decoders",
    "rules.flatten",
    "rules.activations",
    "rules.norms",
    "rules.group_norm",
    "rules.rotary",
    "rules.attention",
)
FOR_TARGETS = (
    "rules.onnxruntime.attention",
    "rules.onnxruntime.norms",
    "rules.onnxruntime.activations",
    *LOWERINGS,
)
