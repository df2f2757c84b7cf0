"""One small IR for every format. Ops keep their native names and the record that they were read from."""

from progopt.optimizers.ir.dialect import Dialect
from progopt.optimizers.ir.graph import ABSENT, Block, Op, Shape, Value
from progopt.optimizers.ir.program import Note, Program
from progopt.optimizers.ir.tensor import Array, ArrayTensor, DType, Tensor

__all__ = [
    "ABSENT",
    "Array",
    "ArrayTensor",
    "Block",
    "DType",
    "Dialect",
    "Note",
    "Op",
    "Program",
    "Shape",
    "Tensor",
    "Value",
]
