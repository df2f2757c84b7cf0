"""What is proved of a value, and the table of functions that prove it for each op."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar

from progopt.optimizers.ir import Array, DType, Op, Value
from progopt.optimizers.ir.dims import Dim, Dims, broadcast_dim, unknown_size
from progopt.optimizers.onnx.model.operands import positive_axes

if TYPE_CHECKING:
    from progopt.optimizers.onnx.facts.shapes.analysis import Analysis


class Fact(NamedTuple):
    dtype: DType | None = None
    dims: Dims | None = None
    content: Array | None = None


class Impossible(Exception):
    """The op fails on every input. The message says why."""


Inference: TypeAlias = Callable[[Op, "Analysis"], Fact | list[Fact]]
Function = TypeVar("Function", bound=Inference)
INFERENCES: dict[str, Inference] = {}


def infers(*kinds: str) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        INFERENCES.update(dict.fromkeys(kinds, function))
        return function

    return decorate


def fact_of(value: Value) -> Fact:
    return Fact(value.dtype, value.dims, value.content)


def unknown_dims(count: int | None) -> Dims | None:
    return None if count is None else tuple(unknown_size() for _ in range(count))


def show(dims: Iterable[Dim]) -> str:
    return f"[{','.join(map(str, dims))}]"


def checked_axes(axes: Sequence[int], count: int) -> tuple[int, ...]:
    found = positive_axes(axes, count)
    if found is None and all(-count <= axis < count for axis in axes):
        raise ValueError("runtimes disagree on an axis that is named twice")
    if found is None:
        raise Impossible(f"the axes {list(axes)} do not fit a tensor of rank {count}")
    return found


def checked_axis(op: Op, count: int, default: int = 0) -> int:
    return checked_axes([op.attrs.get("axis", default)], count)[0]


def broadcast(*shapes: Dims | None) -> Dims | None:
    result: Dims = ()
    for shape in shapes:
        if shape is None:
            return None
        if not result:
            result = shape
        elif shape and shape != result:
            longer, shorter = (result, shape) if len(result) >= len(shape) else (shape, result)
            merged = list(longer)
            for axis in range(-len(shorter), 0):
                if (size := shorter[axis]) is longer[axis] or size == 1:
                    continue
                if (dim := broadcast_dim(longer[axis], size)) is None:
                    raise Impossible(f"the shapes {show(result)} and {show(shape)} do not broadcast")
                merged[axis] = dim
            result = tuple(merged)
    return result


def broadcasts_into(small: Dims | None, large: Dims | None) -> bool:
    """Whether an operand of shape `small` leaves one of shape `large` as it is."""
    if small == ():
        return True
    if small is None or large is None or len(small) > len(large):
        return False
    for axis in range(-len(small), 0):
        if small[axis] != 1 and broadcast_dim(large[axis], small[axis]) != large[axis]:
            return False
    return True


def agreed(first: Dim, second: Dim, what: str) -> Dim:
    """The more telling of two sizes that must be equal."""
    if isinstance(first, int) and isinstance(second, int) and first != second:
        raise Impossible(f"{what} are {first} and {second}, but must be equal")
    return second if isinstance(second, int) else first


def join(first: Fact, second: Fact) -> Fact:
    """What holds of a value that is one or the other."""
    dtype = first.dtype if second.dtype is None else second.dtype
    if first.dims is None or second.dims is None or len(first.dims) != len(second.dims):
        return Fact(dtype)
    return Fact(dtype, tuple(a if a == b else unknown_size() for a, b in zip(first.dims, second.dims, strict=True)))
