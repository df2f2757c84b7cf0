"""The ops that keep the rows of a batch apart, with the axes on which they do."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from progopt.optimizers.common.batch.flows import (
    UNKNOWN_OP,
    UNKNOWN_SIZES,
    Flow,
    Labels,
    Obstacle,
    Operand,
    but,
    dims_of,
    einsum_labels,
    kept,
    matrix_labels,
    only,
    right_aligned,
)
from progopt.optimizers.ir import ABSENT, Op, Value
from progopt.optimizers.ir.dims import MAX_SIZE, static
from progopt.optimizers.paddle import constants, signatures
from progopt.optimizers.paddle.batch.writer import Writer
from progopt.optimizers.paddle.semantics import paddle_dialect
from progopt.optimizers.paddle.shapes.tensors import aligned, permutation, slice_bounds
from progopt.optimizers.paddle.signatures import SIGNATURES, attribute, operand, operand_list, plain_name, position

Describe = Callable[[Op, Writer], Flow]
FLOWS: dict[str, Describe] = {}  # By kind. An op that has no signature goes by "plain" and its name.


def _flow_of(*kinds: str) -> Callable[[Describe], Describe]:
    def register(function: Describe) -> Describe:
        FLOWS.update(dict.fromkeys(kinds, function))
        return function

    return register


def _plain(names: str) -> list[str]:
    return [f"plain {name}" for name in names.split()]


def _rank(op: Op) -> int:
    return len(dims_of(first(op, ()).value))


def first(op: Op, labels: Labels, role: str = "") -> Operand:
    if op.type in SIGNATURES:
        return Operand(op, position(op, role or SIGNATURES[op.type].roles[0]) or 0, labels)
    return Operand(op, op.inputs.index(op.slot("X")[0]) if op.slot("X") else 0, labels)


def _listed(op: Op, role: str, labels: Callable[[int], Labels]) -> list[Operand]:
    if not (parts := operand_list(op, role)):
        raise Obstacle(UNKNOWN_OP)
    head = first(op, (), role)
    packer = head.value.producer if SIGNATURES[op.type].is_pir else None
    return [
        Operand(packer or op, index + (0 if packer else head.position), labels(index)) for index in range(len(parts))
    ]


def main_results(op: Op) -> list[Value]:
    """With those that PIR packs into a list."""
    lists = {
        value: [part for user in value.users if user.type == "0.split" for part in user.outputs] for value in op.outputs
    }
    is_unpacked = {value: all(user.type == "0.split" for user in value.users) for value in op.outputs}
    return [
        part for value in op.outputs if value is not ABSENT for part in (is_unpacked[value] and lists[value]) or [value]
    ]


def _along(op: Op, closed: Iterable[int] | None, *, has_parts: bool = False) -> Flow:
    labels = but(_rank(op), closed)
    named = op.slot("Out") or op.slot("Y") if op.type not in SIGNATURES else []
    results = main_results(op) if has_parts else named or [op.output]
    return Flow([first(op, labels)], [(value, labels) for value in results], mixes=True)


@_flow_of(*(set(signatures.UNARY) - {"softmax", "log_softmax"}), "assign", "cast", "clip", "scale", "dropout", "pow")
@_flow_of(*_plain("acos asin atan bitwise_not brelu celu cosh fill_any_like fill_zeros_like full_like hard_shrink"))
@_flow_of(*_plain("hardshrink hardtanh isfinite isfinite_v2 isinf isinf_v2 isnan isnan_v2 log10 log1p log2"))
@_flow_of(*_plain("logsigmoid selu sinh softshrink softsign tan tanh_shrink thresholded_relu fetch"))
def _pointwise(op: Op, _: Writer) -> Flow:
    return _along(op, ())


@_flow_of(*_plain("quantize_linear dequantize_linear"))
def _quantizer(op: Op, _: Writer) -> Flow:
    if not op.attrs.get("is_test", True):
        raise Obstacle(UNKNOWN_OP)
    return _along(op, [axis] if (axis := op.attrs.get("quant_axis", 0)) >= 0 else ())


@_flow_of(*signatures.BINARY)
def _elementwise(op: Op, _: Writer) -> Flow:
    shapes = {role: dims_of(operand(op, role)) for role in ("X", "Y")}
    labels, operands = but(max(map(len, shapes.values()))), []
    for role, dims in shapes.items():
        if (padded := aligned(op, dims, len(labels))) is None:
            raise Obstacle(UNKNOWN_SIZES)
        operands.append(first(op, labels[len(labels) - len(padded) :][: len(dims)], role))
    return Flow(operands, [(op.output, labels)], broadcasts=True)


@_flow_of("where")
def _where(op: Op, _: Writer) -> Flow:
    labels = but(len(dims_of(op.output)))
    operands = [first(op, right_aligned(operand(op, role), labels), role) for role in ("Condition", "X", "Y")]
    return Flow(operands, [(op.output, labels)])


@_flow_of(*signatures.CONVOLUTIONS, *signatures.TRANSPOSED_CONVOLUTIONS, *signatures.RESIZES, "pool2d", "pad3d")
@_flow_of("batch_norm", "instance_norm", "group_norm", "affine_channel", "prelu", "pixel_shuffle", "pixel_unshuffle")
@_flow_of("unfold", "grid_sample", *_plain("channel_shuffle shuffle_channel lrn"))
def _layer(op: Op, _: Writer) -> Flow:
    labels, result = only(_rank(op), 0), _along(op, ()).results[0][0]
    grid = [first(op, labels, "Grid")] if plain_name(op) == "grid_sample" else []
    return Flow([first(op, labels), *grid], [(result, only(len(dims_of(result)), 0))])


@_flow_of("layer_norm")
def _layer_norm(op: Op, _: Writer) -> Flow:
    return _along(op, range(op.attrs.get("begin_norm_axis", 1) % max(_rank(op), 1), _rank(op)))


@_flow_of("softmax", "log_softmax", "topk", "argsort")
def _along_axis(op: Op, _: Writer) -> Flow:
    return _along(op, [op.attrs.get("axis", -1)], has_parts=True)


@_flow_of("cumsum")
def _running_sum(op: Op, _: Writer) -> Flow:
    given = signatures.optional_operand(op, "Axis")
    axes = static(constants.elements(given)) if given else [op.attrs.get("axis", -1)]
    return _along(op, range(_rank(op)) if attribute(op, "flatten") else axes)


@_flow_of(*_plain("tril triu tril_triu"))
def _triangle(op: Op, _: Writer) -> Flow:
    return _along(op, [-2, -1])


@_flow_of(*_plain("roll flip"))
def _reordering(op: Op, _: Writer) -> Flow:
    return _along(op, op.attrs.get("axis") or range(_rank(op)))


@_flow_of("pad")
def _pad(op: Op, _: Writer) -> Flow:
    return _along(op, [index // 2 for index, size in enumerate(attribute(op, "paddings")) if size])


@_flow_of(*signatures.REDUCTIONS, "argmax", "argmin", "p_norm")
def _reduction(op: Op, _: Writer) -> Flow:
    axes = [attribute(op, "axis")] if plain_name(op) == "p_norm" else constants.integers(op, "Axis", "axis")
    is_total = axes == () or any(op.attrs.get(name) for name in ("reduce_all", "flatten", "asvector"))
    flow = _along(op, range(_rank(op)) if is_total else axes)
    return _without_closed(flow) if len(dims_of(op.output)) < _rank(op) else flow


def _without_closed(flow: Flow) -> Flow:
    return flow._replace(results=[(value, kept(labels)) for value, labels in flow.results])


@_flow_of("split", "split_with_num")
def _split(op: Op, _: Writer) -> Flow:
    return _along(op, constants.integers(op, "AxisTensor", "axis"), has_parts=True)


@_flow_of("unstack", "unbind")
def _unstack(op: Op, _: Writer) -> Flow:
    return _without_closed(_along(op, [attribute(op, "axis")], has_parts=True))


@_flow_of("concat", "stack", "add_n")
def _join(op: Op, _: Writer) -> Flow:
    kind = plain_name(op)
    axes = constants.integers(op, "AxisTensor", "axis") if kind == "concat" else [op.attrs.get("axis", 0)]
    labels = but(len(dims_of(op.output)), () if kind == "add_n" else axes)
    return Flow(
        _listed(op, "X", lambda _: kept(labels) if kind == "stack" else labels), [(op.output, labels)], mixes=True
    )


@_flow_of("transpose")
def _transpose(op: Op, _: Writer) -> Flow:
    return Flow([first(op, but(_rank(op)))], [(op.output, tuple(permutation(op) or ()))])


@_flow_of("matmul", "old_matmul", "bmm")
def _product(op: Op, _: Writer) -> Flow:
    turns = attribute(op, "transpose_x"), attribute(op, "transpose_y")
    left, right, labels = matrix_labels(operand(op), operand(op, "Y"), *turns)
    operands = [first(op, left), first(op, right, "Y")]
    return Flow(operands, [(op.output, labels)], broadcasts=plain_name(op) == "matmul" or len(right) < 3)


@_flow_of("mul")
def _flat_product(op: Op, _: Writer) -> Flow:
    rows = attribute(op, "x_num_col_dims")
    labels = [but(rank, range(rows, rank)) for rank in (_rank(op), len(dims_of(op.output)))]
    return Flow([first(op, labels[0])], [(op.output, labels[1])])


@_flow_of("einsum")
def _einsum(op: Op, _: Writer) -> Flow:
    operands, labels = einsum_labels(attribute(op, "equation"), operand_list(op, "Operands") or [])
    return Flow(_listed(op, "Operands", operands.__getitem__), [(op.output, labels)], broadcasts=True)


@_flow_of("embedding", "one_hot")
def _lookup(op: Op, _: Writer) -> Flow:
    labels = but(_rank(op))
    return Flow([first(op, labels)], [(op.output, (*labels, None))])


@_flow_of("gather", "index_select")
def _gather(op: Op, _: Writer) -> Flow:
    return _along(op, constants.integers(op, "Axis", "axis"))


@_flow_of("tile", "expand")
def _repeat(op: Op, writer: Writer) -> Flow:
    source, dims = dims_of(operand(op)), dims_of(op.output)
    added = len(dims) - len(source)
    labels = but(len(dims), [axis for axis, size in enumerate(dims) if axis < added or source[axis - added] != size])

    def adjust(axis: int) -> None:
        sizes = static(-1 if label is not None else size for label, size in zip(labels, dims, strict=True))
        if sizes is None:
            raise Obstacle(UNKNOWN_SIZES)
        writer.set_list(op, "Shape", "shape", sizes, "expand_shapes_tensor")

    return Flow(
        [first(op, labels[added:])], [(op.output, labels)], adjust=adjust if plain_name(op) == "expand" else None
    )


@_flow_of("slice", "strided_slice")
def _slice(op: Op, writer: Writer) -> Flow:
    source = dims_of(operand(op))
    bounds = (slice_bounds(op) if plain_name(op) == "slice" else None) or []
    dropped = {axis % len(source) for axis in attribute(op, "decrease_axis")}
    whole = {
        axis % len(source)
        for axis, start, end in bounds
        if not start and isinstance(n := source[axis], int) and end >= n
    }
    labels = but(len(source), {axis % len(source) for axis in attribute(op, "axes")} - whole | dropped)

    def adjust(batch_axis: int) -> None:
        if batch_axis in whole:
            ends = [MAX_SIZE if axis % len(source) == batch_axis else end for axis, _, end in bounds]
            writer.set_list(op, "EndsTensor", "ends", ends, "EndsTensorList")

    result = tuple(label for axis, label in enumerate(labels) if axis not in dropped)
    return Flow([first(op, labels)], [(op.output, result)], adjust=adjust)


@_flow_of("shape")
def _shape(op: Op, writer: Writer) -> Flow:
    """Its readers go on getting the source's sizes, so all that is computed from them stays as it is."""

    def adjust(axis: int) -> None:
        for reader in op.output.users:
            bounds = slice_bounds(reader) if reader.kind == "slice" and operand(reader) is op.output else None
            if bounds and axis not in range(_rank(op))[bounds[0][1] : bounds[0][2]]:
                continue
            result = reader.output
            if not bounds or len(sizes := static(constants.elements(result)) or ()) != 1 or result.shape is None:
                raise Obstacle("gives the size of the batch to an op that cannot be followed")
            size = paddle_dialect(writer.rw).build_full(writer.rw, result, (1,) * len(result.shape), sizes[0])
            if not writer.rw.replace(result, size):
                raise Obstacle("gives the size of the batch to an op that cannot be followed")

    return Flow([first(op, but(_rank(op)))], [], adjust=adjust)


@_flow_of("full_batch_size_like")
def _filled_like(op: Op, _: Writer) -> Flow:
    labels = only(len(dims_of(op.output)), attribute(op, "output_dim_idx"))
    return Flow([first(op, only(_rank(op), attribute(op, "input_dim_idx")))], [(op.output, labels)])


@_flow_of("rnn")
def _recurrent(op: Op, _: Writer) -> Flow:
    if not attribute(op, "is_test"):
        raise Obstacle("is in training mode")
    labels = only(3, 1)
    lengths = [first(op, (0,), "SequenceLength")] if position(op, "SequenceLength") is not None else []
    states = [value for value in main_results(op) if len(value.dims or ()) == 3]
    return Flow(
        [first(op, labels), *_listed(op, "PreState", lambda _: labels), *lengths], [(v, labels) for v in states]
    )
