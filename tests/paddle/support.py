"""The fixtures, which real Paddle releases saved, and a handle on Paddle itself."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import progopt
from progopt.exporter.formats.paddle.schema import ProgramDesc
from progopt.exporter.options.fields import Options
from progopt.exporter.transform import transform
from progopt.optimizers.ir.history import History
from progopt.optimizers.ir.order import broken_links

FIXTURES = Path(__file__).parent / "fixtures"
CASES = sorted(path.name for path in FIXTURES.iterdir() if not path.name.endswith("_empty") or "load" in path.name)
FORMATS = ("programdesc", "pir")


def require_paddle():
    if importlib.util.find_spec("paddle") is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs the `paddle` extra")


class Paddle:
    """One child process for each program format."""

    def __init__(self):
        self.children = {}

    def call(self, format, *request):
        if format not in self.children or self.children[format].poll() is not None:
            self.children[format] = subprocess.Popen(
                [sys.executable, Path(__file__).with_name("worker.py")],
                env=os.environ | {"FLAGS_enable_pir_api": str(int(format == "pir")), "OMP_NUM_THREADS": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
            )
        child = self.children[format]
        print(json.dumps(request, default=str), file=child.stdin, flush=True)
        reply = child.stdout.readline()
        if not reply:
            child.wait()
        error = json.loads(reply) if reply else "Paddle crashed"
        assert not error, error

    def build(self, format, folder, expression, shape):
        self.call(format, "build", folder, expression, shape)
        return folder

    def run(self, folder, feeds, loader="executor"):
        """The outputs for each feed, in one list."""
        with tempfile.TemporaryDirectory() as scratch:
            paths = [Path(scratch, f"{index}.npz") for index in range(len(feeds) + 1)]
            for path, feed in zip(paths, feeds, strict=False):
                np.savez(path, **feed)
            self.call(
                "pir" if any(folder.glob("*.json")) else "programdesc", "run", folder, loader, paths[:-1], paths[-1]
            )
            return list(arrays(paths[-1]).values())

    def close(self):
        for child in self.children.values():
            child.communicate()


def arrays(path):
    with np.load(path) as archive:
        return dict(archive)


def samples(case):
    """The feeds of a fixture, and the outputs that the release which saved it computed for them."""
    feeds = sorted((FIXTURES / case).glob("inputs*.npz"))
    expected = [arrays(path.with_name(path.name.replace("inputs", "expected"))) for path in feeds]
    return list(map(arrays, feeds)), [array for outputs in expected for array in outputs.values()]


def copy_of(case, parent):
    return Path(shutil.copytree(FIXTURES / case, parent / case, ignore=shutil.ignore_patterns("*.npz")))


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".npz")
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def export(source, folder, **options):
    """Transform and save. Returns the program, and how often each step fired."""
    program, history = progopt.load(source), History()
    transform(program, Options(**options), history)
    assert broken_links(program) == []
    progopt.save(program, f"{folder}/")
    return program, Counter(history.edits)


def assert_settled(folder, **options):
    again = folder.with_name(f"{folder.name}-again")
    assert export(folder, again, **options)[1] == {}
    assert contents(again) == contents(folder)


def assert_close(actual, expected):
    assert len(actual) == len(expected) > 0
    for got, wanted in zip(actual, expected, strict=True):
        scale = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=1)
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5 * scale, strict=True)


def noise(shape, size):
    """A feed for `x`, with `size` and the next numbers in place of each -1."""
    sizes = [size + axis if each == -1 else each for axis, each in enumerate(shape)]
    return {"x": np.random.default_rng(size).normal(size=sizes).astype(np.float32)}


def notes(program, kind):
    return [note for note in program.notes if note.kind == kind]


@contextmanager
def edited(folder):
    """The folder's program as a protobuf message or as JSON, which is written back afterwards."""
    path = progopt.load(folder).files[0]
    is_pir = path.suffix == ".json"
    document = json.loads(path.read_text()) if is_pir else ProgramDesc.FromString(path.read_bytes())
    yield document
    path.write_bytes(json.dumps(document).encode() if is_pir else document.SerializeToString())


def pir_ops(document):
    return document["program"]["regions"][0]["blocks"][0]["ops"]


def types(program):
    return [op.type for op in program.walk()]


def first(program, op_type):
    return next(op for op in program.walk() if op.type == op_type)
