"""What the verifier asks of a runtime."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import field
from pathlib import Path
from typing import Any

from progopt.exporter.verify.budget import Budget
from progopt.exporter.verify.inputs.ports import Feed, Port
from progopt.exporter.verify.probes import Probe
from progopt.optimizers.host.records import FrozenRecord, Record
from progopt.optimizers.ir import Array, Program, Value

_LONGEST_MESSAGE = 300


class CannotRun(Exception):
    """The runtime refuses a model or an input set. The message says why."""


class TooNew(CannotRun):
    """The model's version is past the runtime's, which says nothing about the model."""


class OutOfMemory(CannotRun):
    """The run would pass the memory limit."""


class Run(Record):
    outputs: list[Any]  # Arrays; in ONNX also lists, dicts and None.
    probes: dict[Probe, Array] = field(default_factory=dict)
    branches: set[str] = field(default_factory=set)


class Setup(FrozenRecord):
    budget: Budget
    scratch: Path  # A folder that does not exist yet.
    seed: int
    probes: Mapping[Probe, Value] = field(default_factory=dict)
    traces_branches: bool = False
    is_edited: bool = False  # The program differs from its files.
    shares_seed: bool = False  # One seed for all random ops, for models whose ops cannot be paired.
    is_optimized: bool = False  # With the runtime's own graph passes, where it has an `optimized_title`.
    custom_ops: Sequence[Path] = ()  # Libraries that the user named.


class Session(ABC):
    """A loaded model. Two sessions that are given the same feeds in the same order draw the same random numbers."""

    is_stateful = False
    takes_empty_inputs = False  # Whether what it computes from them can be relied on.
    branch_count = 0
    outer_branches: frozenset[str] = frozenset()  # Those of the main block, which other inputs may reach.

    @abstractmethod
    def run(self, feed: Feed) -> Run: ...

    @abstractmethod
    def restart(self) -> None:
        """Forget the runs so far."""


class Runtime(ABC):
    names_outputs = True  # Whether the names of outputs are part of the interface.
    optimized_title = ""  # What people call it with its own optimizations on, if every result is checked there too.
    can_watch_any_value = True  # Whether listing a value among the main block's outputs is enough to get it.

    def start(self) -> None:
        """Load the runtime itself, if that is costly or may fail."""
        return

    def ports(self, program: Program) -> list[Port]:
        return [Port(name, value, value.dtype, value.shape) for name, value in program.dialect.inputs(program)]

    def random_ops(self, program: Program) -> list[str]:
        """The names from which random ops take their seeds."""
        return []

    @abstractmethod
    def open(self, program: Program, setup: Setup) -> Session:
        """Load a program, which may be changed in the process."""

    def refusal_of_file(self, path: Path, setup: Setup) -> str:
        """Why the file itself does not load, where `open` gives the runtime the model in another form."""
        return ""

    @abstractmethod
    def explain(self, message: str) -> CannotRun:
        """The gist of one of the runtime's error messages."""

    @contextmanager
    def guarded(self, budget: Budget) -> Iterator[None]:
        """Bound a call into the runtime, whose errors have no common base class."""
        try:
            with budget.timed():
                yield
        except Exception as error:
            text = " ".join(str(error).split())
            if isinstance(error, MemoryError) or any(sign in text for sign in ("bad_alloc", "ResourceExhausted")):
                raise OutOfMemory("it reached the memory limit for verification") from error
            gist = self.explain(text)
            raise type(gist)(str(gist)[:_LONGEST_MESSAGE].rstrip(". ")) from error
