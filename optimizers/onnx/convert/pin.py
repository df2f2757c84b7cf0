"""`--dim` and `--input-shape`: fix the inputs' sizes, and declare what follows from them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from progopt.optimizers.errors import UsageError, suggest
from progopt.optimizers.ir import Note, Op, Program, Shape, Value
from progopt.optimizers.ir.declared import type_text
from progopt.optimizers.ir.dims import Dim, atoms_of, static
from progopt.optimizers.ir.formulas import names_in, with_sizes
from progopt.optimizers.onnx.convert.declare import analyze_afresh, input_dim_names, set_shape
from progopt.optimizers.onnx.facts.shapes.analysis import Analysis, Failure
from progopt.optimizers.onnx.model.op_sets import VIEWS
from progopt.optimizers.onnx.model.operands import axis_of, ints, made_by, rank
from progopt.optimizers.onnx.model.records import declarations
from progopt.optimizers.onnx.model.semantics import onnx_dialect
from progopt.optimizers.onnx.model.types import declared_type, is_integer


def pin(program: Program, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]) -> None:
    main = program.main
    _check_names(program, dims, shapes)
    before = analyze_afresh(program)
    failed_before = {op for op, _ in _failures(before)}
    marked_before = set(onnx_dialect(program).failing)
    sizes = _named_sizes(program, dims, shapes, set(input_dim_names(program, before).values()))
    plain = {value: _pinned(value, sizes, shapes.get(value.name)) for value in main.inputs}
    misfits = [misfit for value, shape in plain.items() if (misfit := _misfit(value, shape))]
    followed = {value: shape if value.data else _followed(shape, sizes) for value, shape in plain.items()}
    analysis = _analyze_with(program, followed)
    if followed != plain and not failed_before.issuperset(op for op, _ in _failures(analysis)):
        # Exporters write `past + 1` for a mask that is as long as `past + length`.
        _forget_failures(program, but=marked_before)
        analysis = _analyze_with(program, plain)
        names = ", ".join(f"'{value.name}'" for value in plain if plain[value] != followed[value])
        program.warnings.append(f"the model cannot take the sizes that the formulas in {names} give, so they stay open")
    asked = [f"{name}={size}" for name, size in dims.items()]
    asked += [f"'{name}' to {list(shape)}" for name, shape in shapes.items()]
    for op, reason in _failures(analysis):
        if op not in failed_before:
            raise UsageError(f"cannot pin {', '.join(asked)}: {op.label} cannot take it", f"There, {reason}.", *misfits)
    if misfits:
        raise UsageError(f"cannot pin {', '.join(asked)}", *misfits)
    _check_output_dims(program, dims)
    _declare(program, sizes, input_dim_names(program, analysis))


def _analyze_with(program: Program, shapes: Mapping[Value, Shape | None]) -> Analysis:
    for value, shape in shapes.items():
        value.shape = shape
    return analyze_afresh(program)


def _forget_failures(program: Program, but: set[Op]) -> None:
    dialect = onnx_dialect(program)
    for op in dialect.failing.keys() - but:
        del dialect.failing[op]
        dialect.classify(op)


def _followed(shape: Shape | None, sizes: Mapping[str, int]) -> Shape | None:
    return shape and tuple(with_sizes(size, sizes) if isinstance(size, str) else size for size in shape)


def _check_names(program: Program, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]) -> None:
    main = program.main
    inputs = {value.name: value for value in main.inputs}
    for name in shapes:
        if name not in inputs:
            raise UsageError(f"the model has no input '{name}'", suggest(name, inputs))
        if inputs[name].dtype is None:
            raise UsageError(f"cannot pin the shape of '{name}': it is not a tensor")
    known = [size for value in (*main.inputs, *main.outputs) for size in value.shape or () if isinstance(size, str)]
    known += [term for name in known for term in names_in(name)]
    for name in dims:
        if name not in known:
            hint = suggest(name, known) or "None of its dims has a name. Use --input-shape for those that are open."
            raise UsageError(f"the model has no dim named '{name}'", hint)


def _named_sizes(
    program: Program, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]], shared_names: set[str]
) -> dict[str, int]:
    """The size of each dim name. A shape also fixes the names that it covers, wherever else they stand."""
    sizes = {name: (size, f"--dim {name}={size}") for name, size in dims.items()}
    for input_name, shape in shapes.items():
        declared = program.main.vars[input_name].shape or ()
        for name, size in zip(declared, shape, strict=True) if len(declared) == len(shape) else ():
            is_shared = name in shared_names and declared.count(name) == 1
            if isinstance(name, str) and size >= 0 and (name in dims or is_shared):
                origin = f"the shape of '{input_name}'"
                earlier, earlier_origin = sizes.setdefault(name, (size, origin))
                if earlier != size:
                    raise UsageError(
                        f"the dim '{name}' cannot be both {earlier} ({earlier_origin}) and {size} ({origin})",
                        "Dims of one name have one size.",
                    )
    return {name: size for name, (size, _) in sizes.items()}


def _pinned(value: Value, sizes: Mapping[str, int], given: Sequence[int] | None) -> Shape | None:
    if value.shape is None:
        return None if given is None else tuple(size if size >= 0 else None for size in given)
    named = tuple(sizes.get(size, size) if isinstance(size, str) else size for size in value.shape)
    if given is None:
        return named
    if len(given) != len(named):
        return tuple(given)
    return tuple(new if new >= 0 else old for old, new in zip(named, given, strict=True))


def _misfit(value: Value, shape: Shape | None) -> str:
    declared = value.shape
    if declared is None or shape is None or shape == declared:
        return ""
    if len(shape) != len(declared):
        fault = f"it needs rank {len(declared)}, not {len(shape)}"
    elif any(isinstance(old, int) and 0 <= old != new for old, new in zip(declared, shape, strict=True)):
        fault = "a size that is already fixed cannot be changed" + ", except by --batch" * (declared[1:] == shape[1:])
    elif value.data and any(isinstance(n, int) and n != m for n, m in zip(shape, value.data.shape, strict=False)):
        fault = f"its default has the shape {list(value.data.shape)}"
    else:
        return ""
    reader = next((f" for {user.label}" for user in value.users if user.is_alive), "")
    return f"Input '{value.name}' is declared as {type_text(value.dtype, declared)}{reader}: {fault}."


def _failures(analysis: Analysis) -> list[Failure]:
    found = [analysis.failure] if analysis.failure else []
    return found + [(op, reason) for op in analysis.program.main.ops if (reason := _reads_past_table(op))]


def _reads_past_table(op: Op) -> str:
    """A sequence can be longer than the table of its positions, which no shape shows."""
    if op.kind != "Gather" or (axis := axis_of(op, rank(op.inputs[0]))) is None or not op.inputs[0].dims:
        return ""
    rows, last = op.inputs[0].dims[axis], _last_position(op.inputs[1])
    if isinstance(rows, int) and last is not None and last >= rows and 0 not in (op.inputs[1].dims or ()):
        return f"it would read row {last} of '{op.inputs[0].name}', which has {rows}"
    return ""


def _last_position(value: Value) -> int | None:
    """The largest element, if the value is a Range of known numbers, shifted and rearranged."""
    offset = 0
    while op := made_by(value, *VIEWS, "Identity", "Expand", "Tile", "Cast", "Add"):
        if op.kind == "Add":
            if len(shift := ints(op.inputs[1]) or ()) != 1:
                return None
            offset += shift[0]
        value = op.inputs[0]
    if (op := made_by(value, "Range")) is None or not is_integer(value.dtype):
        return None
    numbers = static(number for operand in op.inputs for number in ints(operand) or ()) or ()
    positions = range(*numbers) if len(numbers) == 3 and numbers[2] else range(0)
    return max(positions[0], positions[-1]) + offset if positions else None


def _check_output_dims(program: Program, dims: Mapping[str, int]) -> None:
    """A name that only outputs have cannot overrule what the inputs decide."""
    of_inputs = {size for entry in program.main.record.input for size in declared_type(entry.type)[1] or ()}
    for value in program.main.outputs:
        shape, proved = value.shape or (), value.dims or ()
        for name, dim in zip(shape, proved, strict=True) if len(shape) == len(proved) else ():
            if isinstance(name, str) and name not in of_inputs and dims.get(name, dim) != dim and _is_decided(dim):
                raise UsageError(
                    f"cannot pin {name}={dims[name]}: the inputs make that size of '{value.name}' {dim}",
                    "Pin the inputs instead; the outputs follow.",
                )


def _is_decided(dim: Dim) -> bool:
    return all(atom.kind == "input" for atom in atoms_of(dim))


def _declare(program: Program, sizes: Mapping[str, int], names: Mapping[Dim, str]) -> None:
    is_changed = False
    for role, value, entry in declarations(program.main):
        if not entry.type.HasField("tensor_type") or (value.data and not value.is_input and role != "output"):
            continue
        dtype, old = declared_type(entry.type)
        # An inner value's stored names may be stale, and a runtime would plan its memory by the numbers.
        new = value.shape if value.is_input else _true_shape(value, old, sizes if role == "output" else {}, names)
        if new is None or new == old:
            continue
        set_shape(entry.type, new)
        value.shape, is_changed = new, True
        if role != "value_info":
            before, after = type_text(dtype, old), type_text(dtype, new)
            program.notes.append(Note("pin", f"{role} '{value.name}': {before} -> {after}", value.name, before, after))
    if is_changed:
        onnx_dialect(program).finish(program)


def _true_shape(value: Value, old: Shape | None, sizes: Mapping[str, int], names: Mapping[Dim, str]) -> Shape | None:
    if value.dims is None:
        return old and tuple(sizes.get(size, size) if isinstance(size, str) else size for size in old)
    shape: list[int | str | None] = []
    declared = old if old is not None and len(old) == len(value.dims) else (None,) * len(value.dims)
    for said, dim in zip(declared, value.dims, strict=True):
        if isinstance(dim, int):
            shape.append(dim)
        elif isinstance(said, str) and said in sizes:
            shape.append(names.get(dim) if _is_decided(dim) else sizes[said])
        elif isinstance(said, str) and (formula := with_sizes(said, sizes)) != said:
            shape.append(names.get(dim) or (formula if isinstance(formula, str) else said))
        else:
            shape.append(names.get(dim) if said is None else said)
    return tuple(shape)
