"""The weights that can be quantized, each with the ops that read it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from progopt.optimizers.ir import Op, Program, Tensor, Value, lazy
from progopt.optimizers.onnx.model.types import FLOAT16, FLOAT32, code_of, is_float

_FEWEST_ELEMENTS = 256  # The scales and the ops of a smaller weight outweigh what it saves.
_LEAST_TABLE_SHARE = 1 / 500  # A table gains no speed, so one below this share of all weights adds only error.
_FLOAT_CODES = (code_of(FLOAT16), code_of(FLOAT32))
# By op and operand, the axis of the weight along which its output channels lie.
_CHANNEL_AXES = {
    ("MatMul", 0): -2,
    ("MatMul", 1): -1,
    ("Gemm", 0): 0,
    ("Conv", 1): 0,
    ("ConvTranspose", 1): 1,
    ("Einsum", 0): 0,
    ("Einsum", 1): -1,
    **{(kind, index): 1 for kind in ("LSTM", "GRU", "RNN") for index in (1, 2)},
}


class Reader(NamedTuple):
    op: Op
    operand: int
    axis: int  # That of the output channels, in the weight as it is stored.
    is_transposed: bool


@dataclass(eq=False)
class Layer:
    """One stored weight. However many ops read it, it stays one tensor."""

    weight: Value
    data: Tensor
    axis: int
    name: str
    products: list[Op] = field(default_factory=list)  # x @ weight, as a MatMul or a Gemm.
    lookups: list[Op] = field(default_factory=list)  # Gathers of whole channels.
    others: list[Op] = field(default_factory=list)

    @property
    def channels(self) -> int:
        return self.data.shape[self.axis]

    @property
    def depth(self) -> int:
        """How many elements each channel has."""
        return self.data.size // self.channels

    @property
    def conv(self) -> Op | None:
        """The convolution, if nothing else reads the weight and its bias is a constant."""
        if self.products or self.lookups or len(self.others) != 1 or (op := self.others[0]).kind != "Conv":
            return None
        bias = op.optional(2)
        return op if op.inputs[1] is self.weight and (bias is None or bias.constant) else None

    @property
    def order(self) -> list[int]:
        """The axes of `matrix`. A convolution's input channels come last, as they do in its kernel's sums."""
        rest = [axis for axis in range(len(self.data.shape)) if axis != self.axis]
        return [self.axis, *rest[1:], rest[0]]

    @property
    def matrix(self) -> Tensor:
        """The weight with a row for each output channel."""
        return lazy.reshaped(permuted(self.data, self.order), (self.channels, self.depth))


class Kept(NamedTuple):
    """A weight that is left as it is."""

    name: str
    nbytes: int
    reason: str


def permuted(tensor: Tensor, order: list[int]) -> Tensor:
    return tensor if order == sorted(order) else lazy.transposed(tensor, order)


def find_layers(program: Program, is_kept: Callable[[Op], bool]) -> tuple[list[Layer], list[Kept]]:
    """In the order in which ops first read them, which a program shares with its saved copy."""
    operands = dict.fromkeys(value for op in program.main.walk() for value in op.inputs)
    weights = [(value, value.data) for value in operands if value.data and is_float(value.dtype)]
    least_table = _LEAST_TABLE_SHARE * sum(data.size for _, data in weights)
    layers, kept = [], []
    for value, data in weights:
        if data.size < _FEWEST_ELEMENTS or sum(size > 1 for size in data.shape) < 2:
            continue
        uses = list(_uses(value))
        readers = [reader for use in uses if (reader := _reader(*use, len(data.shape)))]
        if not value.constant:
            reason = "a caller can replace it"
        elif value.dtype not in (FLOAT16, FLOAT32):
            reason = f"it is {value.dtype}"
        elif any(is_kept(op) for op, _, _ in uses):
            reason = "--keep-float names it"
        elif value.is_output or program.dialect.is_needed(value):
            reason = "the model gives it out"
        elif not readers:
            reason = f"{uses[0][0].type or 'a subgraph'} reads it, which has no quantized form"
        elif data.size < least_table and all(reader.op.kind == "Gather" for reader in readers):
            reason = "it is too small a table to matter"
        else:
            layers.append(_layer(value, data, readers, [op for op, _, _ in uses]))
            continue
        kept.append(Kept(value.name, data.nbytes, reason))
    return layers, kept


def _uses(value: Value, is_transposed: bool = False) -> Iterator[tuple[Op, int, bool]]:
    """The ops that read a weight, behind any Transpose of a matrix or Cast between float types."""
    for op, index in value.uses:
        if op.kind == "Transpose" and op.attrs.get("perm", (1, 0)) == (1, 0) and not op.output.is_output:
            yield from _uses(op.output, not is_transposed)
        elif op.kind == "Cast" and op.attrs["to"] in _FLOAT_CODES and not op.output.is_output:
            yield from _uses(op.output, is_transposed)
        else:
            yield op, index, is_transposed


def _reader(op: Op, operand: int, is_transposed: bool, rank: int) -> Reader | None:
    axis = _CHANNEL_AXES.get((op.kind, operand))
    if (op.kind, operand) == ("Gemm", 1):
        axis = 0 if op.attrs.get("transB") else 1
    elif (op.kind, operand) == ("Gather", 0):
        axis = op.attrs.get("axis", 0)
    if axis is None:
        return None
    return Reader(op, operand, rank - 1 - axis % rank if is_transposed else axis % rank, is_transposed)


def _is_product(reader: Reader) -> bool:
    attrs = reader.op.attrs
    is_plain = not attrs.get("transA") and attrs.get("alpha", 1) == attrs.get("beta", 1) == 1
    return reader.op.kind in ("MatMul", "Gemm") and reader.operand == 1 and is_plain


def _layer(weight: Value, data: Tensor, readers: list[Reader], users: list[Op]) -> Layer:
    readers.sort(key=lambda reader: (not _is_product(reader), reader.axis, reader.op.output.name))
    first = readers[0]
    layer = Layer(weight, data, first.axis, first.op.name or first.op.output.name or weight.name)
    for reader in readers:
        if len(data.shape) == 2 and reader.axis == layer.axis and users.count(reader.op) == 1:
            if _is_product(reader):
                layer.products.append(reader.op)
            elif reader.op.kind == "Gather" and reader.axis == 0 and not reader.is_transposed:
                layer.lookups.append(reader.op)
    layer.others = [op for op in users if op not in layer.products and op not in layer.lookups]
    return layer
