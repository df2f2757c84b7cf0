"""Child processes, on every platform."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from progopt.optimizers.errors import UsageError
from progopt.optimizers.host.child import Child, ChildDied, ChildRaised, started_early

SERVED = "served:Served"
PARENT = f"""
from progopt.optimizers.host.child import Child
child = Child("{SERVED}")
print(child.call("fill_scratch"), flush=True)
child.call("sleep", 60)
"""


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)


def test_arrays_travel_both_ways_and_an_exception_ends_nothing():
    array = np.arange(1 << 20, dtype=np.float32)
    with Child(SERVED, 2) as child:
        with pytest.raises(ChildRaised, match="TypeError"):
            child.call("scale", None)
        np.testing.assert_array_equal(child.call("scale", array, offset=1), 2 * array + 1, strict=True)
    assert child.process.poll() is not None


def test_an_error_of_the_constructor_keeps_its_kind():
    with Child(SERVED, None) as child, pytest.raises(UsageError) as caught:
        child.call("scale", 1)
    assert caught.value.hints == ["Give one."]


def test_a_crash_is_a_fault():
    with Child(SERVED) as child, pytest.raises(ChildDied, match="crashed") as caught:
        child.call("abort")
    assert (caught.value.is_fault, caught.value.is_over_limit) == (True, False)


@pytest.mark.parametrize(
    ("call", "seconds"), [(("hold_the_lock", 0.1), 50), (("sleep", 60), 0.1)], ids=["own", "parent's"]
)
def test_time_limits(call, seconds):
    with Child(SERVED) as child, pytest.raises(ChildDied, match="time limit") as caught:
        child.call(*call, seconds=seconds)
    assert (caught.value.is_fault, caught.value.is_over_limit) == (False, True)


def test_memory_limit():
    with Child(SERVED) as child:
        assert child.call("grow", 64 << 20, 8 << 20) == 8 << 20
        with pytest.raises((MemoryError, ChildDied), match=r"^$|memory limit"):
            child.call("grow", 64 << 20, 256 << 20)


def test_scratch_goes_on_close():
    with Child(SERVED) as child:
        scratch = child.call("fill_scratch")
        assert scratch.is_dir()
    assert not scratch.exists()


def test_the_child_ends_and_clears_up_when_its_parent_is_killed():
    code = f"import sys; sys.path[:] = {sys.path!r}{PARENT}"
    with subprocess.Popen([sys.executable, "-X", "utf8", "-c", code], stdout=subprocess.PIPE) as parent:
        scratch = Path(parent.stdout.readline().decode().strip())
        assert (scratch / "copy").exists()
        parent.kill()
    deadline = time.monotonic() + 20
    while scratch.exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_no_temporary_folder_is_needed(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr(tempfile, "_candidate_tempdir_list", list)
    with Child(SERVED, 3) as child:
        assert child.call("scale", 2) == 6


def test_a_child_that_started_early_serves_and_an_unused_one_ends():
    children = psutil.Process().children
    before = set(children())
    with started_early(SERVED):
        early = set(children()) - before
        with Child(SERVED) as child:
            assert not early or child.process.pid in {each.pid for each in early}
    with started_early(SERVED):
        pass
    assert set(children()) == before
