"""Run a program that is not progopt."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from pathlib import Path

from progopt.optimizers.host import system


def failure_of(command: Sequence[str], folder: Path, seconds: float) -> str:
    """Run it in the folder. Returns how it failed and its last words, to follow its name; empty if it did not."""
    try:
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds, check=False
        )
    except subprocess.TimeoutExpired:
        return "reached the time limit"
    last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return f"failed ({system.describe_exit(done.returncode)}): {last_line}" if done.returncode else ""
