#!/usr/bin/env python3
"""Set up .venv in this checkout, then export a sample, run the tests or check the code.

python3 run.py sample [EXPORT OPTIONS]
python3 run.py test [PYTEST OPTIONS]
python3 run.py lint
python3 run.py runtimes    (adds those of the targets, whose tests are skipped without them)
"""

import contextlib
import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
SCRIPTS = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = SCRIPTS / ("python.exe" if os.name == "nt" else "python")
PIP = [PYTHON, "-m", "pip", "--disable-pip-version-check"]

# What each command installs, and what Python then runs.
COMMANDS = {
    "sample": (".", ["-m", "progopt", "export", "samples/classifier.onnx", "-o", "dist/"]),
    "test": (".[dev]", ["-m", "pytest", "--numprocesses=auto", "--maxprocesses=8"]),
    "lint": (".[dev]", ["tools/lint.py"]),
    "runtimes": (".", ["tools/install_runtimes.py"]),
}
NO_PADDLE = "Left out: the tests that run Paddle, which has no wheel for this Python and machine."


def make_environment():
    is_usable = PYTHON.exists() and any(SCRIPTS.glob("pip*"))
    if not is_usable and subprocess.call([sys.executable, "-m", "venv", "--clear", VENV]):
        sys.exit("error: cannot make .venv. On Debian and Ubuntu, install python3-venv first.")


def install(requirement, optional=None):
    """Unless that was done for this very pyproject.toml. False if the package `optional` has no wheel."""
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + os.fsencode(ROOT) + requirement.encode())
    stamp = VENV / f"installed-{digest.hexdigest()[:16]}"
    if stamp.exists():
        return True
    print(f"Installing {requirement} into {VENV} ...", file=sys.stderr)
    done = subprocess.run([*PIP, "install", "-q", "-e", requirement], stderr=subprocess.PIPE, check=False)
    if optional and f"No matching distribution found for {optional}".encode() in done.stderr:
        return False
    sys.stderr.buffer.write(done.stderr)
    if done.returncode:
        sys.exit(f"error: cannot install {requirement}. The reason is in pip's message above.")
    stamp.touch()
    return True


def main():
    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS:
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("error: progopt needs Python 3.11 or later.")
    requirement, arguments = COMMANDS[sys.argv[1]]
    os.chdir(ROOT)
    make_environment()
    install(requirement)
    lacks_paddle = sys.argv[1] == "test" and not install(".[paddle]", optional="paddlepaddle")
    os.environ["PATH"] = f"{SCRIPTS}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    with subprocess.Popen([PYTHON, "-P", *arguments, *sys.argv[2:]]) as process:
        while process.poll() is None:
            with contextlib.suppress(KeyboardInterrupt):  # It gets Ctrl-C too, and has the last word.
                process.wait()
    if lacks_paddle:
        print(NO_PADDLE, file=sys.stderr)
    sys.exit(process.returncode)


if __name__ == "__main__":
    main()
