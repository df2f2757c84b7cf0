"""What `progopt inspect` finds in a model."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from progopt.exporter import formats
from progopt.exporter.examine.fit import Fit, judge_fit
from progopt.exporter.options.fields import Options
from progopt.exporter.options.parsing import parse_options
from progopt.exporter.reports.listing import program_lines
from progopt.exporter.reports.outline import folded
from progopt.exporter.reports.summary import Summary, summarize_stored
from progopt.exporter.transform import transform
from progopt.optimizers.errors import ProgoptError, UsageError
from progopt.optimizers.ir import Program
from progopt.optimizers.ir.declared import dtype_name
from progopt.optimizers.ir.history import History


@dataclass(frozen=True)
class Inspection:
    summary: Summary
    weight_bytes: dict[str, int]  # By dtype, the largest share first.
    problems: list[str]
    program: list[str]
    target: Fit | None = None


def inspect_model(source: str, *, with_program: bool, with_hashes: bool, **given: object) -> Inspection:
    """`given` may hold a target, and the sizes that an export for it would pin."""
    options = parse_options(given, {})
    if (options.dim or options.input_shape) and not options.target:
        raise UsageError("pinned sizes matter to inspect only with a target", "Add --target, or leave them out.")
    fit = judge_fit(source, options) if options.target else None
    program = formats.load(source)
    weights: Counter[str] = Counter()
    for block in program.blocks:
        for value in block.vars.values():
            if value.data:
                weights[dtype_name(value.data.dtype) or "?"] += value.data.nbytes
    summary = summarize_stored(program, with_hashes=with_hashes)
    listing = list(program_lines(program)) if with_program else []
    return Inspection(summary, dict(weights.most_common()), _problems(program), listing, fit)


def _problems(program: Program) -> list[str]:
    """What an export would repair, warn of or refuse. Finding out changes the program."""
    refusals = []
    try:
        transform(program, Options(normalize_only=True), History())
    except ProgoptError as error:
        refusals.append(" ".join([f"export refuses it: {error.message.removesuffix('.')}.", *error.hints]))
    return [*refusals, *program.warnings, *(f"on export: {line}" for line in folded(program.notes))]
