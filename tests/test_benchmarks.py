"""The benchmarks' generators, judges and reports, at small sizes. Nothing here is timed."""

import importlib.util
import itertools
import json
import math
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import progopt
from benchmarks import catalog, chart, page, processes, scale, tables
from benchmarks.environments import ROOT
from benchmarks.results import MB, Results
from benchmarks.targets import targets
from benchmarks.workers import cases, errors, graphs, judge, large, models, programs, runtimes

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
    assert sorted(models.RECIPES) == catalog.CORPUS


def test_every_runtime_has_a_runner():
    assert list(runtimes.RUNNERS) == catalog.RUNTIMES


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
    assert errors.deviation([np.array([1, 4, -np.inf])], [np.array(found, float)]) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this cap")
def test_the_memory_cap_is_enforced(tmp_path):
    command = [sys.executable, "-c", f"bytearray({100 * MB})"]
    assert "failure" not in processes.measure(command, tmp_path, cap=200 * MB, runs=1)[0]
    assert "MemoryError" in processes.measure(command, tmp_path, cap=50 * MB, runs=1)[0]["failure"]


def test_a_shared_mean_hides_no_error():
    wanted = np.array([[1000.0, 1002]])
    assert errors.centred_error([wanted], [wanted + 5]) == 0
    assert errors.centred_error([wanted], [wanted[:, ::-1]]) == 2


@pytest.mark.parametrize("runtime", ["openvino", "opencv", "tract"])
def test_a_runtime_is_reached_only_with_the_right_answers(runtime, tmp_path):
    if not importlib.util.find_spec({"opencv": "cv2"}.get(runtime, runtime)):
        pytest.skip(f"{runtime} is not installed")
    source, answers = str(tmp_path / "model.onnx"), str(tmp_path / "answers_0.npz")
    graphs.chain(str(tmp_path), 10)
    cases.save(tmp_path, "inputs", [{"x": np.ones((2, graphs.WIDTH), np.float32)}])
    assert judge.save_answers(source, str(tmp_path)) == ["x:2,8"]
    check = [
        sys.executable,
        "-m",
        "benchmarks.workers",
        "runtimes.check",
        json.dumps([runtime, source, source, answers]),
    ]
    assert subprocess.run(check, cwd=ROOT, capture_output=True).returncode == 0
    np.savez(answers, y=2 * np.load(answers)["y"])
    assert b"wrong by 5e-01" in subprocess.run(check, cwd=ROOT, capture_output=True).stderr


def test_saved_rows_are_kept(tmp_path):
    Results(tmp_path / "rows.json").add("corpus/minilm-int8", {"cp": {"seconds": 1}})
    assert not Results(tmp_path / "rows.json").lacks("corpus/minilm-int8")
    assert Results(tmp_path / "rows.json").lacks("corpus/minilm")
    assert Results(tmp_path / "rows.json", again=True).lacks("corpus/minilm-int8")


@pytest.fixture
def rows():
    """Made-up figures that meet every target."""
    run = {"seconds": 1.0, "peak": 50 * MB, "ops": 30, "size": MB, "source_size": MB}
    run |= {"standard": True, "error": 0.1, "latency": 0.9, "share": 0.2}
    peer = run | {"seconds": 9.0, "ops": 100, "error": 0.3}
    rows = {"machine/this": {"hardware": "an abacus", "software": "beads"}}
    rows["start/help/progopt"] = {"seconds": 0.1, "heavy_imports": 0}
    for part, names in (("corpus", catalog.CORPUS), ("zoo", catalog.ZOO)):
        for model, tool in itertools.product(names, ["source", *catalog.TOOLS]):
            rows[f"{part}/{model}/{tool}"] = dict(run if tool in catalog.FLAGS else peer)
    for model, tool in itertools.product(catalog.ZOO, catalog.REACHING):
        rows[f"reach/{model}/{tool}"] = {"reached": catalog.RUNTIMES}
    for model, tools in catalog.QUANTIZERS.items():
        rows |= {f"quantization/{model}/{tool}": dict(peer if "ort" in tool else run) for tool in tools}
    rows |= {f"large/{case}/progopt": run | {"copy_seconds": 1.0} for case in scale.LARGE}
    for case, ops in itertools.product(scale.GROWTH, scale.OP_COUNTS):
        rows[f"growth/{case}/{ops}"] = run | {"seconds": ops / 10_000}
    return rows


MISSES = [
    ("corpus/t5/progopt", {"peak": 150 * MB}, ["Peak memory, worst model"]),
    ("corpus/piper/onnxsim", {"ops": 29}, ["Ops over the best correct peer's, `fewest-ops`, worst model"]),
    ("corpus/piper/onnxsim", {"ops": 29, "failure": "wrong by 1"}, []),
    ("corpus/piper/opset-23", {"failure": "wrong by 1"}, ["Results that fail, are wrong or are not standard ONNX"]),
    ("corpus/t5/progopt", {"latency": 1.06}, ["Inference time over the source's, worst model"]),
    ("growth/graphs.chain/100000", {"seconds": 12.1}, ["Long chain: time for ten times the ops"]),
    ("zoo/swin/progopt", {"standard": False}, ["Results that fail, are wrong or are not standard ONNX"]),
    ("reach/swin/progopt", {"reached": ["tract"]}, ["Pairs that the source reaches and the default export does not"]),
    ("reach/swin/for-target", {"reached": ["tract"]}, ["Pairs that a peer reaches and `--target` does not"]),
    ("quantization/minilm/int8", {"error": 0.31}, ["int8: error over ort-int8's, worst transformer"]),
    ("large/transpose/progopt", {"failure": "exit 70"}, ["One weight transposed: right, with a peak of"]),
]


@pytest.mark.parametrize(("key", "change", "missed"), MISSES)
def test_a_miss_fails_its_target_alone(rows, key, change, missed):
    rows[key] |= change
    assert [target.title for target in targets(rows) if target.cells()[-1] != "pass"] == missed


def test_a_missing_row_passes_nothing():
    assert {target.cells()[-1] for target in targets({})} == {"not run"}


def test_tables_and_chart_show_the_rows(rows):
    assert "| Speed over ort-basic, mean | 9 x | ≥ 2 x | pass |" in " ".join(tables.render(rows).split())
    words = [element.text for element in ElementTree.fromstring(chart.render(rows))]
    assert {"onnxslim", "9.00 s", "1.00 s", "50 MB", "30"} <= set(words)


def test_the_pages_keep_their_prose(rows, tmp_path):
    (tmp_path / "docs").mkdir()
    figures = {"docs/benchmarks.md": "an abacus", "README.md": " 9 x |\n| The same"}
    for name in figures:
        shutil.copy(ROOT / name, tmp_path / name)
    for _ in range(2):
        page.write(tmp_path, rows)
    for name, figure in figures.items():
        before, after = ((root / name).read_text(encoding="utf-8") for root in (ROOT, tmp_path))
        assert after.count(figure) == 1
        assert after.split(page.END)[1] == before.split(page.END)[1]
    assert (tmp_path / "docs/benchmarks.svg").exists()
