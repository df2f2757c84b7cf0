"""GraphEngine graphs, in which any op may have side effects.

A value is an edge, named `<producer>:<output index>`. A control edge has the index -1, and is an operand that follows
the data operands. The inputs and outputs of a graph are values that bear a node's own name.
"""

from progopt.optimizers.errors import UsageError
from progopt.optimizers.ir import Dialect, Op, Program, Value

CONTROL = -1


class GraphEngineDialect(Dialect):
    name = "graphengine"

    def describe(self, program: Program) -> str:
        return "GraphEngine dump"

    def check_rename(self, value: Value, name: str) -> None:
        raise UsageError(f"cannot rename '{value.name}': in a GraphEngine dump, an edge is named after its producer")


def split_edge(name: str) -> tuple[str, int | None]:
    """The producer's name and the output index, or the whole name and None if it has no index."""
    producer, colon, index = name.rpartition(":")
    is_edge = colon and (index == "-1" or (index.isascii() and index.isdigit() and len(index) < 10))
    return (producer, int(index)) if is_edge else (name, None)


def is_control(value: Value) -> bool:
    return value.name.endswith(f":{CONTROL}")


def edge(op: Op, name: str) -> Value:
    """An output of `op`, which is added to those that it lists if need be."""
    value = op.block.vars.get(name) or op.block.declare(Value(name))
    if not value.writers:
        value.writers.append(op)
        op.outputs.append(value)
    return value
