"""The child's side: one runtime, and one model in it at a time."""

from __future__ import annotations

import importlib
import itertools
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from progopt.exporter.verify.on_target.catalog import TargetRuntime
from progopt.exporter.verify.runtimes.deployed import Inference, Job
from progopt.optimizers.errors import ProgoptError
from progopt.optimizers.host import child, system

_LONGEST_MESSAGE = 400
_NOISE = re.compile(  # Places in the runtimes' own sources, and their boilerplate.
    r"OpenCV\([\w.-]+\) |\S+\.(?:[ch]pp|cc|h):\d+:?(?: error:)?|Exception from|\[ONNXRuntimeError\] : \d+ : \w+ : |> "
)


class Unavailable(ProgoptError):
    """The runtime cannot be had, which says nothing about the model."""

    exit_code = 5


class Refusal(ProgoptError):
    """The runtime does not load the model, or does not run it."""

    exit_code = 5


class Worker:
    _infer: Inference

    def __init__(self, runtime: TargetRuntime) -> None:
        self._module = importlib.import_module(f"progopt.exporter.verify.runtimes.{runtime.module}")
        try:
            self._version: str = self._module.start()
        except Exception as error:
            is_absent = isinstance(error, ModuleNotFoundError)
            state = "is not installed" if is_absent else f"cannot be loaded ({_gist(error)})"
            raise Unavailable(f"{runtime.title} {state}; {runtime.how_to_install}") from error
        if not self._version.startswith(runtime.release):
            raise Unavailable(
                f"{runtime.title} is not installed, but release {self._version} is; {runtime.how_to_install}"
            )
        system.limit_memory(system.memory_in_use() + system.available_memory())
        self._idle_memory = system.peak_memory()

    def version(self) -> str:
        return self._version

    def unload(self) -> None:
        vars(self).pop("_infer", None)
        shutil.rmtree(child.scratch_folder(), ignore_errors=True)

    def load(self, job: Mapping[str, Any]) -> None:
        self.unload()
        self._example = job["example"]
        try:
            child.scratch_folder().mkdir(mode=0o700, exist_ok=True)
            scratch = Path(tempfile.mkdtemp(dir=child.scratch_folder()))
        except OSError as error:
            raise Unavailable(f"cannot make a temporary folder: {error.strerror}; set TMPDIR") from error
        with _refusals():
            self._infer = self._module.load(Job(scratch=scratch, **job))

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        with _refusals():
            return self._infer(feed)

    def time(self, seconds: float) -> list[float]:
        """How long each run on the example takes, for as many as fill the seconds."""
        marks = [time.perf_counter()]
        with _refusals():
            while marks[-1] - marks[0] <= seconds:
                self._infer(self._example)
                marks.append(time.perf_counter())
        return [end - begin for begin, end in itertools.pairwise(marks)]

    def memory(self) -> int:
        """The most bytes that the models so far have added to the runtime's own."""
        return system.peak_memory() - self._idle_memory


@contextmanager
def _refusals() -> Iterator[None]:
    """The runtimes' errors have no common base class."""
    try:
        yield
    except Exception as error:
        raise Refusal(_gist(error)) from error


def _gist(error: Exception) -> str:
    text = " ".join(_NOISE.sub("", str(error)).split()).rstrip(". ") or type(error).__name__
    half = _LONGEST_MESSAGE // 2
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[:half]} ... {text[-half:]}"
