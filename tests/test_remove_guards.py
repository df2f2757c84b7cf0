import multiprocessing
import subprocess
import sys
from pathlib import Path

import pytest

TOOL = Path(__file__).parents[1] / "tools" / "remove_guards.py"
RULE = """
import os

def halved(number):
    if number is None or number % 2:
        return None
    if number == 8:
        return None
    if number > 50 and number > 100:
        return None
    if number == 10:
        return None
    return os._exit(1) if number == 10 else number // 2
"""
TEST = """
import pytest
from package.rule import halved

@pytest.mark.parametrize(("number", "half"), [(4, 2), (None, None), (3, None), (10, None), (102, None), (60, 30)])
def test_halved(number, half):
    assert halved(number) == half
"""


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="the tool needs fork")
def test_it_lists_the_guards_that_no_test_misses(tmp_path):
    (tmp_path / "package").mkdir()
    for name, text in {"package/__init__.py": "", "package/rule.py": RULE, "test_rule.py": TEST}.items():
        (tmp_path / name).write_text(text, "utf-8")
    command = [sys.executable, TOOL, "--source", "package", "--memory", "tried.json", "test_rule.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    listed = [line.partition("halved: ")[2] for line in done.stdout.splitlines() if "halved: " in line]
    assert listed == ["never True: number == 8", "unnoticed: number > 50"]
    assert "2 of 7 guards" in done.stdout
    assert done.returncode == 1
