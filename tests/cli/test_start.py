"""An export means the same whether click reads its words or not."""

import random
from unittest import mock

import pytest

from progopt.cli.export import export
from progopt.cli.start import read_export
from tests.cli.support import WASTEFUL, files_here, spawn, write_model

OPTIONS = [param for param in export.params if param.param_type_name == "option"]
SPELLINGS = [
    [flag] if param.is_flag else [flag, "a,b=1"] for param in OPTIONS for flag in (*param.opts, *param.secondary_opts)
]
ODD_WORDS = [
    "-",
    "--",
    "-1",
    "",
    " ",
    "-h",
    "--help",
    "-ox",
    "--seed=1",
    "--max_ops",
    "--no-seed",
    "--passes",
    "é\udcff",
]


def read_by_click(args):
    with mock.patch("progopt.cli.export.run_export") as run:
        export.main(list(args), standalone_mode=False, windows_expand_args=False)
    return run.call_args.args


@pytest.mark.parametrize("words", SPELLINGS, ids=lambda words: words[0])
def test_every_flag_is_read_as_click_reads_it(words):
    for args in (["m.onnx", *words], [*words, "m.onnx", *words, "out/"]):
        assert read_export(args) == read_by_click(args)


def test_any_line_that_is_read_is_read_as_click_reads_it():
    rng, read = random.Random(0), 0
    for _ in range(1500):
        groups = [["m.onnx"], *rng.choices(SPELLINGS, k=rng.randrange(6))]
        groups += [[rng.choice([*ODD_WORDS, "out", rng.choice(SPELLINGS)[0]])] for _ in range(rng.randrange(3))]
        rng.shuffle(groups)
        args = [word.replace("1", str(rng.randrange(9))) for group in groups for word in group]
        if found := read_export(args):
            read += 1
            assert found == read_by_click(args), args
    assert read > 500


@pytest.mark.parametrize(
    "args",
    [
        [],
        ["a", "b", "c"],
        ["a", "-o"],
        ["a", "--help"],
        ["a", "--passes", "b"],
        ["a", "--avoid-op", "b"],
        ["a", "--fp"],
    ],
    ids=" ".join,
)
def test_help_and_mistakes_are_left_to_click(args):
    assert read_export(args) is None


def test_a_request_for_completion_exports_nothing():
    assert "compdef" in spawn("export", write_model(WASTEFUL), env={"_PROGOPT_COMPLETE": "zsh_source"}).stdout
    assert len(files_here()) == 1
