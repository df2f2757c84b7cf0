"""Write the Paddle sample: python samples/make_paddle.py [FOLDER]

Paddle cannot run it as it is. Its weights are declared as a faulty rename leaves them, and a shim hides its output.
"""

import sys
from pathlib import Path

import numpy as np

from progopt.exporter.formats.base import OutputFile
from progopt.exporter.formats.paddle import desc_attributes, records
from progopt.exporter.formats.paddle.schema import ProgramDesc
from progopt.optimizers.ir import ArrayTensor
from progopt.optimizers.paddle import dtypes

WEIGHT, BIAS, SHIM = "linear_0.w_0.load_0", "linear_0.b_0.load_0", "save_infer_model/scale_0.tmp_0"
STORED = {WEIGHT: np.arange(-5, 7, dtype=np.float32).reshape(4, 3) / 8, BIAS: np.array([0.5, 0, -0.5], np.float32)}
CALLSTACK = ('  File "train.py", line 42, in <module>', "    paddle.jit.save(net, 'model')")


def declare(block, name, dtype, shape):
    variable = block.vars.add(name=name)
    variable.type.kind = dtypes.DENSE
    variable.type.dense.tensor.dtype = dtypes.to_code(np.dtype(dtype))
    variable.type.dense.tensor.dims.extend(shape)


def append(block, op_type, operands, result, **attrs):
    op = block.ops.add(type=op_type)
    for slot, name in zip("XY", operands, strict=False):
        op.inputs.add(name=slot, variables=[name])
    op.outputs.add(name="Out", variables=[result])
    for name, value in (attrs | {"op_callstack": CALLSTACK}).items():
        desc_attributes.encode(op.attrs.add(name=name), value)


def program():
    proto = ProgramDesc(version={"version": 2_006_002})
    block = proto.blocks.add(idx=0, parent_idx=-1)
    block.vars.add(name="feed", type={"kind": dtypes.FEED_LIST}, persistable=True)
    block.vars.add(name="fetch", type={"kind": dtypes.FETCH_LIST}, persistable=True)
    declare(block, "x", np.float32, [-1, 4])
    for name in STORED:
        declare(block, name, np.bool_, [])
    for name in ("linear_0.tmp_0", "linear_0.tmp_1", "softmax_0.tmp_0", SHIM):
        declare(block, name, np.float32, [-1, 3])
    append(block, "feed", ["feed"], "x", col=0)
    append(block, "matmul_v2", ["x", WEIGHT], "linear_0.tmp_0", trans_x=False, trans_y=False)
    append(block, "elementwise_add", ["linear_0.tmp_0", BIAS], "linear_0.tmp_1", axis=-1)
    append(block, "softmax", ["linear_0.tmp_1"], "softmax_0.tmp_0", axis=-1)
    append(block, "scale", ["softmax_0.tmp_0"], SHIM, scale=1.0, bias=0.0, bias_after_scale=True)
    append(block, "fetch", [SHIM], "fetch", col=0)
    return proto


def main(parent):
    folder = parent / "paddle_damaged"
    folder.mkdir(parents=True, exist_ok=True)
    pieces = [piece for name in sorted(STORED) for piece in records.pieces(ArrayTensor(STORED[name]))]
    (folder / "model.pdmodel").write_bytes(program().SerializeToString())
    (folder / "model.pdiparams").write_bytes(b"".join(OutputFile("", pieces).stream()))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
