"""A group norm that is spelled as an instance norm over merged channels."""

from __future__ import annotations

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.emit.growth import can_afford
from progopt.optimizers.onnx.match.ops import View, X
from progopt.optimizers.onnx.model.operands import known_data
from progopt.optimizers.onnx.model.types import FLOAT32, same_dtype
from progopt.optimizers.pattern import Constant, Ops
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter

family = Family("norms", "onnx", Phase.FUSE)

PER_CHANNEL_OPSET = 21  # Before it, GroupNormalization had a gain and a bias for each group.
_OFFSET_WARNING = (
    "onnxruntime's GroupNormalization loses digits where a group's mean is dozens of times its spread; "
    "if your data is like that, add: --skip fuse-group-norm"
)
NORM = Ops("InstanceNormalization")(View(X, ...), Constant("gain"), Constant("bias")).named("norm")


@family.rewrite(View(NORM, ...), makes="GroupNormalization", exact=False)
def fuse_group_norm(rw: Rewriter, op: Op, norm: Op, x: Value) -> None:
    """Reshape(InstanceNormalization(Reshape(x, [N, groups, -1])), the shape of x) -> GroupNormalization(x)"""
    dims, grouped = x.dims or (), norm.output.dims or ()
    if build.opset(rw) < PER_CHANNEL_OPSET or not same_dtype(x.dtype, FLOAT32) or op.output.dims != dims:
        return
    if len(dims) < 3 or len(grouped) < 3 or grouped[0] != dims[0]:
        return
    channels, groups = dims[1], grouped[1]
    if not (isinstance(channels, int) and isinstance(groups, int) and channels and groups) or channels % groups:
        return
    rows = [rw.constant(known_data(each).array().repeat(channels // groups)) for each in norm.inputs[1:]]
    if can_afford(rw, map(known_data, rows), norm.inputs[1:]):
        fused = rw.op("GroupNormalization", x, *rows, num_groups=groups, epsilon=norm.attrs.get("epsilon", 1e-5))
        if rw.replace(op.output, fused):
            rw.warn(_OFFSET_WARNING)
