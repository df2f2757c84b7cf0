"""A planted faulty rule is found among the sound ones."""

from types import SimpleNamespace

import pytest

from progopt.exporter import formats
from progopt.exporter.formats.base import Layout
from progopt.exporter.options.fields import Options
from progopt.exporter.transform import transform
from progopt.exporter.verify.bisection import blame
from progopt.exporter.verify.verdict import Verification
from progopt.exporter.verify.verifier import Verifier
from progopt.optimizers import registry
from progopt.optimizers.errors import ModelError
from progopt.optimizers.ir.history import History
from tests.verify.models import save, write

MODEL = """g (float[N,3] x) => (float[N,3] y) {
    a = Identity(x)  b = Sin(a)  twin = Sin(a)  dead = Exp(x)  c = Add(b, twin)  d = Identity(c)
    e = Softsign(d)  y = Cos(e) }"""


@pytest.mark.parametrize("phase", [registry.Phase.CLEAN, registry.Phase.RESTRUCTURE])
def test_blames_a_planted_rule(tmp_path, monkeypatch, phase):
    registry.steps()
    monkeypatch.setattr(registry, "_STEPS", dict(registry._STEPS))

    @registry.Family("planted", "onnx", phase).rule("Softsign")
    def drop_softsign(op, rw):
        """softsign(x) -> x"""
        return op.inputs[0]

    source = save(tmp_path / "source.onnx", MODEL)

    def build(stop_after, history=None):
        program = formats.load(source)
        transform(program, Options(), history or History(stop_after))
        return write(formats.get("onnx").plan(program, Layout("result.onnx")), tmp_path)

    with Verifier(source, "onnx", Options()) as verifier:
        assert verifier.check(build(None, history := History())).status == "failed"
        assert len(set(history.edits)) > 1
        assert blame(verifier, build, history.edits) == "drop-softsign"


def failing_when(is_broken):
    return SimpleNamespace(check=lambda count: Verification("failed" if is_broken(count) else "passed"))


@pytest.mark.parametrize("first_bad", range(1, 8))
def test_finds_each_edit(first_bad):
    edits = list("abbcdda")
    assert blame(failing_when(lambda count: count >= first_bad), int, edits) == edits[first_bad - 1]


def test_no_rule_is_blamed_for_what_fails_without_any():
    assert blame(failing_when(lambda count: True), int, ["a", "b"]) is None
    assert blame(failing_when(lambda count: True), int, []) is None


def test_a_damaged_source_is_not_held_against_the_first_rules():
    edits = ["a", "repair-weights", "b", "c"]
    assert blame(failing_when(lambda count: count < 2 or count == 4), int, edits) == "c"


def test_an_edit_that_cannot_be_written_is_blamed():
    def build(count):
        if count >= 2:
            raise ModelError("nothing produces the value")
        return count

    assert blame(failing_when(lambda count: False), build, ["a", "b", "c"]) == "b"
