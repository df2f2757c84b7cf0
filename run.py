#!/usr/bin/env python3
"""Set up .venv in this checkout, then export a sample, run the tests or check the code.

python3 run.py sample [EXPORT OPTIONS]
python3 run.py test [PYTEST OPTIONS]
python3 run.py lint
python3 run.py runtimes    (adds those of the targets, whose tests are skipped without them)
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"

# What each command installs, and what it then runs.
COMMANDS = {
    "sample": (".", ["progopt", "export", "samples/classifier.onnx", "-o", "dist/"]),
    "test": (".[dev,paddle]", ["pytest", "--numprocesses=auto", "--maxprocesses=8"]),
    "lint": (".[dev]", ["python", "tools/lint.py"]),
    "runtimes": (".", ["python", "tools/install_runtimes.py"]),
}


def set_up(requirement):
    """Install into .venv, unless that was done for this very pyproject.toml."""
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + os.fsencode(ROOT) + requirement.encode())
    stamp = VENV / f"installed-{digest.hexdigest()[:16]}"
    if stamp.exists() and PYTHON.exists():
        return
    print(f"Installing {requirement} into {VENV} ...", file=sys.stderr)
    is_usable = PYTHON.exists() and (VENV / "bin" / "pip").exists()
    if not is_usable and subprocess.call([sys.executable, "-m", "venv", "--clear", VENV]):
        sys.exit("error: cannot make .venv. On Debian and Ubuntu, install python3-venv first.")
    if subprocess.call([PYTHON, "-m", "pip", "install", "-q", "--disable-pip-version-check", "-e", requirement]):
        sys.exit(f"error: cannot install {requirement}. The reason is in pip's message above.")
    stamp.touch()


def main():
    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS:
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("error: progopt needs Python 3.11 or later.")
    requirement, (program, *arguments) = COMMANDS[sys.argv[1]]
    os.chdir(ROOT)
    set_up(requirement)
    os.environ["PATH"] = f"{VENV / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    os.execvp(program, [program, *arguments, *sys.argv[2:]])


if __name__ == "__main__":
    main()
