"""ruff on all code, and strict mypy on the source."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def check_types() -> int:
    """mypy names a module by its path, so it gets a copy that is laid out as the wheel is."""
    with tempfile.TemporaryDirectory() as scratch:
        package = Path(scratch, "progopt")
        shutil.copytree(ROOT / "src" / "progopt", package)
        for name in ("cli", "exporter", "optimizers"):
            shutil.copytree(ROOT / name, package / name)
        settings = [f"--config-file={ROOT / 'pyproject.toml'}", f"--cache-dir={ROOT / '.mypy_cache'}"]
        others = [ROOT / "action", ROOT / "benchmarks", ROOT / "tools"]
        return subprocess.call([sys.executable, "-m", "mypy", *settings, "progopt", *others], cwd=scratch)


def main() -> int:
    ruff = [sys.executable, "-m", "ruff"]
    codes = [subprocess.call([*ruff, *words], cwd=ROOT) for words in (["check"], ["format", "--check"])]
    return max(*codes, check_types())


if __name__ == "__main__":
    sys.exit(main())
