"""Small models, and ways to run the command on them."""

import json
import os
import subprocess
import sysconfig
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from unittest import mock

import jsonschema
import onnx
from click.testing import CliRunner

from progopt.cli.main import cli
from progopt.optimizers import registry

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/paddle/fixtures"
PADDLE, PIR = FIXTURES / "pd26_real_scale", FIXTURES / "pir33_mlp_jit"
COMMAND = Path(sysconfig.get_path("scripts"), "progopt")
SCHEMA = json.loads((resources.files("progopt.exporter.reports") / "report.schema.json").read_text())

# A dead op, a repeated one and a fetch shim: 7 ops, of which 4 stay.
WASTEFUL = """g (float[N,3] x) => (float[N,3] y) <float[3] w = {1, 2, 3}> {
    dead = Cos(x)  a = Sin(x)  b = Sin(x)  p = Mul(a, w)  q = Max(p, b)  r = Tanh(q)  y = Identity(r)
}"""
LEAN = "g (float[N,3] x) => (float[N,3] y) { y = Tanh(x) }"
CUSTOM = "g (float[N,3] x) => (float[N,3] y) { t = acme.Mystery(x)  y = Tanh(t) }"


def parse_model(graph, opset=17):
    domains = ', "acme": 1' if "acme." in graph else ""
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}{domains}]>\n{graph}')


def write_model(graph, path="model.onnx", opset=17):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(parse_model(graph, opset), path)
    return str(path)


def write_named_model(name, path="model.onnx"):
    """A model whose input, output, op type and dim all carry `name`."""
    model = parse_model("g (float[N] x) => (float[N] y) { t = acme.Mystery(x)  dead = Cos(x)  y = Tanh(t) }")
    graph = model.graph
    graph.input[0].name = graph.node[0].input[0] = graph.node[1].input[0] = name
    graph.output[0].name = graph.node[2].output[0] = f"out {name}"
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = graph.node[0].op_type = name
    onnx.save(model, path)
    return path


def run(*args, exit_code=0):
    """In this process."""
    result = CliRunner().invoke(cli, [str(arg) for arg in args], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def run_json(*args, exit_code=0):
    return checked(run(*args, "--json", exit_code=exit_code).stdout, exit_code)


def read_report(path, exit_code=0):
    return checked(Path(path).read_text(), exit_code)


def checked(text, exit_code):
    report = json.loads(text)
    jsonschema.validate(report, SCHEMA)
    assert report["exit_code"] == exit_code
    return report


def spawn(*args, env=None, **settings):
    """The installed command, in a process of its own."""
    settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | settings
    return subprocess.run([COMMAND, *args], env=os.environ | (env or {}), check=False, **settings)


def files_here():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@contextmanager
def scratch_registry():
    """What a test registers is forgotten afterwards."""
    registry.steps()
    with mock.patch.dict(registry._STEPS):
        yield
