"""The benchmarks' generators, judges and reports, at small sizes. Nothing here is timed."""

import importlib.util
import math
import sys
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import progopt
from benchmarks import chart, corpus, page, processes, scale, tables
from benchmarks.environments import ROOT
from benchmarks.results import MB, Results
from benchmarks.targets import targets
from benchmarks.workers import graphs, judge, large, models, programs

GENERATORS = [graphs.chain, graphs.fan_out, graphs.transformer, programs.program_desc, programs.pir]


@pytest.mark.parametrize("generate", GENERATORS)
def test_generated_models_give_the_rules_work(generate, tmp_path):
    generate(str(tmp_path), 100)
    can_run = generate.__module__ == graphs.__name__ or importlib.util.find_spec("paddle") is not None
    report = progopt.export(tmp_path, f"{tmp_path}/out/", verify=can_run)
    assert 100 <= report.before.ops < 200
    assert report.after.ops < 0.7 * report.before.ops


@pytest.mark.parametrize("case", scale.LARGE)
def test_large_weights_are_checked(case, tmp_path):
    source, result = str(tmp_path), tmp_path / "out"
    getattr(large, case)(source, 8 * MB)
    progopt.export(tmp_path / "model.onnx", f"{result}/", verify=False, fp16=case == "fp16", external_data=True)
    assert large.check(case, source, str(result)) is None
    (data,) = (path for path in result.iterdir() if path.name != "model.onnx")
    data.write_bytes(bytes(data.stat().st_size))
    assert large.check(case, source, str(result)) == "a weight has wrong values"


def test_every_model_has_a_recipe():
    assert sorted(models.RECIPES) == corpus.MODELS


def test_the_judge_tells_right_from_wrong(tmp_path):
    source, right, wrong = (str(tmp_path / name) for name in ("model.onnx", "right.onnx", "wrong.onnx"))
    graphs.chain(str(tmp_path), 10)
    np.savez(tmp_path / "inputs_0.npz", x=np.ones((2, graphs.WIDTH), np.float32))
    progopt.export(source, right, verify=False)
    model = onnx.load(source)
    model.graph.node[-1].op_type = "Sigmoid"
    onnx.save(model, wrong)
    rows = judge.examine(source, [right, wrong])
    assert ["failure" in row for row in rows] == [False, False, True]
    assert rows[1]["ops"] < rows[0]["ops"] == 10


@pytest.mark.parametrize(
    ("found", "expected"),
    [([1, 4, -np.inf], 0), ([2, 4, -np.inf], 0.25), ([np.nan, 4, -np.inf], math.inf), ([1, 4, 0], math.inf)],
)
def test_deviation(found, expected):
    assert judge.deviation([np.array([1, 4, -np.inf])], [np.array(found, float)]) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this cap")
def test_the_memory_cap_is_enforced(tmp_path):
    command = [sys.executable, "-c", f"bytearray({100 * MB})"]
    assert "failure" not in processes.measure(command, tmp_path, cap=200 * MB, runs=1)[0]
    assert "MemoryError" in processes.measure(command, tmp_path, cap=50 * MB, runs=1)[0]["failure"]


def test_saved_rows_are_kept(tmp_path):
    Results(tmp_path / "rows.json").add("help", {"seconds": 1})
    assert not Results(tmp_path / "rows.json").lacks("help")
    assert Results(tmp_path / "rows.json", again=True).lacks("help")


@pytest.fixture
def rows():
    """Made-up figures that meet every target."""
    run = {"seconds": 1.0, "peak": 50 * MB, "ops": 30, "size": MB, "standard": True, "error": 0.0, "source_size": MB}
    rows = {"machine": {"hardware": "an abacus", "software": "beads"}, "help": {"seconds": 0.1, "heavy_imports": 0}}
    for model in corpus.MODELS:
        rows[f"latency/{model}/progopt"] = {"ratio": 0.9}
        for tool in ["source", *corpus.TOOLS]:
            rows[f"corpus/{model}/{tool}"] = run | ({} if tool in corpus.FLAGS else {"seconds": 8.0, "ops": 100})
    rows |= {f"large/{case}": run | {"copy_seconds": 1.0} for case in scale.LARGE}
    return rows | {f"growth/{case}/{ops}": run | {"seconds": ops} for case in scale.GROWTH for ops in scale.OP_COUNTS}


MISSES = [
    ("corpus/t5/progopt", {"peak": 150 * MB}, ["Peak memory, worst model"]),
    ("corpus/t5/onnxsim", {"ops": 29}, ["Ops over the best correct peer's, worst model"]),
    ("corpus/t5/onnxsim", {"ops": 29, "failure": "wrong by 1"}, []),
    ("corpus/piper/opset-23", {"failure": "wrong by 1"}, ["Results that fail, are wrong or are not standard ONNX"]),
    ("latency/t5/progopt", {"ratio": 1.06}, ["Inference time over the source's, worst model"]),
    ("growth/graphs.chain/100000", {"seconds": 121_000}, ["Long chain: time for ten times the ops"]),
    ("large/transpose", {"failure": "exit 70"}, ["One weight transposed: right, with a peak of"]),
]


@pytest.mark.parametrize(("key", "change", "missed"), MISSES)
def test_a_miss_fails_its_target_alone(rows, key, change, missed):
    rows[key] |= change
    assert [target.title for target in targets(rows) if target.cells()[-1] != "pass"] == missed


def test_a_missing_row_passes_nothing():
    assert {target.cells()[-1] for target in targets({})} == {"not run"}


def test_tables_and_chart_show_the_rows(rows):
    assert "| Speed over ort-basic, mean | 8 x | ≥ 1 x | pass |" in " ".join(tables.render(rows).split())
    words = [element.text for element in ElementTree.fromstring(chart.render(rows))]
    assert {"onnxslim", "8.00 s", "1.00 s", "50 MB", "30"} <= set(words)


def test_the_page_keeps_its_prose(rows, tmp_path):
    path = tmp_path / "benchmarks.md"
    before = (ROOT / "docs/benchmarks.md").read_text(encoding="utf-8")
    path.write_text(before, encoding="utf-8")
    for _ in range(2):
        page.write(path, rows)
    after = path.read_text(encoding="utf-8")
    assert after.count("an abacus") == 1
    assert after.split(page.END)[1] == before.split(page.END)[1]
    assert (tmp_path / "benchmarks.svg").exists()
