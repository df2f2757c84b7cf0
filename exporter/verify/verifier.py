"""The parent's side of a verification: it starts the child, asks it for verdicts and outlives its crashes."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any, Self

from progopt.exporter.options.fields import Options
from progopt.exporter.verify.head_start import CHECKER, ENVIRONMENT
from progopt.exporter.verify.verdict import Verification
from progopt.optimizers import limits
from progopt.optimizers.errors import ProgoptError
from progopt.optimizers.host.child import Child, ChildDied, ChildRaised

REPAIR_STEP = "repair-weights"
_PADDLE = "Paddle"
RUNTIME_NAMES = {"onnx": "onnxruntime", "programdesc": _PADDLE, "pir": _PADDLE}  # By format.
_OPTIONAL_STEPS = ("try_edges", "try_optimized")  # If the source dies in one, a new child does without it.


class RuntimeCrash(ProgoptError):
    """The runtime died before it reached the result, so nothing is known about that."""

    exit_code = 5


class Verifier:
    """On entry a child process starts to run the source, so that this overlaps with the caller's own work."""

    def __init__(self, source: Path, format: str, options: Options) -> None:
        self._source = source
        self._options = options
        self._runtime = RUNTIME_NAMES.get(format, "")
        self._child: Child | None = None
        self._fatal_steps: set[str] = set()

    def __enter__(self) -> Self:
        if self._runtime:
            self._start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()

    def check(self, result: Path) -> Verification:
        """Compare a model with the source. Raises for a bad sample, and if the runtime crashes on the source."""
        if not self._runtime:
            return Verification("unavailable", reason="no runtime for GraphEngine dumps is available")
        has_reached_result = False
        try:
            child = self._prepared_child()
            has_reached_result = True
            verdict: Verification = child.call("check", result)
        except ChildRaised as error:
            raise RuntimeError(f"the verifier failed; --no-verify avoids it. {error}") from error
        except ChildDied as death:
            self._stop()
            return self._explain_death(death, has_reached_result)
        return dataclasses.replace(verdict, runtime=self._runtime)

    def _prepared_child(self) -> Child:
        child = self._child or self._start()
        child.call("await_source")
        for step in _OPTIONAL_STEPS:
            try:
                child.call(step, step not in self._fatal_steps)
            except ChildDied:
                if step in self._fatal_steps:
                    raise
                self._fatal_steps.add(step)
                self._stop()
                return self._prepared_child()
        return child

    def feeds(self) -> list[dict[str, Any]]:
        """The input sets that the source ran on, the plainest first. If there are none, `check` says why."""
        try:
            return list((self._child or self._start()).call("feeds")) if self._runtime else []
        except ChildDied:
            self._stop()
            return []

    def _explain_death(self, death: ChildDied, has_reached_result: bool) -> Verification:
        event = f"{death} for verification" if death.is_over_limit else str(death)
        if has_reached_result:
            return Verification("failed", self._runtime, f"{self._runtime} {event} on the result, but ran the source.")
        if death.is_over_limit or (self._runtime == _PADDLE and death.is_fault):  # Paddle refuses some programs so.
            return Verification("unavailable", self._runtime, f"{self._runtime} {event} on the source")
        raise RuntimeCrash(
            f"cannot verify {self._source.name}: {self._runtime} {event}",
            "Try real inputs with --sample FILE.npz, or export without verification: --no-verify",
        )

    def _start(self) -> Child:
        arguments = self._source, self._options, limits.VERIFY_SECONDS, limits.VERIFY_BYTES
        self._child = Child(CHECKER, *arguments, environment=ENVIRONMENT)
        return self._child

    def _stop(self) -> None:
        child, self._child = self._child, None
        if child:
            child.close()
