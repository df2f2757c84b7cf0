"""Everything that an export does to a program between reading and writing it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from progopt.exporter.options.fields import Options
from progopt.exporter.options.names import rejoin_names
from progopt.optimizers import driver, registry, targets
from progopt.optimizers.common.stuck_sizes import warn_of_stuck_sizes
from progopt.optimizers.errors import UnrunnableError, UsageError
from progopt.optimizers.ir import Op, Program
from progopt.optimizers.ir.history import History
from progopt.optimizers.registry import Phase, Step
from progopt.optimizers.rewriter import Settings
from progopt.optimizers.targets import FEWEST_OPS, PORTABLE, Form, Target
from progopt.optimizers.targets.portable import RECENT_OPS
from progopt.optimizers.targets.requirements import free_inputs, require_fixed_sizes, require_format

if TYPE_CHECKING:
    from progopt.exporter.lossy.conversion import Conversion
    from progopt.optimizers.ir.rows import Batching


def adapt(program: Program, options: Options) -> Batching | None:
    """Cut the program and set its sizes, if asked. The verifier does the same to its copy of the source."""
    if options.inputs or options.outputs:
        _cut(program, options)
    return _resize(program, options)


def _resize(program: Program, options: Options) -> Batching | None:
    shapes = {name: value.shape for name, value in program.dialect.inputs(program)}
    if options.dim or options.input_shape:
        program.dialect.pin(program, options.dim, options.input_shape)
    batching = None if options.batch is None else program.dialect.change_batch(program, options.batch)
    batch_names = {shape[axis] for name, axis in batching.inputs.items() if (shape := shapes[name])} if batching else ()
    for name, size in options.dim.items():
        if name in batch_names:
            program.warnings.append(f"--dim {name}={size} has no effect: that is the batch, which --batch sets.")
    return batching


@np.errstate(all="ignore")  # As the driver does for rules, since conversions also compute with any weight.
def transform(program: Program, options: Options, history: History, lossy: Conversion | None = None) -> None:
    dialect = program.dialect
    extra = _requested(dialect.name, options)
    target, opset = _target_of_rules(program, options), options.opset
    if lossy:
        target, opset = lossy.prepare(program, target, opset)
    is_named = opset is not None or target.name not in (PORTABLE.name, FEWEST_OPS.name)
    can_occur = None if is_named else partial(_can_occur, program, target)
    steps = registry.select(dialect.name, skip=options.skip, only=options.only, can_occur=can_occur)
    settings = Settings(options.keep_output_names, options.keep_stack_traces, target)

    rules = [] if options.normalize_only else [step for step in steps if Phase.NORMALIZE < step.phase < Phase.LOWER]
    # `--only` and `--normalize-only` narrow the optimization, but the result must still run.
    unnarrowed = registry.select(dialect.name, skip=options.skip, can_occur=can_occur)
    lowerings = [step for step in unnarrowed if step.phase is Phase.LOWER]

    def optimize(target: Target = settings.target) -> None:
        if rules:
            driver.run(program, rules, settings._replace(target=target), history)

    def lower(target: Target = settings.target) -> None:
        log = History() if history.has_stopped and history.lowers_after_stop else history
        dialect.lower(program, lowerings + (rules if log is history else []), settings._replace(target=target), log)

    driver.require_ops(program)
    if options.inputs or options.outputs:  # By the source's own names, which normalization may change.
        _cut(program, options)
    find_kept = _follow_kept_ops(program, options)
    driver.normalize(program, steps, settings, history)
    _resize(program, options)
    require_fixed_sizes(program, settings.target)
    for step in extra:
        driver.run_once(program, step, settings._replace(target=FEWEST_OPS), history)
    if (opset := _opset(program, opset, settings.target)) is not None:
        if (newer := dialect.ops_beyond(program, opset)) is not None:  # What is in the way may fold, or be lowered.
            optimize(settings.target._replace(lacks=settings.target.lacks | newer))
            lower(settings.target._replace(lacks=newer, ops=None, falls_back=False))
        if not history.has_stopped or dialect.ops_beyond(program, opset) is None:
            dialect.convert_opset(program, opset)
    optimize()
    warn_of_stuck_sizes(program)
    if options.fp16 and not lossy:
        from progopt.exporter.verify.ranges import ranges_on_samples

        dialect.convert_to_fp16(program, find_kept(program), ranges_on_samples(program, options))
        optimize()
    if is_named:
        lower()
        if history.stop_after is None:
            _require_runnable(program, settings.target)
    if lossy:  # Last, since rules would fold or lower what it writes.
        lossy.apply(program, target, find_kept, optimize)
        if is_named and history.stop_after is None and not settings.target.falls_back:
            _require_runnable(program, settings.target)


def _can_occur(program: Program, target: Target, need: str) -> bool:
    return target.allows(need) if isinstance(need, Form) else program.dialect.has_op(need)


def _follow_kept_ops(program: Program, options: Options) -> Callable[[Program], set[Op]]:
    if not options.keep_float:
        return lambda _: set()
    op_names = {name for op in program.walk() for name in (op.name, op.type)}
    return program.dialect.follow_ops(program, rejoin_names(options.keep_float, op_names | program.names))


def _opset(program: Program, asked: int | None, target: Target) -> int | None:
    """The one to convert to, if any."""
    own, known = program.dialect.opset, target.opsets
    if asked is None:
        return None if not own or own in known else min(max(own, known.start), known.stop - 1)
    if asked not in known:
        raise UsageError(
            f"the target {target.name} does not read opset {asked}",
            f"Choose one from {max(known.start, 7)} to {known.stop - 1}, or leave out --opset.",
        )
    return asked


def _require_runnable(program: Program, target: Target) -> None:
    if not (gaps := program.dialect.gaps(program, target)):
        return
    listed = ", ".join(map(str, gaps))
    if target.falls_back:
        program.warnings.append(f"{target.name} has no kernel for these ops, which will run elsewhere: {listed}")
        return
    raise UnrunnableError(
        f"the target {target.name} cannot run these ops, so nothing was written: {listed}",
        f"One of them is {gaps[0].ops[0].label}.",
        "Cut them off with --inputs or --outputs, or choose another target.",
        "Fixed sizes (--input-shape) let more ops fold or be rewritten." if free_inputs(program) else "",
    )


def _target_of_rules(program: Program, options: Options) -> Target:
    """The target, with what other options ask of the rules."""
    target = targets.find(options.target)
    require_format(program, target)
    avoids = frozenset[str]() if options.only else target.avoids  # A rule that is named does run.
    if options.opset is not None and target in (PORTABLE, FEWEST_OPS, targets.find("onnxruntime")):
        avoids -= RECENT_OPS  # It asks for that opset's ops.
        target = target.wanting(Form.FUSED_ATTENTION)
    if options.fp16:
        target = target.wanting(Form.HALF_MASK)
    return target._replace(avoids=avoids.union(options.avoid_op))


def _cut(program: Program, options: Options) -> None:
    inputs, outputs = (rejoin_names(typed, program.names) for typed in (options.inputs, options.outputs))
    program.dialect.cut(program, inputs, outputs)


def _requested(dialect: str, options: Options) -> list[Step]:
    """The passes that run once, before the rules: those in `passes`, and the user's own that `only` names."""
    named = [step for name in options.passes for step in registry.find(dialect, name)]
    only = [step for step in registry.steps(dialect) if step.name in options.only] if options.only else []
    chosen = named + [step for step in only if step.phase is Phase.ON_REQUEST and step not in named]
    return [step for step in chosen if step.name not in options.skip]
