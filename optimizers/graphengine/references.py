"""Variable references: nodes that only mark a value as living in a variable's memory."""

from collections.abc import Iterator

from progopt.optimizers.errors import ModelError
from progopt.optimizers.graphengine.dialect import CONTROL, edge, is_control, split_edge
from progopt.optimizers.ir import ABSENT, Op, Value
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter

family = Family("variable-references", "graphengine", Phase.NORMALIZE)

_SOURCE = "ref_var_src_var_name"
_DUMP_AGAIN = "Dump the whole graph again, with DUMP_GE_GRAPH=1."


@family.whole_pass()
def delete_variable_references(rw: Rewriter) -> int:
    """Variable(x, ref_var_src_var_name=v) -> x, with v recorded on the output that x is"""
    ops = list(rw.program.walk())
    names = {op.name for op in ops}
    references = [op for op in ops if _is_reference(op)]
    for reference in references:
        _check(reference, names)
    for reference in list(_upstream_first(references)):
        _delete(reference, rw)
    return len(references)


def _is_reference(op: Op) -> bool:
    return op.type == "ge:Variable" and isinstance(op.attrs.get(_SOURCE), str)


def _check(reference: Op, names: set[str]) -> None:
    if (source := reference.attrs[_SOURCE]) not in names:
        raise ModelError(
            f"cannot find the source variable '{source}' of the variable reference '{reference.name}'",
            f"No node of any graph has that name. {_DUMP_AGAIN}",
        )
    if (value := reference.optional(0)) is None or is_control(value):
        raise ModelError(
            f"the variable reference '{reference.name}' has no input",
            f"Its input 0 must be the value that lives in '{source}'. {_DUMP_AGAIN}",
        )


def _upstream_first(references: list[Op]) -> Iterator[Op]:
    """So that a source is always recorded on a node that stays."""
    done: set[Op] = set()
    for op in references:
        chain: dict[Op, None] = {}
        while _is_reference(op) and op not in done:
            if op in chain:
                raise ModelError(f"the variable reference '{op.name}' is its own input, in a cycle", _DUMP_AGAIN)
            chain[op] = None
            op = op.inputs[0].writers[0]
        done.update(chain)
        yield from reversed(chain)


def _delete(reference: Op, rw: Rewriter) -> None:
    value, source = reference.inputs[0], reference.attrs[_SOURCE]
    rw.log_edit(reference)  # Control edges and the graph's lists of nodes are this dialect's own.
    _record_source(value, source, rw)
    earlier = [operand.writers[0] for operand in reference.inputs if operand is not ABSENT]
    for reader in dict.fromkeys(user for result in reference.outputs for user in result.users):
        reader.set_inputs(
            value if reference in operand.writers else operand
            for operand in reader.inputs
            if not (reference in operand.writers and is_control(operand))
        )
        if reader.is_alive and reader is not reference:  # The graph's outputs have no order to keep.
            _run_after(reader, [op for op in earlier if op is not reference])
    _leave_interface(reference, value.writers[0], rw)
    rw.remove_op(reference)
    for unread in dict.fromkeys(operand for operand in reference.inputs if operand.writers and not operand.uses):
        unread.writers.pop().outputs.remove(unread)  # A node lists only the outputs that something reads.
    rw.release([*reference.inputs, *reference.outputs])
    message = f"deleted the variable reference '{reference.name}': '{value.name}' lives in '{source}'"
    rw.note("variable-reference", message, reference.name)


def _record_source(value: Value, source: str, rw: Rewriter) -> None:
    attrs, key = value.writers[0].attrs, f"output_desc_attr_{_SOURCE}:{split_edge(value.name)[1]}"
    if attrs.get(key, source) != source:
        rw.warn(f"'{value.name}' is said to live in both '{attrs[key]}' and '{source}'; only '{source}' is recorded")
    attrs[key] = source


def _run_after(op: Op, earlier: list[Op]) -> None:
    ordered = {op, *(writer for operand in op.inputs for writer in operand.writers)}
    missing = [other for other in dict.fromkeys(earlier) if other not in ordered]
    op.set_inputs([*op.inputs, *(edge(other, f"{other.name}:{CONTROL}") for other in missing)])


def _leave_interface(reference: Op, producer: Op, rw: Rewriter) -> None:
    """A graph names nodes as its inputs and outputs, and must not name one that is gone."""
    block = reference.block
    if (value := block.vars.get(reference.name)) is None:
        return
    if value.is_input:
        block.inputs[:] = [other for other in block.inputs if other is not value]
        value.is_input = False
    if value.uses:
        heir = block.vars.get(producer.name) or block.declare(Value(producer.name, value.dtype, value.shape))
        value.replace_uses(heir)
        message = f"the graph output '{value.name}' was a variable reference, and is now '{heir.name}'"
        rw.note("renamed-output", message, value.name, value.name, heir.name)
    rw.release([value])
