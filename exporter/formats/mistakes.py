"""Files that are given in place of a model, each with its name and the fix."""

from __future__ import annotations

import re
from pathlib import Path

from progopt.optimizers.errors import ModelError

LFS_POINTER = b"version https://git-lfs"
LFS_FIX = "Run `git lfs pull` to fetch the real file."
# GraphEngine's own ModelDef in text form: its graphs hold `op`, where those of ONNX hold `node`.
GE_PROTO = (
    rb"(\xef\xbb\xbf)?(\s*(name|version|custom_version): [^\n]*+\n)*+\s*graph \{"
    rb'(\s*(name|input|output): "[^\n"]*+")*+\s*op \{'
)

_READS = "progopt reads ONNX and Paddle inference models, and GraphEngine dumps."
_TO_ONNX = "Export the model to ONNX first"
_MODEL_BESIDE = "Name the model file beside it"

# What the file starts with, what it is, and what to do. The first match counts.
_KINDS = (
    (LFS_POINTER, "a Git LFS pointer", LFS_FIX),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|meta|title|script|!--|\?xml.*<html)",
        "an HTML page",
        "The download saved a web page. Download it again from the file's raw link.",
    ),
    (rb"\s*<\?xml", "an XML document", f"If it is a server's error message, download the model again. {_READS}"),
    (rb'.{4}\x00{4}\{\s*["}]', "a safetensors file", f"It holds weights but no graph. {_TO_ONNX}."),
    (
        rb"PK\x03\x04.{26}[^\x00]{0,255}(data\.pkl|/data/0|/\.format_version)|\x80[\x02-\x05].{0,12}\x6c\xfc\x9c\x46\xf9",
        "a PyTorch checkpoint",
        f"{_TO_ONNX}, with torch.onnx.export.",
    ),
    (rb"PK(\x03\x04|\x05\x06)", "a zip archive", "Unpack it, and name the model inside."),
    (rb".{257}ustar", "a tar archive", "Unpack it, and name the model inside."),
    (
        rb"\x1f\x8b\x08|BZh[1-9]|\xfd7zXZ\x00|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a",
        "a compressed archive",
        "Unpack it, and name the model inside.",
    ),
    (
        rb"\x80[\x02-\x05][}\](c\x95]",
        "a Python pickle, such as a PyTorch checkpoint or Paddle's .pdparams",
        "progopt never opens those. Export it with torch.onnx.export or paddle.jit.save.",
    ),
    (
        rb"\x00{16}[\x02-\x7f]\x00{3}\x08",
        "a Paddle parameter file",
        f"{_MODEL_BESIDE} (.pdmodel, .json or __model__), or their folder.",
    ),
    (rb"GGUF", "a GGUF file", f"{_TO_ONNX}, from its original checkpoint."),
    (rb".{4}TFL3", "a TensorFlow Lite file", f"{_TO_ONNX}, with tf2onnx."),
    (rb"\x89HDF\r\n", "an HDF5 (Keras) file", f"{_TO_ONNX}, with tf2onnx."),
    (rb".{4}ORTM", "an onnxruntime .ort file", "Name the .onnx file that it was made from."),
    (rb"\x93NUMPY", "a NumPy array", _READS),
    (rb'(\xef\xbb\xbf)?\s*[{\[]\s*["{}\]]', "a JSON file", f'{_READS} Paddle\'s JSON programs start with "base_code".'),
    (rb"\xff\xfe.\x00.\x00|\xfe\xff\x00.\x00", "UTF-16 text", "If it is a JSON program or a dump, save it as UTF-8."),
)


def diagnose(path: Path, head: bytes) -> ModelError | None:
    """The error for a file whose first bytes show it to be something else."""
    if not head:
        return ModelError(f"{path} is an empty file, not a model", "Copy, download or export it again.")
    if path.suffix in (".data", ".onnx_data"):
        return ModelError(f"{path} is an external data file, not a model", f"{_MODEL_BESIDE} (.onnx).")
    if re.match(GE_PROTO, head) or path.match("ge_proto_*.txt"):
        return ModelError(
            f"{path} is a GraphEngine dump in GraphEngine's own form (ge_proto), which progopt does not read",
            "Name the ge_onnx_*.pbtxt file of the same stage, which is dumped beside it.",
        )
    for signature, kind, fix in _KINDS:
        if re.match(signature, head, re.DOTALL):
            return ModelError(f"{path} is {kind}, not a model", fix)
    return None


def unrecognized(path: Path, head: bytes) -> ModelError:
    if not any(head):
        return ModelError(f"{path} starts with zeros, so it is not a model", "Copy or download it again, in full.")
    if head.isascii() and b"\0" not in head:
        return ModelError(f"{path} is a text file, not a model: it starts with {head[:60].decode()!r}", _READS)
    return ModelError(f"{path} is not a model: its format is unknown, or it is damaged", _READS)
