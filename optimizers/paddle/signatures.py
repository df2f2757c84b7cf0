"""The ops that progopt understands, and one way to read their operands and attributes in both dialects."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from progopt.optimizers.ir import ABSENT, Op, Value


@dataclass(frozen=True)
class Signature:
    """Kinds and attributes have their PIR names. Operand roles are ProgramDesc's slots, in the order of PIR."""

    kind: str
    roles: tuple[str, ...]
    required: int  # How many of the first roles must be present.
    result: str  # ProgramDesc's slot of the main result.
    defaults: Mapping[str, Any]  # Which also give each attribute's type.
    renamed: Mapping[str, str] = field(default_factory=dict)
    is_pir: bool = True


SIGNATURES: dict[str, Signature] = {}  # By op type.
LEGACY_TYPES: dict[str, str] = {}  # The ProgramDesc type that is written for a kind.


def _define(names: str, roles: str, result: str = "Out", renamed: str = "", **defaults: Any) -> None:
    """A name is `kind`, or `kind=type,type` where ProgramDesc differs. Roles after a slash are optional."""
    required, _, optional = (part.split() for part in roles.partition("/"))
    legacy_names = dict(pair.split("=") for pair in renamed.split())
    for name in names.split():
        kind, _, legacy = name.partition("=")
        common = (kind, (*required, *optional), len(required), result, defaults)
        SIGNATURES[f"1.{kind}"] = Signature(*common)
        for legacy_type in (legacy or kind).split(","):
            SIGNATURES[legacy_type] = Signature(*common, legacy_names, is_pir=False)
            LEGACY_TYPES.setdefault(kind, legacy_type)


def _kinds(names: str) -> list[str]:
    return [name.partition("=")[0] for name in names.split()]


_UNARY = """
    abs ceil cos elu erf exp floor gelu hardsigmoid=hard_sigmoid hardswish=hard_swish leaky_relu log log_softmax
    logical_not mish reciprocal relu relu6 round rsqrt sigmoid sign silu sin softmax softplus sqrt square swish tanh
"""
_BINARY = """
    add=elementwise_add subtract=elementwise_sub multiply=elementwise_mul divide=elementwise_div
    maximum=elementwise_max minimum=elementwise_min elementwise_pow floor_divide=elementwise_floordiv
    remainder=elementwise_mod equal not_equal less_than less_equal greater_than greater_equal logical_and logical_or
    logical_xor bitwise_and bitwise_or bitwise_xor
"""
_REDUCTIONS = """
    mean=reduce_mean sum=reduce_sum max=reduce_max min=reduce_min prod=reduce_prod all=reduce_all any=reduce_any
"""
_RESIZES = "nearest_interp=nearest_interp_v2 bilinear_interp=bilinear_interp_v2 bicubic_interp=bicubic_interp_v2"
_WINDOW: dict[str, Any] = {
    "strides": (1, 1),
    "paddings": (0, 0),
    "padding_algorithm": "EXPLICIT",
    "data_format": "NCHW",
}
_FILTER: dict[str, Any] = {**_WINDOW, "dilations": (1, 1), "groups": 1}

UNARY, BINARY, REDUCTIONS, RESIZES = map(_kinds, (_UNARY, _BINARY, _REDUCTIONS, _RESIZES))
CONVOLUTIONS = ["conv2d", "depthwise_conv2d"]
TRANSPOSED_CONVOLUTIONS = ["conv2d_transpose", "depthwise_conv2d_transpose"]
QUANTIZERS = [
    "quantize", "quantize_linear", "fake_quantize_abs_max", "fake_quantize_range_abs_max",
    "fake_quantize_moving_average_abs_max", "fake_quantize_dequantize_abs_max",
    "fake_quantize_dequantize_moving_average_abs_max", "fake_channel_wise_quantize_abs_max",
    "fake_channel_wise_quantize_dequantize_abs_max",
]  # fmt: skip

# fmt: off
_define(_UNARY, "X")
_define(_BINARY, "X Y", axis=-1)
_define(_REDUCTIONS, "X / Axis", renamed="axis=dim keepdim=keep_dim", axis=(0,), keepdim=False, reduce_all=False)
_define(_RESIZES, "X / OutSize SizeTensor Scale", renamed="data_format=data_layout",
        data_format="NCHW", scale=(0.0,), out_h=0, out_w=0)
_define(" ".join(CONVOLUTIONS), "Input Filter", "Output", **_FILTER)
_define(" ".join(TRANSPOSED_CONVOLUTIONS), "Input Filter / OutputSize", "Output",
        output_size=(), output_padding=(), **_FILTER)
_define("pool2d", "X / Kernel", ksize=(), adaptive=False, global_pooling=False, ceil_mode=False, **_WINDOW)
_define("batch_norm", "X Mean Variance / Scale Bias", "Y", renamed="data_format=data_layout",
        data_format="NCHW", epsilon=1e-5, is_test=False, use_global_stats=False, trainable_statistics=False)
_define("affine_channel", "X Scale Bias", data_layout="NCHW")
_define("layer_norm instance_norm group_norm", "X / Scale Bias", "Y")
_define("assign cast", "X")
_define("clip", "X / Min Max")
_define("prelu", "X Alpha")
_define("scale", "X / ScaleTensor", scale=1.0, bias=0.0, bias_after_scale=True)
_define("dropout", "X / Seed Probability", renamed="mode=dropout_implementation",
        mode="downgrade_in_infer", dropout_prob=0.5, is_test=False)
_define("matmul=matmul_v2", "X Y", renamed="transpose_x=trans_x transpose_y=trans_y",
        transpose_x=False, transpose_y=False)
_define("mul", "X Y", x_num_col_dims=1, y_num_col_dims=1)
_define("embedding=lookup_table_v2", "Ids W")
_define("reshape=reshape2", "X / Shape ShapeTensor", shape=())
_define("transpose=transpose2", "X", renamed="perm=axis", perm=())
_define("flatten=flatten_contiguous_range", "X", start_axis=1, stop_axis=1)
_define("squeeze=squeeze2 unsqueeze=unsqueeze2", "X / AxesTensor", axes=())
_define("concat", "X / AxisTensor", axis=0)
_define("stack unstack", "X", "Y", axis=0)
_define("slice", "Input / StartsTensor EndsTensor StartsTensorList EndsTensorList",
        axes=(), starts=(), ends=(), decrease_axis=())
_define("shape", "Input")
_define("full=fill_constant", "/ ValueTensor ShapeTensor ShapeTensorList", shape=(), value=0.0, str_value="")
_define("full_int_array", "", value=())
_define("pow", "X / FactorTensor", renamed="y=factor", y=1.0)
_define("bmm", "X Y", transpose_x=False, transpose_y=False)
_define("old_matmul=matmul", "X Y", renamed="transpose_x=transpose_X transpose_y=transpose_Y",
        transpose_x=False, transpose_y=False)
_define("split", "X / Sections AxisTensor SectionsTensorList", axis=0, num=0, sections=())
_define("split_with_num", "X / AxisTensor", axis=0, num=0)
_define("unbind flatten2", "X", axis=0)
_define("topk=top_k_v2", "X / K", k=1, axis=-1)
_define("argsort meshgrid add_n=sum", "X")
_define("argmax=arg_max argmin=arg_min", "X / Axis", axis=-1, keepdims=False, flatten=False)
_define("p_norm", "X", axis=-1, keepdim=False, asvector=False)
_define("expand=expand_v2", "X / Shape expand_shapes_tensor", shape=())
_define("expand_as=expand_as_v2", "X Y")
_define("tile", "X / RepeatTimes repeat_times_tensor", repeat_times=())
_define("gather gather_nd", "X Index / Axis", axis=0)
_define("index_select", "X Index / Axis", renamed="axis=dim", axis=0)
_define("take_along_axis", "Input Index", "Result")
_define("one_hot=one_hot_v2", "X / depth_tensor", depth=-1)
_define("cumsum", "X / Axis", flatten=False)
_define("where", "Condition X Y")
_define("strided_slice",
        "Input / StartsTensor EndsTensor StridesTensor StartsTensorList EndsTensorList StridesTensorList",
        axes=(), starts=(), ends=(), strides=(), decrease_axis=())
_define("pad", "X / PadValue", paddings=())
_define("pad3d", "X / Paddings", paddings=(), data_format="NCDHW")
_define("pixel_shuffle pixel_unshuffle", "X", upscale_factor=1, downscale_factor=1, data_format="NCHW")
_define("unfold", "X", "Y", kernel_sizes=(), **_FILTER)
_define("grid_sample=grid_sampler", "X Grid", "Output")
_define("roi_align", "X ROIs / RoisNum", pooled_height=1, pooled_width=1)
_define("arange=range", "Start End Step")
_define("full_with_tensor", "/ ValueTensor ShapeTensor ShapeTensorList", shape=())
_define("full_batch_size_like=fill_constant_batch_size_like", "Input", shape=(), input_dim_idx=0, output_dim_idx=0)
_define("einsum", "Operands", equation="")
_define("assign_value", "", shape=())
_define("rnn", "Input / PreState WeightList SequenceLength State", hidden_size=0, is_bidirec=False, is_test=False)
# fmt: on
SIGNATURES["1.batch_norm_"] = SIGNATURES["1.batch_norm"]
SIGNATURES["1.rnn_"] = SIGNATURES["1.rnn"]
SIGNATURES["1.shape64"] = SIGNATURES["1.shape"]


def attribute(op: Op, name: str) -> Any:
    signature = SIGNATURES[op.type]
    default = signature.defaults[name]
    return op.attrs.get(signature.renamed.get(name, name), default) if op.attrs else default


def spelled(op_type: str, **attrs: Any) -> dict[str, Any]:
    """The attributes under the names that this type of op gives them."""
    return {SIGNATURES[op_type].renamed.get(name, name): value for name, value in attrs.items()}


def plain_name(op: Op) -> str:
    """What the op is called in both formats, whether or not rules can rely on it."""
    signature = SIGNATURES.get(op.type)
    return signature.kind if signature else op.type.removeprefix("1.")


def position(op: Op, role: str) -> int | None:
    """The index of the role's first operand, if it has one."""
    signature = SIGNATURES[op.type]
    if signature.is_pir:
        index = signature.roles.index(role)
        return index if index < len(op.inputs) and op.inputs[index] is not ABSENT else None
    index = 0
    for name, count in op.input_slots:
        if name == role:
            return index if count else None
        index += count
    return None


def optional_operand(op: Op, role: str) -> Value | None:
    index = position(op, role)
    return None if index is None else op.inputs[index]


def operand(op: Op, role: str = "") -> Value:
    """A required operand, by default the first."""
    signature = SIGNATURES[op.type]
    if signature.is_pir:  # As `position` has it. No function is called more often.
        place = signature.roles.index(role) if role else 0
        return op.inputs[place] if place < len(op.inputs) else ABSENT
    index, role = 0, role or signature.roles[0]
    for name, count in op.input_slots:
        if name == role:
            return op.inputs[index] if count else ABSENT
        index += count
    return ABSENT


def operand_list(op: Op, role: str) -> list[Value] | None:
    """The values of a role that takes a list. None if the list is made where it cannot be seen."""
    first = optional_operand(op, role)
    if first is None or not SIGNATURES[op.type].is_pir:
        return op.slot(role) if first else []
    return first.producer.inputs if first.producer and first.producer.type == "0.combine" else None


def classify(op: Op) -> str:
    """The op's kind, which is empty unless rules can rely on its meaning."""
    kind = shape_kind(op)
    if not kind or kind == "rnn" or is_training(op, kind):  # That one has state.
        return ""
    return kind if SIGNATURES[op.type].is_pir or _is_plain(op, SIGNATURES[op.type]) else ""


def shape_kind(op: Op) -> str:
    """The kind whose shape rule holds for the op, as it also does in training mode and with calibrated scales."""
    signature = SIGNATURES.get(op.type)
    if signature is None or op.blocks or not op.outputs or op.outputs[0] is ABSENT or not _has_operands(op, signature):
        return ""
    for name, default in signature.defaults.items() if op.attrs else ():
        if (value := attribute(op, name)) is not default and not _is_like(value, default):
            return ""
    return signature.kind if signature.is_pir or _has_known_slots(op, signature) else ""


def is_training(op: Op, kind: str) -> bool:
    if kind == "batch_norm":
        is_test = attribute(op, "is_test") and not attribute(op, "trainable_statistics")
        return not (is_test or attribute(op, "use_global_stats"))
    return kind == "dropout" and not attribute(op, "is_test")


def _has_operands(op: Op, signature: Signature) -> bool:
    if signature.is_pir:
        count = signature.required
        return count <= len(op.inputs) <= len(signature.roles) and ABSENT not in op.inputs[:count]
    return ABSENT not in [operand(op, role) for role in signature.roles[: signature.required]]


def _is_like(value: Any, default: Any) -> bool:
    if isinstance(default, tuple):
        return isinstance(value, tuple) and all(_is_like(item, default[0] if default else 0) for item in value)
    return isinstance(value, (int, float) if isinstance(default, float) else type(default))


def _has_known_slots(op: Op, signature: Signature) -> bool:
    for slot, count in op.input_slots:
        if count and slot not in signature.roles:
            return False
    for name, value in op.attrs.items():
        if value and isinstance(value, tuple) and name.startswith("fused_"):
            return False  # It also reshapes or transposes.
    return bool(op.output_slots and op.output_slots[0][0] == signature.result and op.output_slots[0][1])


def _is_plain(op: Op, signature: Signature) -> bool:
    """A ProgramDesc op can carry a fused activation, or scales that were calibrated for its values."""
    if signature.kind == "full" and op.inputs:
        return False
    for name, value in op.attrs.items():
        if name.startswith("Scale_") and value not in (1.0, (1.0,)):
            return False
        if value and name.startswith(_EXTRAS) and name not in ("fuse_alpha", "fuse_beta", "fuse_brelu_threshold"):
            return False
    return True


_EXTRAS = ("fuse", "with_quant_attr", "out_threshold", "enable_int8", "use_quantizer", "use_addto", "act")
