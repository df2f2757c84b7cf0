"""The worklist that runs rules and passes until nothing changes."""

from __future__ import annotations

import enum
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter
from typing import TypeAlias

import numpy as np

from progopt.optimizers import limits
from progopt.optimizers.errors import ModelError
from progopt.optimizers.ir import ABSENT, Op, Program, Value
from progopt.optimizers.ir.history import History, Tally
from progopt.optimizers.pattern import maker_kind
from progopt.optimizers.registry import EVERY_DIALECT, Phase, Step
from progopt.optimizers.rewriter import Declined, Rewriter, Settings

_EDITS_PER_OP = 50


_Candidates: TypeAlias = list[tuple[Step, bool, Tally]]  # Each with whether it needs leave to round.


class _Stop(Exception):
    """The run has made as many edits as it may."""


def require_ops(program: Program) -> None:
    if program.main.exit.next is program.main.exit:
        raise ModelError(
            "program must not be empty. At least one operator is required.",
            "Check that the export traced the model's forward pass.",
        )


def normalize(program: Program, steps: Sequence[Step], settings: Settings, history: History) -> None:
    require_ops(program)
    program.dialect.check(program)
    run(program, [step for step in steps if step.phase is Phase.NORMALIZE], settings, history)


def run(program: Program, steps: Sequence[Step], settings: Settings, history: History) -> int:
    """Run `steps` to a fixed point, and return how much they changed."""
    driver = _Driver(program, steps, settings, history)
    with driver.running():
        for _ in range(limits.ROUNDS):
            if not driver.round():
                break
        else:
            driver.give_up()
    return driver.changes


def run_once(program: Program, step: Step, settings: Settings, history: History) -> int:
    """Run one pass a single time."""
    driver = _Driver(program, [step], settings, history)
    with driver.running():
        driver.round()
    return driver.changes


class _Driver:
    def __init__(self, program: Program, steps: Sequence[Step], settings: Settings, history: History) -> None:
        self.rw = Rewriter(program, settings, history)
        self.steps = [step for step in steps if all(map(self._is_available, step.makes))]
        self.history = history
        self.changes = 0
        self._candidates: dict[Hashable, _Candidates] = {}
        self._by_root: dict[str, list[Step]] = {}

    def _is_available(self, made: str) -> bool:
        """Whether the target allows an op type or a form, and the opset has that op."""
        return self.rw.target.allows(made) and (isinstance(made, enum.Enum) or self.rw.dialect.has_op(made))

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):  # A weight may hold anything, and rules test their results themselves.
                yield
        except _Stop:
            pass
        finally:
            self.rw.dialect.close()
        if self.changes:
            self.rw.dialect.finish(self.rw.program)

    def round(self) -> bool:
        start = self.changes
        if any(step.phase is not Phase.NORMALIZE for step in self.steps):
            self._analyze()
        phase = Phase.NORMALIZE
        for phase in sorted({step.phase for step in self.steps}):
            new = [step for step in self.steps if step.phase is phase]
            self._run_passes([step for step in new if not step.roots])
            self._run_rules(phase, {root for step in new for root in step.roots})
            if phase is Phase.CLEAN and self.changes > start:
                break  # Later phases look for whole patterns, so they wait for a clean graph and fresh facts.
        if self.changes > start and any(
            step.roots and step.phase <= phase for step in self.steps
        ):  # Sharing what the rules have just made spares a whole round.
            shared = [step for step in self.steps if step.dialect == EVERY_DIALECT and step.phase is Phase.CLEAN]
            self._run_passes([step for step in shared if not step.roots])
            self._run_rules(phase, set())
        return self.changes > start

    def give_up(self) -> None:
        self.rw.warn("the rules did not settle, so some ops may be left; the result is still valid")
        raise _Stop

    def _analyze(self) -> None:
        program = self.rw.program
        began = perf_counter()
        (program.dialect.reanalyze if self.changes else program.dialect.analyze)(program)
        self.rw.sensitivity = program.dialect.sensitivity(program)
        if not self.changes:
            program.dialect.anticipate(self.rw)
        self.history.tallies["(analysis)"].seconds += perf_counter() - began

    def _run_passes(self, passes: list[Step]) -> None:
        rw = self.rw
        for step in passes:
            self._check_fuel()
            began = perf_counter()
            rw.begin(step.name, rounds=step.needs_leave_to_round)
            try:
                changed = step.function(rw)
            except Declined:
                changed = rw.edit_count
            if changed and not rw.edit_count:  # A user's own pass edits the program directly.
                rw.log_edit()
            rw.end()
            tally = self.history.tallies[step.name]
            tally.seconds += perf_counter() - began
            tally.hits += changed
            self.changes += changed

    def _run_rules(self, phase: Phase, seeds: set[str]) -> None:
        """Try the phase's rules on the ops of the kinds in `seeds`, and earlier ones too where an edit has touched."""
        rw = self.rw
        ops = [op for op in rw.program.walk() if op.kind in seeds or "*" in seeds] if seeds else []
        most_changes = self.changes + _EDITS_PER_OP * (len(rw.program.names) + 20)
        touched, rw.queue = rw.queue, deque()
        for op in ops:
            if op not in rw.queued:
                self._try(op, phase, phase)
            elif op.is_alive:
                self._try(op, Phase.NORMALIZE, phase)
        rw.queue.extendleft(reversed(touched))
        while rw.queue:
            if self.changes > most_changes:
                self.give_up()
            op = rw.queue.popleft()
            if op in rw.queued:
                self._try(op, Phase.NORMALIZE, phase)

    def _rules_for(self, op: Op, earliest: Phase, latest: Phase) -> _Candidates:
        kind = op.kind
        operands = frozenset([maker_kind(value) for value in op.inputs if value is not ABSENT])
        key = kind, earliest, latest, operands
        if (found := self._candidates.get(key)) is None:
            if kind not in self._by_root:
                self._by_root[kind] = [step for step in self.steps if kind in step.roots or "*" in step.roots]
            due = (rule for rule in self._by_root[kind] if earliest <= rule.phase <= latest)
            admitted = (rule for rule in due if rule.admits is None or rule.admits(kind, operands))
            found = [(rule, rule.needs_leave_to_round, self.history.tallies[rule.name]) for rule in admitted]
            self._candidates[key] = found
        return found

    def _try(self, op: Op, earliest: Phase, latest: Phase) -> None:
        rw = self.rw
        rw.queued.discard(op)
        if not (op.is_alive and op.kind):
            return
        self._check_fuel()
        began = perf_counter()
        for rule, rounds, tally in self._rules_for(op, earliest, latest):
            if rounds and not rw.may_round(op):
                continue
            rw.begin(rule.name, rounds=rounds, root=op)
            try:
                if (result := rule.function(op, rw)) is not None:
                    is_replaced = rw.replace_op(op, [result] if isinstance(result, Value) else result)
                    if rw.edit_count and not is_replaced and op.is_alive and op.output.uses:
                        raise RuntimeError("the rule made half of its edits, and the other half was refused")
            except Declined:
                pass
            rw.end()
            now = perf_counter()
            tally.seconds += now - began
            began = now
            if rw.edit_count:
                tally.hits += 1
                self.changes += 1
                rw.revisit(op)
                return

    def _check_fuel(self) -> None:
        if self.history.has_stopped:
            raise _Stop
