"""The source's side of a verification: its input sets, and what it computes from them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from progopt.exporter import formats
from progopt.exporter.lossy.figures import scored_outputs
from progopt.exporter.options.fields import Options
from progopt.exporter.transform import adapt
from progopt.exporter.verify.budget import Budget
from progopt.exporter.verify.compare import FP16_RTOL, RTOL_BY_BYTES, Tolerance, rtol_of, weakness
from progopt.exporter.verify.inputs.edges import WORK, EdgeCase, Edges
from progopt.exporter.verify.inputs.ports import Feed, Port, assign_roles, kind_of
from progopt.exporter.verify.inputs.samples import read_sample
from progopt.exporter.verify.inputs.search import Bounds, Case, Search
from progopt.exporter.verify.inputs.sizes import size_hints
from progopt.exporter.verify.inputs.traits import Traits
from progopt.exporter.verify.inputs.values import Recipe
from progopt.exporter.verify.interface import Interface
from progopt.exporter.verify.jitter import Jitter
from progopt.exporter.verify.probes import Probe, find_probes, is_bounded, varying_values
from progopt.exporter.verify.row_by_row import RowByRow, batching_of, read_batch, with_batch
from progopt.exporter.verify.runtimes import runtime_for
from progopt.exporter.verify.runtimes.base import CannotRun, OutOfMemory, Run, Session, Setup
from progopt.exporter.verify.selections import steer
from progopt.exporter.verify.verifier import REPAIR_STEP
from progopt.optimizers import driver, registry
from progopt.optimizers.errors import ProgoptError, UsageError
from progopt.optimizers.ir import Array, Program
from progopt.optimizers.ir.history import History
from progopt.optimizers.rewriter import Settings

_BUDGET_BYTES_PER_INPUT_ELEMENT = 32


class Reference:
    """Only one model is loaded at a time: once the edge sets are tried, this keeps the outputs and no session."""

    def __init__(self, source: Path, options: Options, scratch: Path, seconds: float, memory: int) -> None:
        self.options = options
        self.cases: list[Case] = []
        self.edge_cases: list[EdgeCase] = []  # They run after the others.
        self.traits: Traits | None = None  # Known where edge sets are tried.
        self._edge_search: Callable[[], None] | None = None
        self.branch_count = 0
        self.obstacle = ""  # Why the source cannot be run.
        self.source = source
        self._batching = batching_of(source, options)
        program, self._is_edited = self._read(options)
        self.runtime = runtime_for(program)
        self.interface = Interface.of(program, self.runtime, self._ports(program))
        outputs = program.dialect.outputs(program)
        self.output_names = [name for name, _ in outputs]
        self.scored = scored_outputs(program)
        self.random_ops = self.runtime.random_ops(program)
        self.tolerance = _tolerance(program, options)
        self.probes = list(find_probes(program))
        varying = varying_values(program)
        self._varying = [index for index, (_, value) in enumerate(outputs) if value in varying]
        self.bounded = {index for index, (_, value) in enumerate(outputs) if is_bounded(value)}
        samples = [Path(sample) for sample in options.sample]
        file_bytes = sum(file.stat().st_size for file in [*program.files, *samples] if file.is_file())
        self.setup = Setup(Budget(file_bytes, seconds, memory), scratch, options.seed, custom_ops=options.custom_ops)
        try:
            self._run(program, samples)
        except CannotRun as error:
            self.obstacle = str(error)
        except MemoryError:
            self.obstacle = "it reached the memory limit for verification"

    def try_edges(self, *, is_wanted: bool = True) -> None:
        """A step of its own, so that inputs which crash the source can be done without. Only the first call counts."""
        search, self._edge_search = self._edge_search, None
        if search and is_wanted:
            with contextlib.suppress(CannotRun, MemoryError):
                search()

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

    def rerun(self, *, shares_seed: bool, jitter: Jitter | None = None, with_edges: bool = False) -> list[Run]:
        """Run the source on the same input sets again."""
        program, _ = self._read(self.options)
        if jitter:
            jitter.shake_weights(program)
        is_edited = self._is_edited or jitter is not None
        setup = replace(self.setup, probes=find_probes(program), is_edited=is_edited, shares_seed=shares_seed)
        session = self._session(program, setup)
        runs = [session.run(jitter.shake_feed(case.feed) if jitter else case.feed) for case in self.cases]
        for case in self.edge_cases if with_edges else ():
            try:
                runs.append(session.run(jitter.shake_feed(case.feed) if jitter else case.feed))
            except CannotRun:
                runs.append(case.run)
        return runs

    def open_optimized(self) -> Session:
        program, _ = self._read(self.options)
        return self._session(program, replace(self.setup, is_edited=self._is_edited, is_optimized=True))

    def rerun_with_indices(self, indices: Mapping[int, Mapping[Probe, Array]], *, shares_seed: bool) -> dict[int, Run]:
        """By input set, the source's run with other indices for its selections, where those are near ties."""
        program, _ = self._read(self.options)
        probes = find_probes(program)
        selections, watched = steer(program, list(next(iter(indices.values()))))
        setup = replace(self.setup, probes=probes | watched, is_edited=True, shares_seed=shares_seed)
        session = self._session(program, setup, [each.input_name for each in selections])
        runs = {}
        for number, fed in indices.items():
            with contextlib.suppress(CannotRun):
                run = session.run(self.cases[number].feed | {each.input_name: fed[each.indices] for each in selections})
                if all(each.is_near_tie(fed[each.indices], run.probes, self.tolerance) for each in selections):
                    runs[number] = run
        return runs

    def _ports(self, program: Program) -> list[Port]:
        ports, batch = self.runtime.ports(program), self.options.batch
        return with_batch(ports, self._batching, batch) if self._batching and batch else ports

    def _session(self, program: Program, setup: Setup, further_inputs: Sequence[str] = ()) -> Session:
        session = self.runtime.open(program, setup)
        return RowByRow(session, self._batching, further_inputs) if self._batching else session

    def _read(self, options: Options) -> tuple[Program, bool]:
        """The source as the result should behave, and whether that differs from its files."""
        program = formats.load(self.source)
        repairs = [step for step in registry.normalizations(program.dialect.name) if step.name == REPAIR_STEP]
        repairs = [step for step in repairs if not {step.name, step.family} & set(options.skip)]
        adapt(program, replace(options, dim={}, input_shape={}, batch=None))
        changes = sum(driver.run_once(program, step, Settings(), History()) for step in repairs)
        adapt(program, replace(options, inputs=(), outputs=(), batch=None if self._batching else options.batch))
        is_resized = options.dim or options.input_shape or (options.batch and not self._batching)
        return program, bool(changes or options.inputs or options.outputs or is_resized)

    def _run(self, program: Program, samples: list[Path]) -> None:
        is_cut = self.options.inputs or self.options.outputs
        if is_cut and self.runtime.can_watch_any_value and not (self.random_ops or self.options.batch):
            # What was cut away may be what cannot run, and samples may be for the new inputs.
            with contextlib.suppress(CannotRun, ProgoptError):
                self.cases = self._run_uncut(program, samples)
            self._edge_search = None  # Those sets would be for the whole source.
        if not self.cases:
            self.cases = self._find_cases(program, samples)

    def _find_cases(self, program: Program, samples: list[Path]) -> list[Case]:
        ports = self._ports(program)
        if self._batching and self.options.batch:
            feeds = [read_batch(sample, ports, self._batching, self.options.batch) for sample in samples]
        else:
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
        budget = self.setup.budget
        # A lossy export is made for ordinary inputs, and random ops must draw the same numbers whatever is left out.
        has_edges = budget.file_bytes < WORK and not (self.options.fp16 or self.options.is_lossy or self.random_ops)
        edges = Edges(program, ports, budget.file_bytes, self.options.seed) if has_edges else None
        session = self._open(program)
        bounds = Bounds(budget.file_bytes, budget.memory // _BUDGET_BYTES_PER_INPUT_ELEMENT, budget.seconds / 2)
        search = Search(session, ports, hints, self.options.seed, bounds)
        search.explore(self._count_weak)
        if edges and search.recipes:
            self._edge_search = partial(self._explore_edges, edges, session, search.recipes)
        if session.is_stateful and search.has_discarded_runs:  # The result will see only the runs that were kept.
            session.restart()
            return [Case(case.feed, session.run(case.feed)) for case in search.cases]
        return search.cases

    def _explore_edges(self, edges: Edges, session: Session, recipes: tuple[Recipe, Recipe]) -> None:
        cases = edges.explore(session, *recipes)
        if session.is_stateful and edges.has_discarded_runs:
            session.restart()
            runs = [session.run(case.feed) for case in (*self.cases, *cases)]
            cases = [replace(case, run=run) for case, run in zip(cases, runs[len(self.cases) :], strict=True)]
        self.edge_cases, self.traits = cases, edges.traits

    def _count_weak(self, cases: list[Case]) -> int:
        return sum(not self.has_telling_probe(index, self.probes, cases) for index in self.weak_outputs(cases))

    def _open(self, program: Program) -> Session:
        setup = replace(self.setup, probes=find_probes(program), traces_branches=True, is_edited=self._is_edited)
        session = self._session(program, setup)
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
    dtypes = {tensor.dtype for tensor in tensors}
    coarsest = max((rtol_of(dtype) or RTOL_BY_BYTES[2] for dtype in dtypes if kind_of(dtype) == "f"), default=0)
    rtol = FP16_RTOL if options.fp16 else coarsest or RTOL_BY_BYTES[8]
    return Tolerance(options.atol or 0, rtol if options.rtol is None else options.rtol, options.rtol is None)
