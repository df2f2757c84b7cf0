"""The worklist that runs rules and passes until nothing changes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter

from progopt.optimizers import limits
from progopt.optimizers.errors import ModelError
from progopt.optimizers.ir import Op, Program, Value
from progopt.optimizers.registry import EVERY_DIALECT, Phase, Step
from progopt.optimizers.rewriter import Rewriter, Settings

_EDITS_PER_OP = 50


@dataclass
class Tally:
    hits: int = 0
    seconds: float = 0.0


@dataclass
class History:
    """What ran. A run with the same steps and `stop_after=n` makes exactly the first n of `edits`."""

    stop_after: int | None = None
    edits: list[str] = field(default_factory=list)
    tallies: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))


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
        self.rw = Rewriter(program, settings)
        self.steps = steps
        self.history = history
        self.changes = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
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
        rules: list[Step] = []
        for phase in sorted({step.phase for step in self.steps}):
            new = [step for step in self.steps if step.phase is phase]
            rules = [step for step in self.steps if step.roots and step.phase <= phase]
            self._run_passes([step for step in new if not step.roots])
            self._run_rules(rules, {root for step in new for root in step.roots})
            if phase is Phase.CLEAN and self.changes > start:
                break  # Later phases look for whole patterns, so they wait for a clean graph and fresh facts.
        if self.changes > start and rules:  # Sharing what the rules have just made spares a whole round.
            shared = [step for step in self.steps if step.dialect == EVERY_DIALECT and step.phase is Phase.CLEAN]
            self._run_passes([step for step in shared if not step.roots])
            self._run_rules(rules, set())
        return self.changes > start

    def give_up(self) -> None:
        self.rw.program.warnings.append("the rules did not settle, so some ops may be left; the result is still valid")
        raise _Stop

    def _analyze(self) -> None:
        program = self.rw.program
        began = perf_counter()
        program.dialect.analyze(program)
        self.rw.exact_ops = _upstream_of_magnifiers(program) | program.dialect.rounding_sensitive(program)
        self.history.tallies["(analysis)"].seconds += perf_counter() - began

    def _run_passes(self, passes: list[Step]) -> None:
        for step in passes:
            self._check_fuel()
            began = perf_counter()
            changed = step.function(self.rw)
            self.rw.settle()
            self.history.tallies[step.name].seconds += perf_counter() - began
            if changed:
                self._count(step, changed)

    def _run_rules(self, rules: list[Step], seeds: set[str]) -> None:
        """Try the rules on the ops of the kinds in `seeds`, and on all that an edit has touched."""
        rw = self.rw
        ops = list(rw.program.walk()) if seeds else []
        touched = list(rw.queue)
        rw.queue.clear()
        rw.queued.clear()
        for op in [*(op for op in ops if op.kind in seeds or "*" in seeds), *touched]:
            rw.revisit(op)
        by_kind: dict[str, list[tuple[Step, Tally]]] = {"": []}
        most_changes = self.changes + _EDITS_PER_OP * (len(ops) + len(touched) + 20)
        while rw.queue:
            if self.changes > most_changes:
                self.give_up()
            op = rw.queue.popleft()
            rw.queued.discard(op)
            if not op.is_alive:
                continue
            if op.kind not in by_kind:
                matching = (rule for rule in rules if op.kind in rule.roots or "*" in rule.roots)
                by_kind[op.kind] = [(rule, self.history.tallies[rule.name]) for rule in matching]
            self._try(op, by_kind[op.kind])

    def _try(self, op: Op, rules: list[tuple[Step, Tally]]) -> None:
        rw = self.rw
        self._check_fuel()
        must_be_exact = op in rw.exact_ops
        began = perf_counter()
        for rule, tally in rules:
            if must_be_exact and not rule.is_exact:
                continue
            rw.anchor = op
            result = rule.function(op, rw)
            # A rule that edits the op in place returns the op's own result.
            fired = result is not None and (
                result is op.outputs[0] or rw.replace_op(op, [result] if isinstance(result, Value) else result)
            )
            rw.settle()
            now = perf_counter()
            tally.seconds += now - began
            began = now
            if fired:
                self._count(rule, 1)
                rw.revisit(op)
                return

    def _count(self, step: Step, changed: int) -> None:
        self.changes += changed
        self.history.tallies[step.name].hits += changed
        self.history.edits.append(step.name)

    def _check_fuel(self) -> None:
        if self.history.stop_after is not None and len(self.history.edits) >= self.history.stop_after:
            raise _Stop


def _upstream_of_magnifiers(program: Program) -> set[Op]:
    ops = list(program.walk())
    pending = [op for op in ops if program.dialect.magnifies_rounding(op)]
    if pending:  # A function's body may lie upstream, or hold the magnifier.
        functions = {root.name for root in program.roots[1:]}
        pending += [op for op in ops if op.type in functions]
        pending += [op for root in program.roots[1:] for op in root.ops]
    found: set[Op] = set()
    while pending:
        op = pending.pop()
        if op not in found:
            found.add(op)
            pending += [writer for value in op.inputs for writer in value.writers]
            pending += [inner for block in op.blocks for inner in block.ops]
            pending += [op.block.parent] if op.block.parent else []
    return found
