"""Which weights go into the model file, and which into its one external data file."""

from __future__ import annotations

from pathlib import Path

from onnx import TensorProto

from progopt.exporter.formats.base import Layout, OutputFile
from progopt.exporter.formats.onnx import wire
from progopt.exporter.formats.onnx.tensors import clear_data, inline_data, set_external_data, set_inline_data
from progopt.exporter.formats.onnx.writer import encode
from progopt.optimizers.errors import WriteError
from progopt.optimizers.ir import Note, Program, Tensor
from progopt.optimizers.ir.files import FileTensor

PROTOBUF_BYTES = (1 << 31) - 1
_PAGE_BYTES = 4096
_PAGE_ALIGNED_FROM = 4 << 20  # Runtimes map aligned data; on smaller weights the padding would show.


def plan_files(program: Program, layout: Layout) -> list[OutputFile]:
    files = _plan(program, layout.name, layout.external_data)
    if files[0].size > PROTOBUF_BYTES and layout.external_data is None:
        files = _plan(program, layout.name, True)
        note = Note("external-data", f"moved the weights to external data ({files[-1].name}): the model exceeds 2 GB")
        if note not in program.notes:
            program.notes.append(note)
    if files[0].size > PROTOBUF_BYTES:
        raise WriteError(
            f"{layout.name} would take {files[0].size:,} bytes, but an ONNX file holds at most 2 GB",
            "Use --external-data." if layout.external_data is False else "Its graph alone is too large. Split it.",
        )
    return files


def _plan(program: Program, name: str, external: bool | None) -> list[OutputFile]:
    sidecar = OutputFile(_sidecar_name(program, name))
    spliced: list[Tensor] = []
    end = 0

    def store(proto: TensorProto, tensor: Tensor) -> None:
        nonlocal end
        is_new = not isinstance(tensor.record, TensorProto)
        was_external = proto.data_location == TensorProto.EXTERNAL
        is_large = tensor.nbytes >= wire.LARGE_BYTES  # Shape inference must be able to read the small ones.
        if external is None:
            goes_out = is_large and len(program.files) > 1 if is_new else was_external and tensor.nbytes > 0
        else:
            goes_out = external and is_large
        if goes_out:
            padding = -end % (_PAGE_BYTES if tensor.nbytes >= _PAGE_ALIGNED_FROM else tensor.dtype.itemsize)
            sidecar.pieces += [bytes(padding), tensor]
            set_external_data(proto, sidecar.name, end + padding, tensor.nbytes)
            end += padding + tensor.nbytes
        elif is_new or was_external or isinstance(tensor, FileTensor):
            if was_external:
                clear_data(proto)
            if is_large:
                set_inline_data(proto, inline_data(proto)[0], wire.token(len(spliced)))
                spliced.append(tensor)
            else:
                proto.raw_data = tensor.array().tobytes()

    model = OutputFile(name, wire.splice(encode(program, store).SerializeToString(), spliced))
    return [model, sidecar] if sidecar.pieces else [model]


def _sidecar_name(program: Program, name: str) -> str:
    """The source's own pattern if it is tied to the model's name, so that two models never share a data file."""
    if len(program.files) == 2 and program.files[0].parent == program.files[1].parent:
        model, data = program.files
        ending = data.name.removeprefix(model.stem)
        if data.name != ending and ending.startswith(".") and (sidecar := Path(name).stem + ending) != name:
            return sidecar
    return f"{name}.data"
