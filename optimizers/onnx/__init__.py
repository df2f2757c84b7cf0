"""The ONNX dialect: symbolic shapes, constant folding and the rule families."""

from progopt.optimizers.onnx.lower import LOWERINGS
from progopt.optimizers.targets import Form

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
# A plain export loads these families only if its opset has the op type, or its target allows one of the forms.
NEEDS = {
    "rules.recurrent": [Form.OMITTED_STATE],
    "rules.convolutions": [Form.MERGED_CONVOLUTIONS],
    "rules.rolls": [Form.GATHER_FOR_SLICE],
    "rules.decoders": [Form.GATHERED_HEADS, Form.RESPELLED_ROTATION],
    "rules.flatten": [Form.GEMM_FOR_MATMUL],
    "rules.group_norm": ["GroupNormalization"],
    "rules.rotary": ["RotaryEmbedding"],
    "rules.attention": ["Attention"],
}
FOR_TARGETS = (
    "rules.onnxruntime.attention",
    "rules.onnxruntime.norms",
    "rules.onnxruntime.activations",
    *LOWERINGS,
)
