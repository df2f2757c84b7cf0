"""A float16 result loads in onnxruntime with its optimizations on, which verification leaves off."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import progopt
from tests.cli.support import parse_model

CASES = {
    "batch first": ([1, 0, 2], "MatMul(t, w)", True),
    "on the right": ([1, 0, 2], "MatMul(w, t)", True),
    "batch last": ([1, 2, 0], "MatMul(t, w)", True),
    "only the matrix": ([0, 2, 1], "MatMul(t, w)", False),
    "equal ranks": ([1, 0, 2], "MatMul(t, x)", False),
}


@pytest.mark.parametrize(("perm", "product", "is_kept"), CASES.values(), ids=list(CASES))
def test_a_transposed_batch_before_a_product(tmp_path, perm, product, is_kept):
    model = parse_model(f"""g (float[32,32,32] x) => (float[32,32,32] y)
        <int64[1] back = {{-1}}, int64[1] end = {{-99}}> {{
        p = MatMul(x, w)  r = Slice(p, back, end, back, back)  t = Transpose<perm={perm}>(r)  y = {product}
    }}""")
    weight = np.random.default_rng(0).standard_normal((32, 32), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    report = progopt.export(model, path := tmp_path / "half.onnx", fp16=True, verify=False)
    assert any("transposed batch" in note.message for note in report.notes) == is_kept
    assert report.after.bytes < 0.75 * report.before.bytes
    load = "import sys, onnxruntime; onnxruntime.InferenceSession(sys.argv[1])"
    subprocess.run([sys.executable, "-c", load, path], check=True)
