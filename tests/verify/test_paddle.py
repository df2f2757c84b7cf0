"""Verification in the real Paddle. Each test starts it once, which takes seconds."""

import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from progopt.exporter import formats
from progopt.exporter.formats.base import Layout
from progopt.exporter.options.fields import Options
from progopt.exporter.transform import transform
from progopt.exporter.verify.verifier import Verifier
from progopt.optimizers.ir import ArrayTensor
from progopt.optimizers.ir.history import History
from tests.paddle.support import require_paddle
from tests.verify.models import save, verify, write

FIXTURES = Path(__file__).parents[1] / "paddle" / "fixtures"
needs_paddle = pytest.mark.usefixtures("installed_paddle")


@pytest.fixture
def installed_paddle():
    require_paddle()


def exported(source, folder, options, negates=None):
    program = formats.load(source)
    transform(program, options, History())
    if negates is not None:
        weight = [value for value in program.main.vars.values() if value.data and len(value.data.shape) > 1][negates]
        weight.data = ArrayTensor(-weight.data.array())
    folder.mkdir()
    return write(formats.get(program.format).plan(program, Layout(program.files[0].name)), folder)


CASES = {
    "renamed outputs": ("pd26_conv_bn_dropout", Options(), 0),
    "damaged declarations": ("derived_load_var_empty", Options(), 0),
    "a file for each parameter": ("pd18_mlp_separate", Options(), 0),
    "branches": ("pir33_if_jit", Options(), 2),
    "pinned": ("pir33_mlp_jit", Options(input_shape={"x": [5, 4]}), 0),
}


@needs_paddle
@pytest.mark.parametrize(("name", "options", "branches"), CASES.values(), ids=list(CASES))
def test_passes_an_export_and_fails_a_negated_weight(tmp_path, monkeypatch, name, options, branches):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    source = formats.load(FIXTURES / name)
    with Verifier(source.files[0], source.format, options) as verifier:
        passed = verifier.check(exported(FIXTURES / name, tmp_path / "right", options))
        failed = [verifier.check(exported(FIXTURES / name, tmp_path / f"wrong{n}", options, n)) for n in (0, -1)]
        assert list(scratch.iterdir()) == []
    assert (passed.status, passed.runtime, len(passed.branches_taken)) == ("passed", "Paddle", branches)
    assert [verdict.status for verdict in failed] == ["failed", "failed"]
    assert all("expected" in verdict.reason for verdict in failed)


@needs_paddle
def test_a_source_that_crashes_paddle_is_not_verified():
    source = FIXTURES / "pir33_lean_json" / "model.json"
    with Verifier(source, "pir", Options()) as verifier:
        verdict = verifier.check(source)
    assert verdict.status == "unavailable"
    assert "Paddle crashed" in verdict.reason


@needs_paddle
def test_the_default_predictor_counts_only_where_it_gets_the_source_right(tmp_path):
    source = FIXTURES / "pir33_conv_dropout_matmul" / "model.json"
    program = formats.load(source)
    dropout = next(op for op in program.walk() if op.type == "1.dropout")
    dropout.output.replace_uses(dropout.inputs[0])
    program.main.remove_op(dropout)
    tripping = write(formats.get("pir").plan(program, Layout("model.json")), tmp_path)
    with Verifier(source, "pir", Options()) as of_sound, Verifier(tripping, "pir", Options()) as of_tripping:
        failed, passed = of_sound.check(tripping), of_tripping.check(tripping)
    assert (failed.status, passed.status) == ("failed", "passed")
    assert "default predictor" in failed.reason
    assert any("default predictor" in caveat for caveat in passed.caveats)


def test_says_how_to_install_paddle(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "paddle", None)
    source = shutil.copytree(FIXTURES / "pd26_mlp_jit", tmp_path / "model")
    verdict = verify(source, source)
    assert verdict.status == "unavailable"
    assert "pip install 'progopt[paddle]'" in verdict.reason
    assert verify(source, save(tmp_path / "m.onnx", "g (float x) => (float y) { y = Sin(x) }")).status == "failed"
