"""The types that inner values are declared with when they become inputs or outputs."""

from __future__ import annotations

import contextlib
import functools

from onnx import NodeProto, TypeProto, checker, helper, numpy_helper, shape_inference

from progopt.optimizers.errors import UsageError
from progopt.optimizers.ir import ABSENT, Block, Op, Program, Tensor, Value
from progopt.optimizers.ir.dims import Dim, atoms_of
from progopt.optimizers.onnx.convert.declare import input_dim_names
from progopt.optimizers.onnx.facts.shapes.analysis import Analysis
from progopt.optimizers.onnx.model.operands import MOST_CONTENT
from progopt.optimizers.onnx.model.records import declarations, encode_plain, set_op_type
from progopt.optimizers.onnx.model.semantics import onnx_dialect
from progopt.optimizers.onnx.model.types import declared_type, type_proto


class PortTypes:
    """Sizes that are proved equal get one name: that of an input's dim, a formula of such names, or a new one."""

    def __init__(self, program: Program, analysis: Analysis) -> None:
        self._program = program
        self._names = input_dim_names(program, analysis)
        self._named_inputs = set(self._names)

    def of(self, value: Value) -> TypeProto:
        if value.dtype is not None and value.dims is not None:
            shape = tuple(self._spell(dim, f"{value.name}_dim{axis}") for axis, dim in enumerate(value.dims))
            return type_proto(value.dtype, shape)
        if (hinted := self._hints.get(value)) is None:
            raise UsageError(
                f"cannot cut at '{value.name}': its type is not known",
                "Choose another value, or declare this one in the model's value_info.",
            )
        if hinted.HasField("tensor_type") and not hinted.tensor_type.HasField("shape"):
            self._program.warnings.append(f"the rank of '{value.name}' is not known, so it is declared without a shape")
        return hinted

    def _spell(self, dim: Dim, new_name: str) -> int | str:
        if isinstance(dim, int):
            return dim
        is_formula = all(atom.dim in self._named_inputs for atom in atoms_of(dim))
        return self._names.setdefault(dim, str(dim) if is_formula else new_name)

    @functools.cached_property
    def _hints(self) -> dict[Value, TypeProto]:
        """Where nothing is proved, as for sequences: what onnx infers, or else what the file declares."""
        main = self._program.main
        types = {value: entry.type for _, value, entry in declarations(main) if entry.type.WhichOneof("value")}
        for value in main.vars.values():
            if value.dtype is not None and (value.dims is not None or value not in types):
                sizes = (dim if isinstance(dim, int) else self._names.get(dim) for dim in value.dims or ())
                types[value] = type_proto(value.dtype, None if value.dims is None else tuple(sizes))
        for op in main.ops:
            if any(value.dims is None for value in op.outputs):
                for value, found in _infer(op, types).items():
                    if value.dims is None and (value not in types or declared_type(found)[1] is not None):
                        types[value] = found
        return types


def _infer(op: Op, types: dict[Value, TypeProto]) -> dict[Value, TypeProto]:
    dialect = onnx_dialect(op.block.program)
    expected, operands = dialect.signature(op.type), [value for value in op.inputs if value is not ABSENT]
    if not expected or any(isinstance(value, Block | Tensor) for value in op.attrs.values()):
        return {}
    node = NodeProto(
        input=[value.name for value in op.inputs],
        output=[value.name for value in op.outputs],
        attribute=[encode_plain(name, value) for name, value in op.attrs.items()],
    )
    set_op_type(node, op.type)
    data = {
        v.name: numpy_helper.from_array(v.constant.array())
        for v in operands
        if v.constant and v.constant.size <= MOST_CONTENT
    }
    imports = [helper.make_opsetid(domain, version) for domain, version in dialect.opsets.items()]
    with contextlib.suppress(shape_inference.InferenceError, checker.ValidationError, RuntimeError, KeyError):
        given = {value.name: types[value] for value in operands}
        found = shape_inference.infer_node_outputs(expected.schema, node, given, data, opset_imports=imports)
        return {value: found[value.name] for value in op.outputs if found.get(value.name, TypeProto()).ByteSize()}
    return {}
