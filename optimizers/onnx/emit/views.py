"""The cheapest op that gives a tensor another shape and keeps its elements in order."""

from __future__ import annotations

import functools

from progopt.optimizers.ir import Value
from progopt.optimizers.ir.dims import Dims
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.facts.shapes.reshape import constant_target
from progopt.optimizers.rewriter import Declined, Rewriter
from progopt.optimizers.targets import Form


def extra_ones(longer: Dims, shorter: Dims) -> list[int] | None:
    """The axes of size 1 that `longer` has beyond `shorter`, if they are the only difference."""
    axes, matched = [], 0
    for axis, dim in enumerate(longer):
        if matched < len(shorter) and shorter[matched] == dim:
            matched += 1
        elif dim == 1:
            axes.append(axis)
        else:
            return None
    return axes if matched == len(shorter) else None


def view(rw: Rewriter, x: Value, dims: Dims | None) -> Value | None:
    """`x` with the shape `dims`, in at most one op that reads no size."""
    if dims is None:
        return None
    if x.dims is not None:
        if (axes := extra_ones(dims, x.dims)) is not None:
            prefers_reshape = axes and not rw.target.allows(Form.SWAPPED_VIEW)
            return (reshape(rw, x, dims) if prefers_reshape else None) or build.unsqueeze(rw, x, axes)
        if (axes := extra_ones(x.dims, dims)) is not None:
            return build.squeeze(rw, x, axes)
    return reshape(rw, x, dims)


def views_to(rw: Rewriter, x: Value, dims: Dims) -> Value | None:
    """As `view`, for a rule that saves enough to pay for an Unsqueeze for each axis, where the target needs that."""
    axes = extra_ones(dims, x.dims) if x.dims is not None else None
    if axes is None or rw.target.allows(Form.MULTI_AXIS_UNSQUEEZE):
        return view(rw, x, dims)
    return (reshape(rw, x, dims) if axes else None) or functools.reduce(
        lambda value, axis: build.unsqueeze(rw, value, [axis]), axes, x
    )


def needed(found: Value | None) -> Value:
    """A view without which the rule cannot go on."""
    if found is None:
        raise Declined("no constant target is right at every size")
    return found


def reshape(rw: Rewriter, x: Value, dims: Dims | None) -> Value | None:
    """A Reshape with a constant target, if one is right at every size."""
    found = constant_target(x.dims, dims, may_allow_zero=build.opset(rw) >= 14)
    if found is None:
        return None
    target, allow_zero = found
    result = rw.op("Reshape", x, rw.ints(target), **({"allowzero": 1} if allow_zero else {}))
    result.dims = dims
    return result
