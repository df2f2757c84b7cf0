import os
import sys
from pathlib import Path

import pytest

from progopt.exporter.verify.on_target.catalog import RUNTIMES
from tests.cli.conftest import sandbox  # noqa: F401


@pytest.fixture
def use_runtime(monkeypatch):
    """Skips the test if the runtime is missing; `python3 run.py runtimes` installs them all."""

    def use(name):
        if name == "opencv4":
            monkeypatch.syspath_prepend(Path(sys.prefix, "opencv4"))
        if not RUNTIMES[name].installed_version():
            (pytest.fail if os.environ.get("PROGOPT_TEST_ALL_RUNTIMES") else pytest.skip)(f"{name} is not installed")

    return use


@pytest.fixture
def plant(tmp_path_factory, monkeypatch):
    """Puts a module ahead of the installed one, for child processes."""

    def write(name, source):
        folder = tmp_path_factory.mktemp("modules")
        (folder / f"{name}.py").write_text(source, encoding="utf-8")
        monkeypatch.syspath_prepend(folder)

    return write


@pytest.fixture
def faulty_runtime(plant):
    """Stands in for OpenCV 5. It computes `outputs` rightly, then runs `fault`, which also sees `ops` and `feed`."""

    def install(fault):
        source = f"""
import os, types
import numpy as np, onnx, onnxruntime

__version__ = "5.0.0"

class Net:
    def __init__(self, path):
        self.ops = [node.op_type for node in onnx.load(path).graph.node]
        self.session, self.feed = onnxruntime.InferenceSession(path), {{}}
    def setInput(self, array, name):
        self.feed[name] = array
    def forward(self, names):
        ops, feed, outputs = self.ops, self.feed, self.session.run(names, self.feed)
        {fault}
        return outputs

dnn, setNumThreads = types.SimpleNamespace(readNetFromONNX=Net), int
"""
        plant("cv2", source)

    return install
