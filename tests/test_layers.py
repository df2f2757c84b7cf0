"""The layout that docs/architecture.md shows."""

import ast
import graphlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = ("optimizers", "exporter", "cli")
# Within each package, a part imports only parts that stand before it.
LAYERS = {
    "": "optimizers exporter cli",
    "optimizers": "errors limits host ir targets pattern rewriter registry driver common onnx paddle graphengine",
    "optimizers.onnx": "model facts match emit folding rules lower convert quantize dialect",
}


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


PATHS = {module_name(path): path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")}


def statements(node, with_types):
    """Those inside functions too."""
    for child in ast.iter_child_nodes(node):
        if with_types or not (isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING"):
            yield child
            yield from statements(child, with_types)


def imports(path, with_types):
    found = set()
    for node in statements(ast.parse(path.read_bytes()), with_types):
        if isinstance(node, ast.Import):
            found |= {alias.name.removeprefix("progopt.") for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            package = node.module.removeprefix("progopt.")
            found |= {name if (name := f"{package}.{alias.name}") in PATHS else package for alias in node.names}
    return found & PATHS.keys()


def test_no_import_runs_in_a_circle():
    graph = {name: imports(path, with_types=False) - {name} for name, path in PATHS.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(PATHS)


@pytest.mark.parametrize("package", LAYERS)
def test_imports_run_down_the_layers(package):
    order, prefix = LAYERS[package].split(), f"{package}." if package else ""

    def layer(name):
        return order.index(name.removeprefix(prefix).split(".")[0]) if name.startswith(prefix) else None

    upward = [
        (name, other)
        for name, path in PATHS.items()
        if layer(name) is not None
        for other in imports(path, with_types=package != "optimizers")  # The IR's types name each other.
        if (layer(other) or 0) > layer(name)
    ]
    assert not upward


@pytest.mark.parametrize("folder", ["exporter", "optimizers", "optimizers/onnx"])
def test_few_modules_lie_loose(folder):
    assert len(list((ROOT / folder).glob("*.py"))) <= 7


def test_no_source_file_is_a_link():
    assert not [
        path for folder in (*FOLDERS, "src", "tests") for path in (ROOT / folder).rglob("*") if path.is_symlink()
    ]
