"""Padding that another op can do."""

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.ir.dims import static
from progopt.optimizers.onnx.operands import pads_of, pads_with_zeros, sole
from progopt.optimizers.registry import Family
from progopt.optimizers.rewriter import Rewriter

family = Family("layout", "onnx")


def _zero_padding(op: Op | None) -> tuple[int, ...] | None:
    """The amounts of a Pad that only adds zeros: all those in front, then all those behind."""
    pads = pads_of(op) if op and pads_with_zeros(op) else None
    amounts = None if pads is None else static(pair[side] for side in (0, 1) for pair in pads)
    return amounts if amounts and min(amounts) >= 0 else None


@family.rule("Conv", exact=False)
def fold_pad_into_conv(op: Op, rw: Rewriter) -> Value | None:
    """Conv(Pad(x, zeros)) -> Conv(x, pads)"""
    inner = op.inputs[0].producer
    if inner is None or inner.kind != "Pad" or op.attrs.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        return None
    amounts = _zero_padding(inner)
    if amounts is None or any(user.kind != "Conv" for user in inner.output.users):
        return None
    front, back = amounts[: len(amounts) // 2], amounts[len(amounts) // 2 :]
    added = front[2:] + back[2:]
    own = op.attrs.get("pads") or (0,) * len(added)
    if (
        any(front[:2] + back[:2])
        or len(own) != len(added)
        or ("pads" in op.attrs and op.attrs.get("auto_pad") == "VALID")
    ):
        return None
    pads = tuple(a + b for a, b in zip(own, added, strict=True))
    return rw.rebuild(op, inner.inputs[0], *op.inputs[1:], pads=pads, auto_pad=None)


@family.rule("Pad")
def merge_pads(op: Op, rw: Rewriter) -> Value | None:
    """Pad(Pad(x, zeros), zeros) -> Pad(x, zeros)"""
    inner = sole(op.inputs[0], "Pad")
    first, second = _zero_padding(inner), _zero_padding(op)
    if inner is None or first is None or second is None:
        return None
    total = tuple(a + b for a, b in zip(first, second, strict=True))
    return (
        rw.op("Pad", inner.inputs[0], pads=total)
        if "pads" in op.attrs
        else rw.op("Pad", inner.inputs[0], rw.ints(total))
    )
