import numpy as np
import onnx
import pytest

import progopt
from progopt.optimizers.errors import UsageError
from tests.onnx.convert.test_fp16 import model_of

LAYERS = """g (float[N,32] x) => (float[N,32] y) {
    [first] m = MatMul(x, w)  h = Add(m, b)  r = Relu(h)  ["second,last"] y = MatMul(r, v) }"""


def exported(folder, text=LAYERS, **options):
    """The types of the matrices that each product reads, and the report."""
    onnx.save(model_of(text, w=(32, 32), v=(32, 32), b=(32,)), folder / "m.onnx")
    report = progopt.export(folder / "m.onnx", output=str(folder / "out.onnx"), fp16=True, verify=False, **options)
    graph = onnx.load(folder / "out.onnx").graph
    types = {each.name: onnx.helper.tensor_dtype_to_np_dtype(each.data_type).name for each in graph.initializer}
    return [types.get(node.input[1], "cast") for node in graph.node if node.op_type in ("MatMul", "Gemm")], report


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("first", ["float32", "float16"]),
        ("second,last", ["float16", "float32"]),
        ("MatMul", ["float32", "float32"]),
        ("Conv", ["float16", "float16"]),
    ],
)
def test_keep_float(tmp_path, name, expected):
    assert exported(tmp_path, keep_float=[name])[0] == expected


def test_keep_float_names_what_it_does_not_find(tmp_path):
    with pytest.raises(UsageError, match=r"'frist'(.|\n)*Did you mean 'first'"):
        exported(tmp_path, keep_float=["frist"])


@pytest.mark.parametrize(
    ("size", "expected", "reason"), [(1, "float16", ""), (1e5, "cast", "overflow"), (1e-6, "cast", "too small")]
)
def test_a_sample_decides_what_fits(tmp_path, size, expected, reason):
    np.savez(tmp_path / "s.npz", x=np.full((2, 32), size, np.float32))
    types, report = exported(tmp_path, sample=[tmp_path / "s.npz"])
    assert types[0] == expected
    assert reason in " ".join(note.message for note in report.notes)


def test_a_model_that_cannot_run_goes_by_estimates(tmp_path):
    np.savez(tmp_path / "s.npz", x=np.ones((2, 32), np.float32))
    types, report = exported(tmp_path, LAYERS.replace("Relu", "local.Custom"), sample=[tmp_path / "s.npz"])
    assert types[0] == "float16"
    assert any("goes by estimates" in warning for warning in report.warnings)
