"""No test here depends on how long anything really takes."""

from importlib.util import find_spec
from pathlib import Path

import pytest

from progopt.exporter.bench import turns
from progopt.exporter.bench.latency import Latency
from tests.cli.support import CUSTOM, LEAN, PIR, WASTEFUL, run, run_json, write_model


@pytest.fixture
def clock(monkeypatch):
    """Models take the times given for their file names, one for each sitting. No runtime starts."""

    def set_times(**times):
        left = {name: iter(seconds) for name, seconds in times.items()}

        class Runner:
            def __init__(self, runtime): ...
            def __enter__(self):
                return self

            def __exit__(self, *exception): ...
            def version(self):
                return "1.0"

            def load(self, model, feed, **settings):
                self.seconds = next(left[model.files[0].stem])

            def time(self, seconds):
                return [self.seconds, 9 * self.seconds]

            def memory(self):
                return 2000

        monkeypatch.setattr(turns, "Runner", Runner)
        monkeypatch.setattr(turns, "_SITTING_SECONDS", 0)

    return set_times


@pytest.mark.parametrize(
    ("ratios", "verdict"),
    [
        ([0.5, 0.52, 0.48, 0.5, 0.51, 0.49, 0.5], "faster: 0.50"),
        ([2, 2.1, 0.9, 1.9, 2, 2, 5], "slower: 2.00"),
        ([0.7, 1.1, 0.8, 1.05, 0.9, 0.78, 1], "no measurable change: 0.90"),
        ([0.99] * 7, "no measurable change: 0.99"),
    ],
)
def test_noise_is_no_change(ratios, verdict):
    latency = Latency("runtime", 1)
    latency.compare(ratios)
    assert latency.lines()[0].startswith(verdict)


@pytest.mark.parametrize(
    ("new", "exit_code", "words"),
    [
        ([1] * 7, 0, "within the limit"),
        ([1, 1.6, 1.1, 1.5, 1.2, 1.05, 1.4], 0, "within noise"),
        ([1.3] * 7, 1, "over the limit"),
    ],
)
def test_the_gate_fails_only_beyond_noise(new, exit_code, words, clock):
    clock(model=[1] * 7, new=new)
    report = run_json("export", write_model(WASTEFUL), "new.onnx", "--max-latency=1.1", exit_code=exit_code)
    assert words in report["gates"][0]["message"]
    assert report["gates"][0]["value"] == report["latency"]["ratio"]
    assert Path("new.onnx").exists() == (exit_code == 0)


def test_every_report_has_the_figures(clock):
    clock(old=[0.004] * 7, new=[0.001] * 7)
    models = write_model(WASTEFUL, "old.onnx"), write_model(LEAN, "new.onnx")
    shown = run("bench", *models, "--report=r.md", "--report=r.html").stdout
    for text in (shown, *(Path(name).read_text(encoding="utf-8") for name in ("r.md", "r.html"))):
        assert "faster: 0.25 times as long" in text
        assert "4.00 ms (4.00 to 4.00), 2.0 kB of memory" in text


def test_inputs_suit_the_model_that_is_pinned(clock):
    clock(old=[1] * 7, new=[1] * 7)
    models = write_model(LEAN, "old.onnx"), write_model(LEAN.replace("N", "7"), "new.onnx")
    assert run_json("bench", *models)["latency"]["inputs"] == "x float32[7,3]"


def test_a_gate_that_cannot_be_measured_does_not_pass():
    run("export", write_model(CUSTOM), "out/", "--max-latency=2", exit_code=5)
    assert not Path("out").exists()
    assert run_json("export", "model.onnx", "out/", "--bench")["latency"]["ratio"] is None
    run("bench", "model.onnx", exit_code=5)


def test_a_ratio_needs_two_models():
    run("bench", write_model(LEAN), "--max-latency=1", exit_code=2)


@pytest.fixture
def briefly(monkeypatch):
    monkeypatch.setattr(turns, "SITTINGS", 1)
    monkeypatch.setattr(turns, "_SITTING_SECONDS", 0)


@pytest.mark.usefixtures("briefly")
def test_a_result_is_timed_though_only_it_runs_in_the_target(faulty_runtime):
    faulty_runtime("if 'Cos' in ops: os._exit(9)")
    latency = run_json("export", write_model(WASTEFUL), "--target=opencv", "--bench", "--no-verify")["latency"]
    assert latency["reason"].startswith("OpenCV 5 cannot run the source")
    assert (latency["before"], latency["ratio"]) == (None, None)
    assert latency["after"]["runs"] >= 3


@pytest.mark.usefixtures("briefly")
def test_memory_counts_what_the_model_computes():
    graph = "g (float[N,3] x) => (float[] y) { t = Sin(x)  y = ReduceMax(t) }"
    latency = run_json("bench", write_model(graph), "--dim=N=2000000")["latency"]
    assert latency["runtime"].startswith("onnxruntime ")
    assert 24e6 <= latency["before"]["memory_bytes"] < 200e6


@pytest.mark.usefixtures("briefly")
@pytest.mark.skipif(not find_spec("paddle"), reason="Paddle is not installed")
def test_paddle_models_are_timed_in_paddle():
    assert run_json("bench", PIR)["latency"]["runtime"].startswith("Paddle ")
