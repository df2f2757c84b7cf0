"""The figures in docs/benchmarks.md and the README, between two markers. The text around them is written by hand."""

import os
import platform
import re
from pathlib import Path

from benchmarks import chart, tables
from benchmarks.environments import COMMON, OPENCV_4, PEERS, RUNTIMES
from benchmarks.results import Row, Rows

START, END = "<!-- Written by `python3 -m benchmarks`, from here -->", "<!-- to here. -->"


def machine() -> Row:
    processor = Path("/proc/cpuinfo").read_text()
    named = re.search(r"^model name\s*: (.+)", processor, re.MULTILINE)
    vnni = "VNNI" if "_vnni" in processor else "no VNNI"  # The peers' int8 errors depend on it.
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return {
        "hardware": f"{len(os.sched_getaffinity(0))} cores ({named[1] if named else platform.machine()}, {vnni}) "
        f"with {memory / 1e9:.0f} GB of memory",
        "software": ", ".join([f"Python {platform.python_version()}", *COMMON, *PEERS, *RUNTIMES, OPENCV_4]).replace(
            "==", " "
        ),
    }


def write(root: Path, rows: Rows) -> None:
    (root / "docs/benchmarks.svg").write_text(chart.render(rows), encoding="utf-8")
    _fill(
        root / "docs/benchmarks.md",
        "![Time, peak memory and ops left for each tool](benchmarks.svg)",
        "Measured under Linux on {hardware}.\nVersions: {software}.".format_map(rows["machine/this"]),
        tables.render(rows),
    )
    _fill(root / "README.md", tables.headlines(rows))


def _fill(page: Path, *paragraphs: str) -> None:
    before, rest = page.read_text(encoding="utf-8").split(START)
    page.write_text("\n\n".join([before + START, *paragraphs, END + rest.split(END)[1]]), encoding="utf-8")
