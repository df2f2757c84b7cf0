import os
from pathlib import Path

import pytest

from progopt.exporter.output.destination import resolve
from progopt.optimizers.errors import UsageError, WriteError
from progopt.optimizers.ir import Dialect, Program
from tests.files.helpers import names

ONNX = ("onnx", "src/m.onnx")
DESC = ("programdesc", "src/m.pdmodel")
PIR = ("pir", "src/m.json")
OLD = ("programdesc", "src/__model__")


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("src", "existing"):
        Path(folder).mkdir()


def program_of(format, *files):
    program = Program(Dialect(), format)
    program.files = [Path(file) for file in files]
    return program


CASES = [
    (ONNX, None,            "src/m.opt.onnx",    False),
    (ONNX, "a/b/",          "a/b/m.onnx",        True),
    (ONNX, "a/b",           "a/b",               False),
    (ONNX, "a/n.onnx",      "a/n.onnx",          False),
    (ONNX, "existing",      "existing/m.onnx",   True),
    (ONNX, ".",             "m.onnx",            True),
    (DESC, None,            "src/m.opt.pdmodel", False),
    (DESC, "a/n",           "a/n.pdmodel",       False),
    (DESC, "a/n.v2",        "a/n.v2.pdmodel",    False),
    (DESC, "a/n.pdmodel",   "a/n.pdmodel",       False),
    (PIR,  "a/n",           "a/n.json",          False),
    (OLD,  None,            "src.opt/__model__", True),
    (OLD,  "a",             "a/__model__",       True),
    (OLD,  "a/__model__",   "a/__model__",       False),
]  # fmt: skip


@pytest.mark.parametrize(("source", "target", "path", "into_folder"), CASES)
def test_what_a_destination_means(source, target, path, into_folder):
    destination = resolve(program_of(*source), target)
    assert (destination.path, destination.layout.into_folder) == (Path(path), into_folder)
    assert names(Path()) == ["existing", "src"]


def test_the_result_of_a_folder_goes_beside_it():
    assert resolve(program_of(*DESC), None, source="src/").path == Path("src.opt/m.pdmodel")


@pytest.mark.parametrize(("source", "target"), [(ONNX, "n.pdmodel"), (DESC, "n.onnx"), (DESC, "n.json"), (ONNX, "")])
def test_a_name_that_asks_for_another_format_or_nothing_is_wrong_usage(source, target):
    with pytest.raises(UsageError, match="folder that ends in"):
        resolve(program_of(*source), target)


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("file/", "is not a folder"),
        ("file/a/n.onnx", "is not a folder"),
        ("existing/", "it is a folder"),
        ("pipe", "not a regular file"),
        ("n" * 300, "too long"),
        ("src/m.data", "holds the weights"),
    ],
    ids=range(6),
)
def test_an_impossible_destination_is_refused_before_the_work(target, cause):
    Path("file").touch()
    Path("existing/m.onnx").mkdir()
    os.mkfifo("pipe")
    with pytest.raises(WriteError, match=cause):
        resolve(program_of(*ONNX, "src/m.data"), target)


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_read_only_folder_is_refused():
    Path("src").chmod(0o555)
    with pytest.raises(WriteError, match="Permission denied"):
        resolve(program_of(*ONNX), None)
