"""The ops that keep the rows of a batch apart as they are, with the axes on which they do."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from progopt.optimizers.common.batch.flows import (
    UNKNOWN_OP,
    Flow,
    Labels,
    Obstacle,
    but,
    dims_of,
    einsum_labels,
    kept,
    matrix_labels,
    only,
    operands_of,
    right_aligned,
)
from progopt.optimizers.ir import ABSENT, Op, Value
from progopt.optimizers.onnx.model.op_sets import BROADCASTING, POINTWISE, REDUCTIONS
from progopt.optimizers.onnx.model.operands import ints, pads_of, perm_of, reduced_axes, scalar

Describe = Callable[[Op], Flow]
FLOWS: dict[str, Describe] = {}


def _flow_of(*types: str) -> Callable[[Describe], Describe]:
    def register(function: Describe) -> Describe:
        FLOWS.update(dict.fromkeys(types, function))
        return function

    return register


def _contrib(names: str) -> list[str]:
    return [f"com.microsoft::{name}" for name in names.split()]


def rank(value: Value) -> int:
    return len(dims_of(value))


def results(op: Op, labels: Labels) -> list[tuple[Value, Labels]]:
    return [(value, labels) for value in op.outputs if value is not ABSENT]


def along(op: Op, closed: Iterable[int] | None, count: int = 1) -> Flow:
    """The first operands and the results have one rank, and the op works along the closed axes."""
    labels = but(rank(op.inputs[0]), closed)
    return Flow(operands_of(op, *[labels] * count), results(op, labels), mixes=True)


@_flow_of(*POINTWISE, "Identity", "Cast", "CastLike", "IsNaN", "IsInf", *_contrib("Gelu QuickGelu"))
def _pointwise(op: Op) -> Flow:
    return along(op, ())


@_flow_of("Dropout")
def _dropout(op: Op) -> Flow:
    if op.optional(2) and scalar(op.inputs[2]) != 0:
        raise Obstacle(UNKNOWN_OP)
    return along(op, ())


@_flow_of(*BROADCASTING, "PRelu", *_contrib("FastGelu BiasGelu"))
def _elementwise(op: Op) -> Flow:
    labels = but(max(map(rank, op.inputs)))
    operands = operands_of(op, *(right_aligned(value, labels) for value in op.inputs))
    return Flow(operands, results(op, labels), broadcasts=True)


@_flow_of("QuantizeLinear", "DequantizeLinear", *_contrib("QuantizeLinear DequantizeLinear"))
def _quantizer(op: Op) -> Flow:
    if op.attrs.get("block_size"):
        raise Obstacle(UNKNOWN_OP)
    return along(op, () if dims_of(op.inputs[1]) in ((), (1,)) else [op.attrs.get("axis", 1)])


@_flow_of("Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "AveragePool", "LpPool", "MaxPool", "LRN")
@_flow_of("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool", "DepthToSpace", "SpaceToDepth", "Col2Im")
@_flow_of("BatchNormalization", "InstanceNormalization", "GroupNormalization")
@_flow_of(*_contrib("FusedConv QLinearGlobalAveragePool QLinearAveragePool"))
def _layer(op: Op) -> Flow:
    # Further results are the statistics of training, or positions that count through the whole batch.
    if op.attrs.get("training_mode") or op.optional(3 if op.type.endswith("FusedConv") else len(op.inputs)):
        raise Obstacle(UNKNOWN_OP)
    if any(value.uses or (op.kind == "BatchNormalization" and value is not ABSENT) for value in op.outputs[1:]):
        raise Obstacle(UNKNOWN_OP)
    return Flow(operands_of(op, only(rank(op.inputs[0]), 0)), [(op.output, only(rank(op.output), 0))])


@_flow_of("GridSample")
def _grid_sample(op: Op) -> Flow:
    return along(op, range(1, rank(op.inputs[0])), 2)


@_flow_of("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def _norm(op: Op) -> Flow:
    count = rank(op.inputs[0])
    labels = but(count, range(op.attrs.get("axis", -1) % max(count, 1), count))
    operands = operands_of(op, *(None if value is ABSENT else right_aligned(value, labels) for value in op.inputs))
    return Flow(operands, results(op, labels), broadcasts=True, mixes=True)


@_flow_of(*_contrib("SkipLayerNormalization SkipSimplifiedLayerNormalization"))
def _skip_norm(op: Op) -> Flow:
    return along(op, [-1], 2)


@_flow_of("Softmax", "LogSoftmax", "Hardmax")
def _softmax(op: Op) -> Flow:
    if op.block.program.dialect.opset >= 13:
        return along(op, [op.attrs.get("axis", -1)])
    count = rank(op.inputs[0])
    return along(op, range(op.attrs.get("axis", 1) % max(count, 1), count))


@_flow_of("TopK", "LpNormalization")
def _along_last(op: Op) -> Flow:
    return along(op, [op.attrs.get("axis", -1)])


@_flow_of("CumSum")
def _running_sum(op: Op) -> Flow:
    return along(op, ints(op.inputs[1]))


@_flow_of("Trilu")
def _triangle(op: Op) -> Flow:
    return along(op, [-2, -1])


@_flow_of("Split")
def _split(op: Op) -> Flow:
    return along(op, [op.attrs.get("axis", 0)])


@_flow_of("Concat")
def _concat(op: Op) -> Flow:
    return along(op, [op.attrs["axis"]], len(op.inputs))


@_flow_of("GatherElements", "ScatterElements", "Scatter")
def _by_element(op: Op) -> Flow:
    flow = along(op, [op.attrs.get("axis", 0)], len(op.inputs))
    # The indices may be shorter than the data, so only sizes that are proved equal will do.
    sizes = zip(flow.operands[0].labels, dims_of(op.inputs[0]), dims_of(op.inputs[1]), strict=False)
    labels = tuple(label if first == second else None for label, first, second in sizes)
    return Flow(operands_of(op, *[labels] * len(op.inputs)), results(op, labels))


@_flow_of("Pad")
def _pad(op: Op) -> Flow:
    pads = pads_of(op)
    return along(op, None if pads is None else [axis for axis, pair in enumerate(pads) if pair != (0, 0)])


@_flow_of("Tile")
def _tile(op: Op) -> Flow:
    sizes = zip(dims_of(op.inputs[0]), dims_of(op.output), strict=False)
    return along(op, [axis for axis, (old, new) in enumerate(sizes) if old != new])


@_flow_of(*REDUCTIONS, "ArgMax", "ArgMin")
def _reduction(op: Op) -> Flow:
    flow = along(op, reduced_axes(op) if op.kind in REDUCTIONS else [op.attrs.get("axis", 0)])
    return flow if op.attrs.get("keepdims", 1) else flow._replace(results=results(op, kept(flow.operands[0].labels)))


@_flow_of("Transpose")
def _transpose(op: Op) -> Flow:
    return Flow(operands_of(op, but(rank(op.inputs[0]))), results(op, perm_of(op) or ()))


@_flow_of("OneHot")
def _one_hot(op: Op) -> Flow:
    labels = but(rank(op.inputs[0]) + 1, [op.attrs.get("axis", -1)])
    return Flow(operands_of(op, kept(labels)), results(op, labels))


@_flow_of("MatMul", "Gemm", "MatMulInteger", "QLinearMatMul")
def _product(op: Op) -> Flow:
    second = 3 if op.kind == "QLinearMatMul" else 1
    turns = bool(op.attrs.get("transA")), bool(op.attrs.get("transB"))
    left, right, labels = matrix_labels(op.inputs[0], op.inputs[second], *turns)
    settings = {"QLinearMatMul": (1, 2, 6, 7), "MatMulInteger": (2,)}.get(op.kind, ())
    if any(dims_of(value) not in ((), (1,)) for index in settings if (value := op.optional(index))):
        raise Obstacle(UNKNOWN_OP)
    bias = right_aligned(op.inputs[2], labels) if op.kind == "Gemm" and op.optional(2) else None
    operands = operands_of(op, left, *[None] * (second - 1), right, bias)
    return Flow(operands, results(op, labels), broadcasts=True)


@_flow_of(*_contrib("MatMulNBits"))
def _product_with_weight(op: Op) -> Flow:
    return along(op, [-1])


@_flow_of("Einsum")
def _einsum(op: Op) -> Flow:
    operands, labels = einsum_labels(op.attrs["equation"], op.inputs)
    return Flow(operands_of(op, *operands), results(op, labels), broadcasts=True)


@_flow_of("LSTM", "GRU", "RNN")
def _recurrent(op: Op) -> Flow:
    is_batch_first = op.attrs.get("layout")
    state, steps = only(3, 0 if is_batch_first else 1), only(4, 0 if is_batch_first else 2)
    outputs = [pair for pair in zip(op.outputs, (steps, state, state), strict=False) if pair[0] is not ABSENT]
    return Flow(operands_of(op, state, None, None, None, (0,), state, state), outputs)


@_flow_of("Attention", "RotaryEmbedding")
def _attention(op: Op) -> Flow:
    labels = [None if value is ABSENT else only(rank(value), 0) for value in op.inputs]
    if op.kind == "Attention" and (mask := op.optional(3)):
        labels[3] = right_aligned(mask, only(4, 0))
    elif op.kind == "RotaryEmbedding" and op.optional(3):
        labels[1:3] = None, None
    outputs = [(value, only(rank(value), 0)) for value in op.outputs if value.uses]
    return Flow(operands_of(op, *labels), outputs)
