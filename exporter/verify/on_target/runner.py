"""The parent's side: a runtime in a child process, whose crash is one more way to refuse a model."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from progopt.exporter.verify.on_target.catalog import TargetRuntime
from progopt.exporter.verify.on_target.worker import Refusal, Unavailable, Worker
from progopt.optimizers import limits
from progopt.optimizers.host.child import Child, ChildDied
from progopt.optimizers.ir import Program

_SLOWDOWN = 3  # Against onnxruntime: these runtimes compile a model first.
_MEGABYTE = 1 << 20


class Model(NamedTuple):
    files: list[Path]
    inputs: list[str]
    outputs: list[str]

    @classmethod
    def of(cls, program: Program) -> Model:
        """Of a program that was read from its files, which has checked that they stay in its folder."""
        ports = (program.dialect.inputs(program), program.dialect.outputs(program))
        inputs, outputs = ([name for name, _ in side] for side in ports)
        return cls([file.absolute() for file in program.files], inputs, outputs)


class Runner:
    """Its methods raise `Refusal` or `Unavailable`."""

    def __init__(self, runtime: TargetRuntime) -> None:
        self.runtime = runtime
        self._seconds: float = _SLOWDOWN * limits.VERIFY_SECONDS
        self._inputs: list[str] = []
        self._child: Child | None = None
        self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._child:
            self._child.close()

    def version(self) -> str:
        try:
            return str(self._call("version"))
        except Refusal as error:
            raise Unavailable(f"{self.runtime.title} cannot be loaded: {error.message}") from error

    def load(self, model: Model, example: Mapping[str, Any], **settings: Any) -> None:
        file_bytes = sum(file.stat().st_size for file in model.files)
        self._seconds = _SLOWDOWN * (limits.VERIFY_SECONDS + file_bytes / _MEGABYTE)
        self._inputs = model.inputs
        job = {"files": model.files, "example": self._in_order(example), "outputs": model.outputs}
        self._call("load", job | settings | {"seconds": 0.9 * self._seconds})

    def unload(self) -> None:
        with suppress(Refusal, Unavailable):
            if self._child:
                self._call("unload")

    def run(self, feed: Mapping[str, Any]) -> list[Any]:
        return list(self._call("run", self._in_order(feed)))

    def time(self, seconds: float) -> list[float]:
        return list(self._call("time", seconds))

    def memory(self) -> int:
        return int(self._call("memory"))

    def _in_order(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        return {name: feed[name] for name in self._inputs if name in feed}

    def _start(self) -> Child:
        factory = f"{Worker.__module__}:{Worker.__name__}"
        self._child = Child(factory, self.runtime, environment={"RUST_BACKTRACE": "0"})
        return self._child

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            return (self._child or self._start()).call(method, *arguments, seconds=self._seconds)
        except ChildDied as death:
            self._child = None
            raise Refusal(f"it {death}") from death
