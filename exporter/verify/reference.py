"""The source's side of a verification: its input sets, and what it computes from them."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from pathlib import Path

from progopt.exporter import formats
from progopt.exporter.options.fields import Options
from progopt.exporter.transform import adapt
from progopt.exporter.verify.budget import Budget
from progopt.exporter.verify.compare import FP16_RTOL, RTOL_BY_BYTES, Tolerance, weakness
from progopt.exporter.verify.inputs.ports import Feed, Port, assign_roles
from progopt.exporter.verify.inputs.samples import read_sample
from progopt.exporter.verify.inputs.search import Bounds, Case, Search
from progopt.exporter.verify.inputs.sizes import size_hints
from progopt.exporter.verify.interface import Interface
from progopt.exporter.verify.jitter import Jitter
from progopt.exporter.verify.probes import Probe, find_probes, is_bounded, varying_values
from progopt.exporter.verify.runtimes import runtime_for
from progopt.exporter.verify.runtimes.base import CannotRun, OutOfMemory, Run, Session, Setup
from progopt.exporter.verify.verifier import REPAIR_STEP
from progopt.optimizers import driver, registry
from progopt.optimizers.errors import ProgoptError, UsageError
from progopt.optimizers.ir import Program
from progopt.optimizers.rewriter import Settings

_BUDGET_BYTES_PER_INPUT_ELEMENT = 32


class Reference:
    """Only one model is loaded at a time: this keeps the source's outputs, and no session."""

    def __init__(self, source: Path, options: Options, scratch: Path, seconds: float, memory: int) -> None:
        self.options = options
        self.cases: list[Case] = []
        self.branch_count = 0
        self.obstacle = ""  # Why the source cannot be run.
        self._source = source
        program, self._is_edited = self._read(options)
        self.runtime = runtime_for(program)
        self.interface = Interface.of(program, self.runtime)
        outputs = program.dialect.outputs(program)
        self.output_names = [name for name, _ in outputs]
        self.random_ops = self.runtime.random_ops(program)
        self.tolerance = _tolerance(program, options)
        self.probes = list(find_probes(program))
        varying = varying_values(program)
        self._varying = [index for index, (_, value) in enumerate(outputs) if value in varying]
        self.bounded = {index for index, (_, value) in enumerate(outputs) if is_bounded(value)}
        samples = [Path(sample) for sample in options.sample]
        file_bytes = sum(file.stat().st_size for file in [*program.files, *samples] if file.is_file())
        self.setup = Setup(Budget(file_bytes, seconds, memory), scratch, options.seed)
        try:
            self._run(program, samples)
        except CannotRun as error:
            self.obstacle = str(error)
        except MemoryError:
            self.obstacle = "it reached the memory limit for verification"

    def weak_outputs(self, cases: list[Case]) -> dict[int, str]:
        """By position, why an output that should follow the inputs proves little."""
        found = {
            index: weakness([case.run.outputs[index] for case in cases], index in self.bounded)
            for index in self._varying
        }
        return {index: reason for index, reason in found.items() if reason}

    def has_telling_probe(self, index: int, probes: list[Probe], cases: list[Case]) -> bool:
        return any(
            probe.anchor == index and not weakness([case.run.probes.get(probe) for case in cases], is_bounded=False)
            for probe in probes
        )

    def rerun(self, *, shares_seed: bool, jitter: Jitter | None = None) -> list[Run]:
        """Run the source on the same input sets again."""
        program, _ = self._read(self.options)
        if jitter:
            jitter.shake_weights(program)
        is_edited = self._is_edited or jitter is not None
        setup = replace(self.setup, probes=find_probes(program), is_edited=is_edited, shares_seed=shares_seed)
        session = self.runtime.open(program, setup)
        return [session.run(jitter.shake_feed(case.feed) if jitter else case.feed) for case in self.cases]

    def _read(self, options: Options) -> tuple[Program, bool]:
        """The source as the result should behave, and whether that differs from its files."""
        program = formats.load(self._source)
        repairs = [step for step in registry.steps(program.dialect.name) if step.name == REPAIR_STEP]
        repairs = [step for step in repairs if not {step.name, step.family} & set(options.skip)]
        adapt(program, replace(options, dim={}, input_shape={}))
        changes = sum(driver.run_once(program, step, Settings(), driver.History()) for step in repairs)
        adapt(program, replace(options, inputs=(), outputs=()))
        return program, bool(changes or options.inputs or options.outputs or options.dim or options.input_shape)

    def _run(self, program: Program, samples: list[Path]) -> None:
        if (self.options.inputs or self.options.outputs) and self.runtime.can_watch_any_value and not self.random_ops:
            # What was cut away may be what cannot run, and samples may be for the new inputs.
            with contextlib.suppress(CannotRun, ProgoptError):
                self.cases = self._run_uncut(program, samples)
        if not self.cases:
            self.cases = self._find_cases(program, samples)

    def _find_cases(self, program: Program, samples: list[Path]) -> list[Case]:
        ports = self.runtime.ports(program)
        feeds = [read_sample(sample, ports) for sample in samples]
        self.runtime.start()
        self.setup.budget.limit_memory()
        if not feeds:
            return self._search(program, ports)
        session = self._open(program)
        return [_run_sample(session, *pair) for pair in zip(samples, feeds, strict=True)]

    def _run_uncut(self, cut: Program, samples: list[Path]) -> list[Case]:
        """Take both sides of a cut from the whole source, so that the cut itself is checked, and on real tensors."""
        whole, _ = self._read(replace(self.options, inputs=(), outputs=()))
        inputs = [name for name, _ in cut.dialect.inputs(cut)]
        inner = [name for name in inputs if not (whole.main.var(name).is_input or name in self.output_names)]
        names = [*self.output_names, *inner]
        whole.main.exit.set_inputs(map(whole.main.var, names))
        for op in reversed(whole.main.ops):
            if not any(value.uses for value in op.outputs):
                whole.main.remove_op(op)
        cases = []
        for case in self._find_cases(whole, samples):
            values = case.feed | dict(zip(names, case.run.outputs, strict=True))
            outputs = [values[name] for name in self.output_names]
            cases.append(
                Case({name: values[name] for name in inputs if name in values}, replace(case.run, outputs=outputs))
            )
        return cases

    def _search(self, program: Program, ports: list[Port]) -> list[Case]:
        assign_roles(program, ports)
        hints = size_hints(program)
        session = self._open(program)
        budget = self.setup.budget
        bounds = Bounds(budget.file_bytes, budget.memory // _BUDGET_BYTES_PER_INPUT_ELEMENT, budget.seconds / 2)
        search = Search(session, ports, hints, self.options.seed, bounds)
        search.explore(self._count_weak)
        if session.is_stateful and search.has_discarded_runs:  # The result will see only the runs that were kept.
            session.restart()
            return [Case(case.feed, session.run(case.feed)) for case in search.cases]
        return search.cases

    def _count_weak(self, cases: list[Case]) -> int:
        return sum(not self.has_telling_probe(index, self.probes, cases) for index in self.weak_outputs(cases))

    def _open(self, program: Program) -> Session:
        setup = replace(self.setup, probes=find_probes(program), traces_branches=True, is_edited=self._is_edited)
        session = self.runtime.open(program, setup)
        self.branch_count = session.branch_count
        return session


def _run_sample(session: Session, sample: Path, feed: Feed) -> Case:
    try:
        return Case(feed, session.run(feed))
    except OutOfMemory:
        raise
    except CannotRun as error:
        raise UsageError(
            f"the source model rejects the sample {sample}", f"{error}.", "Check its values and sizes."
        ) from error


def _tolerance(program: Program, options: Options) -> Tolerance:
    """By default that of the coarsest float type in the model, since that bounds what its outputs can agree to."""
    tensors = (value.data for block in program.blocks for value in block.vars.values() if value.data)
    widths = {tensor.dtype.itemsize for tensor in tensors if tensor.dtype.kind == "f"}
    rtol = FP16_RTOL if options.fp16 else RTOL_BY_BYTES.get(min(widths, default=8), RTOL_BY_BYTES[2])
    return Tolerance(options.atol or 0, rtol if options.rtol is None else options.rtol, options.rtol is None)
