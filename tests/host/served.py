"""What the tests of child processes run there."""

import ctypes
import os
import time

from progopt.optimizers.errors import UsageError
from progopt.optimizers.host import child, system


class Served:
    def __init__(self, factor=1):
        if factor is None:
            raise UsageError("no factor", "Give one.")
        self.factor = factor

    def scale(self, array, *, offset=0):
        os.write(1, b"a runtime prints")
        return array * self.factor + offset

    def abort(self):
        os.abort()

    def sleep(self, seconds):
        time.sleep(seconds)

    def hold_the_lock(self, limit):
        """As native code does that never lets Python run."""
        with child.time_limit(limit):
            ctypes.PyDLL("kernel32").Sleep(60_000) if os.name == "nt" else ctypes.PyDLL(None).sleep(60)

    def grow(self, allowed, wanted):
        system.limit_memory(system.memory_in_use() + allowed)
        block = b"x" * wanted
        time.sleep(0.3)
        return len(block)

    def fill_scratch(self):
        child.scratch_folder().mkdir()
        (child.scratch_folder() / "copy").touch()
        return child.scratch_folder()
