"""`--custom-ops`: the library reaches onnxruntime, and only where the user named it."""

import shutil
import subprocess

import pytest

from progopt.exporter.options.config import read_config
from progopt.optimizers.errors import UsageError
from tests.verify.models import save, verify

PLAIN = "g (float[2] x) => (float[] y) { y = Sin(x) }"
LIBRARY = """#include <stdio.h>
void *RegisterCustomOps(void *options, const void *api) {
    FILE *log = fopen("registered", "a");  fputc('x', log);  fclose(log);  return 0;
}"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_both_models_get_the_library(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "ops.so", "-xc", "-"], input=LIBRARY, text=True, check=True)
    model = save(tmp_path / "m.onnx", PLAIN)
    assert verify(model, model, custom_ops=[(tmp_path / "ops.so").relative_to(tmp_path)]).status == "passed"
    assert (tmp_path / "registered").read_text() == "xx"


@pytest.mark.parametrize("name", ["missing.so", "m.onnx"])
def test_what_is_no_library_is_named(tmp_path, name):
    model = save(tmp_path / "m.onnx", PLAIN)
    with pytest.raises(UsageError, match=f"cannot load the custom ops in .*{name}"):
        verify(model, model, custom_ops=[tmp_path / name])


def test_an_unknown_op_points_to_the_flag(tmp_path):
    model = save(tmp_path / "m.onnx", PLAIN.replace("Sin", "local.Mystery"))
    assert "--custom-ops LIB" in verify(model, model).reason


def test_a_config_cannot_load_code(tmp_path):
    (config := tmp_path / "progopt.toml").write_text('custom-ops = ["ops.so"]')
    with pytest.raises(UsageError, match="cannot name a library"):
        read_config(config)
