"""What a target cannot run of a model, and what an export would do about it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from progopt.exporter import formats
from progopt.exporter.options.fields import Options
from progopt.exporter.transform import transform
from progopt.optimizers import registry, targets
from progopt.optimizers.errors import ProgoptError, UnrunnableError
from progopt.optimizers.ir.history import History
from progopt.optimizers.registry import Phase
from progopt.optimizers.targets.requirements import require_format


@dataclass(frozen=True)
class Unsupported:
    op: str
    detail: str  # Such as "on int64". Empty if the target lacks the op altogether.
    count: int
    left: int | None  # After an export. None if that stops before it comes to the ops.


@dataclass
class Fit:
    name: str
    unsupported: list[Unsupported] = field(default_factory=list)
    lowerings: dict[str, int] = field(default_factory=dict)  # How often each rule would fire.
    remarks: list[str] = field(default_factory=list)
    can_export: bool = True  # As far as can be told without running it.


def judge_fit(source: str, options: Options) -> Fit:
    target, program, history = targets.find(options.target), formats.load(source), History()
    require_format(program, target)
    fit = Fit(target.name)

    def count_gaps() -> Counter[tuple[str, str]]:
        return Counter({(gap.op_type, gap.detail): len(gap.ops) for gap in program.dialect.gaps(program, target)})

    before, after = count_gaps(), None
    if (opset := program.dialect.opset) and opset not in target.opsets:
        fit.remarks.append(f"it does not read opset {opset}, so an export converts the model")
    try:
        transform(program, options, history)
        after = count_gaps()
    except UnrunnableError:
        fit.can_export, after = False, count_gaps()
    except ProgoptError as error:
        fit.can_export = False
        fit.remarks += [error.message, *error.hints]
    fit.unsupported = [
        Unsupported(*key, before[key], None if after is None else after[key])
        for key in [*(before | (after or Counter()))]
    ]
    lowerings = {step.name for step in registry.steps(program.dialect.name) if step.phase is Phase.LOWER}
    fit.lowerings = dict(Counter(name for name in history.edits if name in lowerings).most_common())
    fit.remarks += [warning for warning in program.warnings if target.name in warning]
    if target.table:
        fit.remarks.append(f"this goes by {target.table}")
    if target.runtime and fit.can_export:
        fit.remarks.append("nothing was run; an export also tries the result in the runtime")
    return fit
