import subprocess
import sys

SCRIPT = """
import sys
from progopt.optimizers.host.lean_onnx import defer_package_init
defer_package_init()
from onnx import ModelProto, defs, helper, numpy_helper, shape_inference
print("onnx.compose" in sys.modules)
import onnx
print(onnx.load_from_string(b"") == ModelProto(), bool(onnx.__version__), hasattr(onnx, "nothing"))
"""


def test_the_rest_of_onnx_loads_when_it_is_asked_for():
    answers = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True)
    assert answers.split() == [str(sys.platform == "win32"), "True", "True", "False"]
