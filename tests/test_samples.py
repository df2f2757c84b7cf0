import subprocess
import sys
from collections import Counter
from pathlib import Path

import onnx
import pytest

import progopt

SAMPLES = Path(__file__).parents[1] / "samples"

# The ops that an export leaves of each sample.
LEFT = {
    "fetch_shim": {"Sigmoid": 1},
    "stale_weight": {"MatMul": 1},
    "conv_batch_norm": {"Conv": 1},
    "branches": {"If": 1, "Sin": 1, "Mul": 1, "Neg": 1},
}


def exported(name, folder):
    progopt.export(SAMPLES / f"{name}.onnx", folder, verify=True)
    onnx.checker.check_model(folder / f"{name}.onnx", full_check=True)
    return onnx.load(folder / f"{name}.onnx").graph


def op_counts(graph):
    inner = (op_counts(attribute.g) for node in graph.node for attribute in node.attribute)
    return sum(inner, Counter(node.op_type for node in graph.node))


def test_the_script_makes_the_committed_samples(tmp_path):
    subprocess.run([sys.executable, SAMPLES / "make_onnx.py", tmp_path], check=True)
    made, committed = ({path.stem: onnx.load(path) for path in folder.glob("*.onnx")} for folder in (tmp_path, SAMPLES))
    assert made == committed
    assert made.keys() == {"classifier", *LEFT}


@pytest.mark.parametrize("name", LEFT)
def test_a_sample_shows_its_one_thing(tmp_path, name):
    assert op_counts(exported(name, tmp_path)) == LEFT[name]


def test_the_classifier_shows_a_shim_a_repair_and_a_saving(tmp_path):
    graph = exported("classifier", tmp_path)
    assert (graph.node[-1].op_type, graph.node[-1].output) == ("Softmax", ["scores"])
    [head] = [entry.type.tensor_type for entry in graph.value_info if entry.name == "head"]
    assert [dim.dim_value for dim in head.shape.dim] == [32, 10]
    assert op_counts(graph).keys().isdisjoint({"BatchNormalization", "Shape", "Gather", "Unsqueeze", "Concat"})
    assert (tmp_path / "classifier.onnx").stat().st_size < 0.85 * (SAMPLES / "classifier.onnx").stat().st_size
