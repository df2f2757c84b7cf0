"""Which weights go into the model file, and which into its one external data file."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator
from functools import cached_property
from pathlib import Path

from onnx import TensorProto

from progopt.exporter.formats.base import Layout, OutputFile
from progopt.exporter.formats.onnx import wire
from progopt.exporter.formats.onnx.tensors import EXTERNAL, clear_data, inline_data, set_external_data, set_inline_data
from progopt.exporter.formats.onnx.writer import encode
from progopt.optimizers import limits
from progopt.optimizers.errors import WriteError
from progopt.optimizers.ir import Note, Program, Tensor
from progopt.optimizers.ir.files import FileTensor
from progopt.optimizers.onnx.model.semantics import onnx_dialect
from progopt.optimizers.onnx.model.types import INT32, INT64

PROTOBUF_BYTES = (1 << 31) - 1
_DATA_SUFFIXES = (".bin", ".dat", ".data", ".onnx_data", ".pb", ".raw", ".weights")  # A model may not make a script.
_MOST_SIZES_BYTES = 8 * limits.OPS  # A larger list of integers is a table, which must not fill the model file.
_PAGE_BYTES = 4096
_PAGE_ALIGNED_FROM = 4 << 20  # Runtimes map aligned data; on smaller weights the padding would show.


def plan_files(program: Program, layout: Layout) -> list[OutputFile]:
    inferred_from, in_attributes = read_by_shape_inference(program), read_by_kernels(program)
    files = _plan(program, layout, layout.external_data, inferred_from, in_attributes)
    if files[0].size > PROTOBUF_BYTES and layout.external_data is not False:
        files = _plan(program, layout, True, inferred_from, in_attributes)
        if files[0].size > PROTOBUF_BYTES:  # Its attributes alone are too large, so there is no other way.
            files = _plan(program, layout, True, inferred_from, set())
        note = Note("external-data", f"moved the weights to external data ({files[-1].name}): the model exceeds 2 GB")
        if layout.external_data is None and note not in program.notes:
            program.notes.append(note)
    if files[0].size > PROTOBUF_BYTES:
        raise WriteError(
            f"{layout.name} would take {files[0].size:,} bytes, but an ONNX file holds at most 2 GB",
            "Use --external-data." if layout.external_data is False else "Its graph alone is too large. Split it.",
        )
    return files


def read_by_shape_inference(program: Program) -> set[Tensor]:
    """The large weights whose values ONNX's shape inference may read, which it cannot do in external data."""
    found = set()
    for block in program.blocks:
        for value in block.vars.values():
            tensor = value.data
            if tensor and wire.LARGE_BYTES <= tensor.nbytes <= _MOST_SIZES_BYTES:
                may_be_sizes = len(tensor.shape) == 1 and tensor.dtype in (INT32, INT64)
                if may_be_sizes or any(op.type == "OneHot" for op, _ in value.uses):
                    found.add(tensor)
    return found


def read_by_kernels(program: Program) -> set[Tensor]:
    """Kernels read their own attributes, and older ones do not look in external data. A Constant is no kernel."""
    values = (value for op in program.walk() if op.type != "Constant" for value in op.attrs.values())
    return {
        item for value in values for item in (value if type(value) is tuple else (value,)) if isinstance(item, Tensor)
    }


class _Sidecar:
    def __init__(self, program: Program, layout: Layout) -> None:
        self._program, self._layout = program, layout
        self.pieces: list[bytes | Tensor] = []
        self._offsets: dict[Hashable, int] = {}
        self._end = 0

    @cached_property
    def name(self) -> str:
        layout = self._layout
        names = _sidecar_names(self._program, layout.name)
        return next(name for name in names if name != layout.name and not layout.is_taken(name))

    def place(self, tensor: Tensor) -> int:
        """The offset of a tensor's data. Tied weights, which share a range of the source, still share one."""
        key = (tensor.file, tensor.offset, tensor.nbytes) if isinstance(tensor, FileTensor) else tensor
        if key not in self._offsets:
            padding = -self._end % (_PAGE_BYTES if tensor.nbytes >= _PAGE_ALIGNED_FROM else tensor.dtype.itemsize)
            self.pieces += [bytes(padding), tensor]
            self._offsets[key] = self._end + padding
            self._end += padding + tensor.nbytes
        return self._offsets[key]


def _plan(
    program: Program, layout: Layout, external: bool | None, inferred_from: set[Tensor], in_attributes: set[Tensor]
) -> list[OutputFile]:
    is_edited = onnx_dialect(program).is_edited
    sidecar = _Sidecar(program, layout)
    spliced: list[Tensor] = []

    def store(proto: TensorProto, tensor: Tensor) -> None:
        is_new = not isinstance(tensor.record, TensorProto)
        was_external = proto.data_location == EXTERNAL
        is_large = tensor.nbytes >= wire.LARGE_BYTES
        may_go_out = is_large and tensor not in inferred_from  # Shape inference also reads the small ones.
        if external is None and not is_new:  # An edit may have put it where shape inference reads it.
            goes_out = was_external and (may_go_out if is_edited else tensor.nbytes > 0)
        else:
            wanted = len(program.files) > 1 if external is None else external
            goes_out = wanted and may_go_out and tensor not in in_attributes
        if goes_out:
            set_external_data(proto, sidecar.name, sidecar.place(tensor), tensor.nbytes)
        elif is_new or was_external or isinstance(tensor, FileTensor):
            if was_external:
                clear_data(proto)
            if is_large:
                set_inline_data(proto, inline_data(proto)[0], wire.token(len(spliced)))
                spliced.append(tensor)
            else:
                proto.raw_data = tensor.array().tobytes()

    model = OutputFile(layout.name, wire.splice(encode(program, store).SerializeToString(), spliced))
    return [model, OutputFile(sidecar.name, sidecar.pieces)] if sidecar.pieces else [model]


def _sidecar_names(program: Program, name: str) -> Iterator[str]:
    """Names for the data file, best first. The source's own follows the model file's name where it did before."""
    name = name.encode(errors="replace").decode()  # A location must be UTF-8, which a file's name need not be.
    if len(program.files) == 2 and program.files[0].parent == program.files[1].parent:
        model, data = program.files
        if data.name.startswith(f"{model.stem}."):
            yield Path(name).stem + data.name.removeprefix(model.stem)
        elif name == model.name and data.suffix in _DATA_SUFFIXES:
            yield data.name
    yield f"{name}.data"
    yield from (f"{name}.{number}.data" for number in itertools.count(1))
