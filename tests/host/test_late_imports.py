import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from progopt.optimizers.host import late_imports

START = """
import sys
from progopt.optimizers.host import late_imports
late_imports.defer(late_imports.FOR_A_LEAN_PROCESS)
"""
IS_WINDOWS = sys.platform == "win32"
NUMPY_LOADS_WHOLE = IS_WINDOWS or not np.__version__.startswith(late_imports._SEPARABLE_NUMPY)
SAMPLE = Path(__file__).parents[2] / "samples" / "classifier.onnx"


def printed(script, flags=(), **settings):
    return subprocess.check_output([sys.executable, *flags, "-c", START + script], text=True, **settings).split()


def test_the_rest_of_onnx_loads_when_it_is_asked_for():
    script = """
from onnx import ModelProto, defs, helper, numpy_helper, shape_inference
print("onnx.compose" in sys.modules)
import onnx
print(onnx.load_from_string(b"") == ModelProto(), bool(onnx.__version__), hasattr(onnx, "nothing"))
"""
    assert printed(script) == [str(IS_WINDOWS), "True", "True", "False"]


def test_the_rest_of_numpy_loads_when_it_is_asked_for_and_changes_no_name():
    script = """
import numpy as np
early = {name: item for name, item in vars(np).items() if not name.startswith("__")}
print(np.broadcast_to(np.diff([1, 3]), 2).sum(), "numpy.linalg" in sys.modules)
print(np.linalg.det(np.eye(2)), np.ma.masked_less([1, 2], 2).sum(), np.unique([2, 2]).size, hasattr(np, "nothing"))
print(all(getattr(np, name) is item for name, item in early.items()))
"""
    assert printed(script) == ["4", str(NUMPY_LOADS_WHOLE), "1.0", "2", "1", "False", "True"]


def test_the_limits_of_floats_need_no_more_of_numpy():
    script = """
import warnings, numpy as np
warnings.simplefilter("error")
print(np.finfo(np.float16).max == 65504, np.finfo(np.float32).eps == 2**-23, np.finfo(np.float64).nmant)
"""
    assert printed(script) == ["True", "True", "52"]


@pytest.mark.parametrize("module", ["numpy.random", "numpy.lib.format", "numpy.ma", "ml_dtypes", "onnxruntime"])
def test_another_module_may_be_first_to_need_numpy(module):
    assert printed(f"import {module}, numpy; print(numpy.linalg.norm([3, 4]))") == ["5.0"]


def test_onnxruntime_and_random_numbers_need_no_more_of_numpy_until_it_is_finished():
    script = f"""
import onnxruntime, numpy
from numpy.random import default_rng
session = onnxruntime.InferenceSession({str(SAMPLE)!r})
shapes = {{port.name: [size if isinstance(size, int) else 1 for size in port.shape] for port in session.get_inputs()}}
outputs = session.run(None, {{name: default_rng(0).random(shape, "f") for name, shape in shapes.items()}})
print(numpy.isfinite(outputs[0]).all(), "numpy.linalg" in sys.modules)
late_imports.finish_numpy()
print("numpy.linalg" in sys.modules, bool(numpy.ndarray.sum.__doc__))
"""
    assert printed(script) == ["True", str(NUMPY_LOADS_WHOLE), "True", "True"]


def test_an_unknown_numpy_is_imported_whole():
    assert printed("late_imports._SEPARABLE_NUMPY = ()\nimport numpy; print('numpy.linalg' in sys.modules)") == ["True"]


def test_datetime_and_urls_are_whole_when_they_are_asked_for():
    script = """
import pathlib, datetime, urllib.parse
from datetime import timedelta
print(any(name in vars(module) for module, name in ((datetime, "__all__"), (urllib.parse, "quote"))))
print(datetime.datetime.strptime("2024-02-28", "%Y-%m-%d").date() + timedelta(1), "date" in datetime.__all__)
print(urllib.parse.quote_from_bytes(b"a b/", safe=""), pathlib.PurePosixPath("/a b").as_uri())
print(urllib.parse.urlsplit("a://b/c").path, datetime.timedelta is timedelta)
"""
    expected = ["False", "2024-02-29", "True", "a%20b%2F", "file:///a%20b", "/c", "True"]
    assert printed(script, flags=["-S"], env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}) == expected


def test_threads_wait_for_the_whole_module(tmp_path):
    (tmp_path / "slow.py").write_text("import time\nprint('ran')\ntime.sleep(0.1)\nANSWER = 1\n")
    script = """
from concurrent.futures import ThreadPoolExecutor
late_imports.defer({"slow": lambda _: True})
import slow
print("imported")
print(sum(ThreadPoolExecutor(4).map(lambda _: slow.ANSWER, range(4))))
"""
    assert printed(script, cwd=tmp_path) == ["imported", "ran", "4"]


@pytest.mark.skipif(NUMPY_LOADS_WHOLE, reason="this numpy is imported whole")
def test_a_plain_export_leaves_the_slow_modules_out(tmp_path):
    command = [sys.executable, "-m", "progopt", "export", SAMPLE, "-o", tmp_path / "out.onnx", "--no-verify"]
    log = subprocess.run(command, env=os.environ | {"PYTHONVERBOSE": "1"}, capture_output=True, text=True, check=True)
    loaded = {line.split("'")[1] for line in log.stderr.splitlines() if line.startswith("import '")}
    assert "numpy._core" in loaded
    assert not loaded & {"numpy.linalg", "ml_dtypes", "onnx.onnx_cpp2py_export", "onnx.compose", "rich", "click"}
    assert not loaded & {"progopt.optimizers.targets.named", "progopt.optimizers.onnx.rules.attention"}


def test_our_modules_are_found_where_python_finds_them():
    script = """
import importlib.util, progopt.optimizers.driver as module, progopt.optimizers.ir as package
print(module.__file__, module.__cached__, module.__package__, hasattr(module, "__path__"), package.__file__)
print(importlib.util.find_spec("progopt.optimizers.nothing"))
"""
    assert printed(script) == subprocess.check_output([sys.executable, "-c", script], text=True).split()
