"""Every command in the README and the manual runs, on small stand-ins for the files that it names.

A block that cannot run here has `<!-- not run: REASON -->` above it. The API's tests run the Python examples.
"""

import importlib.util
import itertools
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from markdown_it import MarkdownIt

from progopt.cli.main import cli
from progopt.exporter.bench import latency, turns
from tests.cli.support import FIXTURES, ROOT, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
TRAINING_PROGRAMS = {"train.pdmodel": "pd26_train_adam", "train.json": "pir33_train_adam"}
RUNTIME_MODULES = {"opencv": "cv2", "openvino": "openvino"}

PICTURES = """g (float[batch,3,height,width] x) => (float[batch,32] y) <int64[2] rows = {-1, 16}> {
    c = Conv(x, kernel)  r = Relu(c)  p = GlobalAveragePool(r)  f = Reshape(p, rows)  y = Gemm(f, w) }"""
TEXT = """g (float[batch_size,sequence_length,16] x) => (float[batch_size,sequence_length,32] y) {
    "/model/encoder/final_layer_norm/Mul_1_output_0" = Relu(x)
    y = MatMul("/model/encoder/final_layer_norm/Mul_1_output_0", w) }"""
ONE_PICTURE = PICTURES.replace("batch", "1").replace("-1", "1")
STAND_INS = {
    ONE_PICTURE: ["detector.onnx"],
    PICTURES: ["model.onnx", "in.onnx", "ocr.onnx", "models/model.onnx"],
    TEXT: ["minilm.onnx", "t5.onnx"],
}


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    shutil.copytree(ROOT / "samples", "samples")
    for folder in ("models", "inputs"):
        Path(folder).mkdir()
    for graph, names in STAND_INS.items():
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
        for name, shape in {"kernel": (16, 3, 3, 3), "w": (16, 32)}.items():
            if any(name in node.input for node in model.graph.node):
                model.graph.initializer.append(
                    onnx.numpy_helper.from_array(random.normal(size=shape).astype("f"), name)
                )
        for name in names:
            onnx.save(model, name)
    for name in ("real", *(f"inputs/{index}" for index in range(4))):
        np.savez(name, x=random.normal(size=(2, 3, 16, 16)).astype("f"))


@pytest.fixture
def untimed(monkeypatch):
    """Both models run once, and come out as equally fast."""
    compare = latency.Latency.compare
    monkeypatch.setattr(turns, "SITTINGS", 1)
    monkeypatch.setattr(turns, "_SITTING_SECONDS", 0)
    monkeypatch.setattr(latency.Latency, "compare", lambda self, _: compare(self, [1.0] * latency.SITTINGS))


def blocks(page):
    """The language and the text of each block of code that is not marked."""
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    for above, token in itertools.pairwise(tokens):
        if token.type in ("fence", "code_block") and not re.match(r"<!-- not run: \w", above.content):
            is_command = token.content.startswith(("progopt ", "python", "pip "))
            yield token.info or ("sh" if is_command else "text"), token.content.replace("\\\n", "")


def run_line(line):
    program, *words = shlex.split(line, comments=True)
    assert program == "progopt", f"mark this as not run: {line}"
    for target, module in RUNTIME_MODULES.items():
        if target in words and not importlib.util.find_spec(module):
            pytest.skip(f"{target} is not installed")
    for name in TRAINING_PROGRAMS.keys() & words:  # The two formats give their parameter files one name.
        shutil.rmtree("dist", ignore_errors=True)
        for path in (FIXTURES / TRAINING_PROGRAMS[name]).glob("model.*"):
            shutil.copy(path, f"train{path.suffix}")
    return run(*words).stdout


def steady(output):
    """The lines, without the figures that vary with the machine and the seed."""
    return [re.sub(r"(Verified +|error |in )\d[\d.e-]*", r"\1", line).rstrip() for line in output.splitlines()]


@pytest.mark.usefixtures("files", "untimed")
@every_page
def test_commands_run_and_print_what_is_shown(page):
    for language, text in blocks(page):
        if language == "toml":
            Path(re.match(r"# (\w+\.toml)", text)[1]).write_text(text, encoding="utf-8")
        elif language == "sh":
            for line in text.splitlines():
                run_line(line)
        elif language == "console":
            line, _, shown = text.removeprefix("$ ").partition("\n")
            printed = steady(run_line(line))
            assert [line for line in steady(shown) if line not in [*printed, "..."]] == []
    if Path("progopt.toml").exists():
        run_line("progopt export models/model.onnx -o configured/")


@every_page
def test_commands_within_the_prose_have_real_flags(page):
    for name, rest in re.findall(r"`progopt (\w+)([^`]*)`", page.read_text(encoding="utf-8")):
        flags = {flag for param in cli.commands[name].params for flag in (*param.opts, *param.secondary_opts)}
        assert set(re.findall(r"(?<= )--?[a-z][\w-]*", rest)) <= flags | {"--help"}


@every_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / path if path else page
        headings = re.findall(r"^#+ (.+)", linked.read_text(encoding="utf-8"), re.MULTILINE)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)]
