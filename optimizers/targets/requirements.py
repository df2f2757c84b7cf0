"""What a target asks of a model before any op is looked at."""

from __future__ import annotations

from progopt.optimizers.errors import UsageError
from progopt.optimizers.ir import Program, Value
from progopt.optimizers.ir.declared import is_dim_name, type_text
from progopt.optimizers.targets.fewest_ops import FEWEST_OPS
from progopt.optimizers.targets.portable import PORTABLE
from progopt.optimizers.targets.target import Target

_LISTED = 4


def require_format(program: Program, target: Target) -> None:
    if program.dialect.name != "onnx" and target not in (PORTABLE, FEWEST_OPS):
        raise UsageError(
            f"--target {target.name} cannot be used on this model ({program.dialect.describe(program)})",
            "It is for ONNX models. Leave out --target, or convert the model first.",
        )


def layout_for(target: Target, external_data: bool | None) -> bool | None:
    """Whether weights go into a file of their own, given what the user asked for."""
    if external_data and not target.reads_external_data:
        raise UsageError(f"the target {target.name} does not read external data", "Leave out --external-data.")
    return external_data if target.reads_external_data else False


def free_inputs(program: Program) -> list[tuple[str, Value]]:
    inputs = program.dialect.inputs(program)
    return [(name, value) for name, value in inputs if not value.data and (value.shape is None or _free_dims(value))]


def require_fixed_sizes(program: Program, target: Target) -> None:
    if not (target.needs_fixed_sizes and (free := free_inputs(program))):
        return
    listed = ", ".join(f"{name} {type_text(value.dtype, value.shape)}" for name, value in free[:_LISTED])
    rest = f" and {len(free) - _LISTED} more" if len(free) > _LISTED else ""
    name, first = free[0]
    sizes = ",".join("N" if dim in _free_dims(first) else str(dim) for dim in first.shape or ()) or "N,N,..."
    names = dict.fromkeys(dim for _, value in free for dim in _free_dims(value) if is_dim_name(dim))
    raise UsageError(
        f"the target {target.name} needs fixed sizes, but these inputs have free ones: {listed}{rest}",
        f"Give the shape of each, with a number for each N, as in: --input-shape {name}:{sizes}",
        f"Or pin sizes by name: {' '.join(f'--dim {dim}=N' for dim in names)}" if names else "",
    )


def _free_dims(value: Value) -> list[int | str | None]:
    return [dim for dim in value.shape or () if not (isinstance(dim, int) and dim >= 0)]
