"""The part of Paddle's framework.proto that progopt reads. Other fields pass through as unknown ones."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is (number, name, type), and a star marks a repeated one. Enums are plain numbers and no field is
# required, so that whatever was read can be written again.
_MESSAGES = {
    "ProgramDesc": [(1, "blocks", "BlockDesc*"), (3, "op_compatible_map", "bytes"), (4, "version", "Version")],
    "Version": [(1, "version", "int64")],
    "BlockDesc": [
        (1, "idx", "int32"), (2, "parent_idx", "int32"), (3, "vars", "VarDesc*"), (4, "ops", "OpDesc*"),
        (5, "forward_block_idx", "int32"),
    ],
    "VarDesc": [
        (1, "name", "string"), (2, "type", "VarType"), (3, "persistable", "bool"), (4, "need_check_feed", "bool"),
    ],
    "VarType": [(1, "kind", "int32"), (2, "selected_rows", "bytes"), (3, "dense", "DenseDesc")],
    "DenseDesc": [(1, "tensor", "TensorDesc"), (2, "lod_level", "int32")],
    "TensorDesc": [(1, "dtype", "int32"), (2, "dims", "int64*")],
    "OpDesc": [(1, "inputs", "Slot*"), (2, "outputs", "Slot*"), (3, "type", "string"), (4, "attrs", "Attr*")],
    "Slot": [(1, "name", "string"), (2, "variables", "string*")],
    "Attr": [
        (1, "name", "string"), (2, "type", "int32"), (3, "i", "int32"), (4, "f", "float"), (5, "s", "string"),
        (6, "ints", "int32*"), (7, "floats", "float*"), (8, "strings", "string*"), (10, "b", "bool"),
        (11, "bools", "bool*"), (12, "block", "int32"), (13, "l", "int64"), (14, "blocks", "int32*"),
        (15, "longs", "int64*"), (16, "float64s", "double*"), (17, "var", "string"), (18, "vars", "string*"),
        (19, "float64", "double"), (20, "scalar", "Scalar"), (21, "scalars", "Scalar*"),
    ],
    "Scalar": [(1, "type", "int32"), (2, "b", "bool"), (3, "i", "int64"), (4, "r", "double"), (5, "c", "Complex")],
    "Complex": [(1, "real", "double"), (2, "imaginary", "double")],
    # A program and a block with their variables and ops left as bytes, which take a tenth of the memory.
    "ProgramShell": [(1, "blocks", "BlockShell*"), (3, "op_compatible_map", "bytes"), (4, "version", "Version")],
    "BlockShell": [
        (1, "idx", "int32"), (2, "parent_idx", "int32"), (3, "vars", "bytes*"), (4, "ops", "bytes*"),
        (5, "forward_block_idx", "int32"),
    ],
}  # fmt: skip

# The field that holds an attribute's value, by the number of its type.
ATTRIBUTE_FIELDS = dict(
    enumerate(
        "i f s ints floats strings b bools block l blocks longs float64s var vars float64 scalar scalars".split()  # noqa: SIM905
    )
)
REPEATED_FIELDS = frozenset(name for _, name, kind in _MESSAGES["Attr"] if kind.endswith("*"))


def _build() -> dict[str, Any]:
    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="framework.proto")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, name, spec in fields:
            kind = spec.removesuffix("*")
            label = field_type.LABEL_OPTIONAL if kind == spec else field_type.LABEL_REPEATED
            field = message.field.add(name=name, number=number, label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = field_type.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field_type, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()  # A private pool cannot clash with Paddle's own.
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _MESSAGES}


_CLASSES = _build()
ProgramDesc, ProgramShell = _CLASSES["ProgramDesc"], _CLASSES["ProgramShell"]
VarDesc, TensorDesc, OpDesc = _CLASSES["VarDesc"], _CLASSES["TensorDesc"], _CLASSES["OpDesc"]
