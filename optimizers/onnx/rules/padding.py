"""Padding that another op can do."""

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.ir.dims import differ, static
from progopt.optimizers.onnx.model.operands import made_by, only_read_here, pads_of, pads_with_zeros
from progopt.optimizers.registry import Family
from progopt.optimizers.rewriter import Rewriter

family = Family("layout", "onnx")


def zero_padding(op: Op) -> tuple[int, ...] | None:
    """The amounts of a Pad that only adds zeros: all those in front, then all those behind."""
    pads = pads_of(op) if pads_with_zeros(op) else None
    amounts = None if pads is None else static(pair[side] for side in (0, 1) for pair in pads)
    return amounts if amounts and min(amounts) >= 0 else None


def _pads_with_those_before(op: Op) -> tuple[Value, tuple[int, ...]] | None:
    """The input of a Pad of zeros in front of a windowed op, and the op's own pads with that padding added."""
    inner, mode = made_by(op.inputs[0], "Pad"), op.attrs.get("auto_pad", "NOTSET")
    if inner is None or (mode != "NOTSET" and (mode != "VALID" or "pads" in op.attrs)):
        return None
    amounts = zero_padding(inner)
    if amounts is None or any(user.kind != op.kind for user in inner.output.users):
        return None
    front, back = amounts[: len(amounts) // 2], amounts[len(amounts) // 2 :]
    added = front[2:] + back[2:]
    own = op.attrs.get("pads") or (0,) * len(added)
    if any(front[:2] + back[:2]) or len(own) != len(added):
        return None
    return inner.inputs[0], tuple(a + b for a, b in zip(own, added, strict=True))


@family.rule("Conv", reading=["Pad"], exact=False)
def fold_pad_into_conv(op: Op, rw: Rewriter) -> Value | None:
    """Conv(Pad(x, zeros)) -> Conv(x, pads)"""
    found = _pads_with_those_before(op)
    return rw.rebuild(op, found[0], *op.inputs[1:], pads=found[1], auto_pad=None) if found else None


@family.rule("AveragePool", reading=["Pad"], exact=False)
def fold_pad_into_average_pool(op: Op, rw: Rewriter) -> Value | None:
    """AveragePool(Pad(x, zeros)) -> AveragePool(x, pads, count_include_pad=1)"""
    skips_own_pads = any(op.attrs.get("pads", ())) and not op.attrs.get("count_include_pad")
    if skips_own_pads or op.attrs.get("ceil_mode") or not (found := _pads_with_those_before(op)):
        return None
    x, pads = found
    # A pool takes no empty image, and no padding as wide as its window.
    if not x.dims or not all(differ(size, 0) for size in x.dims[2:]) or max(pads) >= min(op.attrs["kernel_shape"]):
        return None
    return rw.rebuild(op, x, pads=pads, auto_pad=None, count_include_pad=1)


@family.rule("Pad", reading=["Pad"])
def merge_pads(op: Op, rw: Rewriter) -> Value | None:
    """Pad(Pad(x, zeros), zeros) -> Pad(x, zeros)"""
    if (inner := only_read_here(op.inputs[0], "Pad")) is None:
        return None
    first, second = zero_padding(inner), zero_padding(op)
    if first is None or second is None:
        return None
    total = tuple(a + b for a, b in zip(first, second, strict=True))
    x = inner.inputs[0]  # The op keeps its `mode`, without which ncnn refuses it.
    return rw.rebuild(op, x, pads=total) if "pads" in op.attrs else rw.rebuild(op, x, rw.ints(total))
