"""Only one module knows the operating system."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HOST = ROOT / "optimizers" / "host"
MODULES = {"fcntl", "resource", "signal", "select", "pty", "termios", "pwd", "grp", "msvcrt", "_winapi", "psutil"}
PROCESS_MODULES = {"subprocess", "multiprocessing"}
# What means the same on Linux, macOS and Windows.
PORTABLE_OS = """path PathLike environ fspath fsencode fsdecode sep pathsep linesep devnull urandom getpid _exit
    access R_OK W_OK stat fstat stat_result close fdopen link walk scandir listdir strerror"""


def platform_uses(source):
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found |= {alias.name.split(".")[0] for alias in node.names} & (MODULES | PROCESS_MODULES)
        elif isinstance(node, ast.ImportFrom):
            found |= {node.module.split(".")[0]} & (MODULES | PROCESS_MODULES | {"os"})
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            name = f"{node.value.id}.{node.attr}"
            if name == "sys.platform" or (node.value.id == "os" and node.attr not in PORTABLE_OS.split()):
                found.add(name)
        elif isinstance(node, ast.Constant) and re.match("/(proc|sys|dev)/", str(node.value)):
            found.add(node.value)
    return found


def test_nothing_else_names_a_call_of_one_system():
    paths = [path for folder in ("cli", "exporter", "optimizers") for path in (ROOT / folder).rglob("*.py")]
    uses = {path: platform_uses(path.read_bytes()) for path in paths if path != HOST / "system.py"}
    assert uses.pop(HOST / "child.py") == uses.pop(HOST / "programs.py") == {"subprocess"}
    assert not {path: found for path, found in uses.items() if found}


@pytest.mark.parametrize("source", ["import fcntl", "from signal import SIGIO", "os.preadv()", "f('/proc/self')"])
def test_such_a_call_is_noticed(source):
    assert platform_uses(source)
