import gzip
import io
import os
import pickle
import struct
import subprocess
import sys
import tarfile
import zipfile

import pytest

from progopt.exporter import formats
from progopt.exporter.formats import detect
from progopt.optimizers.errors import ModelError
from tests.files.helpers import copy, download_cache, linear, put, seed_of

ONNX = linear().SerializeToString()
PROGRAM_DESC = b"\x0a\x0d\x08\x00\x10" + b"\xff" * 9 + b"\x01"
PIR = b'{"base_code":{"magic":"pir"}}'
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 90000000\n"


def zipped(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, ONNX)
    return buffer.getvalue()


def safetensors(length):
    return struct.pack("<Q", length) + b'{"w":{"dtype":"F32"}}'.ljust(length)


MISTAKES = {
    "lfs": (LFS, "Git LFS pointer.*git lfs pull"),
    "html": (b"\n<!DOCTYPE html><html>Sign in", "an HTML page"),
    "html with a mark": (b"\xef\xbb\xbf<html lang='en'>", "an HTML page"),
    "xml": (b"<?xml version='1.0'?><Error>AccessDenied</Error>", "an XML document"),
    "empty": (b"", "an empty file"),
    "truncated": (ONNX[:2000], "is truncated"),
    "one byte": (ONNX[:1], "is truncated"),
    "safetensors": (safetensors(64), "a safetensors file"),
    "safetensors that starts like ONNX": (safetensors(0x120108), "a safetensors file"),
    "pytorch": (zipped("archive/data.pkl"), "a PyTorch checkpoint"),
    "old pytorch": (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "is a PyTorch checkpoint"),
    "pickle": (pickle.dumps({"w": 1}), "a Python pickle"),
    "zip": (zipped("model.onnx"), "a zip archive"),
    "tar": (tarfile.TarInfo("model.onnx").tobuf() + ONNX, "a tar archive"),
    "gzip": (gzip.compress(ONNX), "a compressed archive"),
    "parameters": (bytes(16) + b"\x04\0\0\0\x08\x05\x10\x01" + bytes(4), "a Paddle parameter file"),
    "gguf": (b"GGUF\x03\0\0\0", "a GGUF file"),
    "tflite": (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
    "config": (b'{\n  "architectures": []}', "a JSON file"),
    "text": (b"Entry not found", "a text file.*Entry not found"),
    "ge_proto": (b'graph {\n  name: "g"\n  input: "x:0"\n  op {\n    name: "x"', "own form.*ge_onnx_"),
    "ge_proto with a name": (b'name: "m"\r\nversion: 1\r\ngraph {\r\n  op {\r\n', "own form.*ge_onnx_"),
    "zeros": (bytes(5000), "starts with zeros"),
    "noise": (bytes(range(255, 0, -1)), "format is unknown"),
}


@pytest.mark.parametrize(("content", "message"), MISTAKES.values(), ids=list(MISTAKES))
@pytest.mark.parametrize("name", ["model.onnx", ""], ids=["file", "folder"])
def test_the_mistake_is_named_with_a_fix(tmp_path, content, message, name):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=f"(?s){message}") as caught:
        formats.load(tmp_path / name)
    assert caught.value.hints


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (ONNX, "onnx"),
        (ONNX[2:] + ONNX[:2], "onnx"),
        (PROGRAM_DESC, "programdesc"),
        (PIR, "pir"),
        (b'\xef\xbb\xbf{\r\n  "base_code": {}}', "pir"),
        (b"# A dump\nir_version: 4\ngraph {}", "graphengine"),
    ],
    ids=range(6),
)
def test_the_format_is_told_by_content(tmp_path, content, name):
    (path := tmp_path / "model.bin").write_bytes(content)
    assert detect.format_of(path) == name


FOLDERS = {
    "among other files": ({"m.onnx": ONNX, "config.json": b"{}", "._m.onnx": ONNX}, "", "m.onnx"),
    "paddle 1.x": ({"__model__": PROGRAM_DESC, "__params__": bytes(30)}, "", "__model__"),
    "prefix": ({"m.v1.pdmodel": PROGRAM_DESC, "m.v1.json": b"{}", "n.json": PIR}, "m.v1", "m.v1.pdmodel"),
    "pir prefix": ({"m.json": PIR}, "m", "m.json"),
    "prefix beside a folder": ({"m.json": PIR, "m/log.txt": b""}, "m", "m.json"),
}
WRONG_FOLDERS = {
    "none": ({"config.json": b"{}"}, "", "holds no model"),
    "weights alone": ({"model.safetensors": b""}, "", "Export model.safetensors to ONNX"),
    "one level down": ({"onnx/m.onnx": ONNX}, "", "subfolders: onnx"),
    "several": ({"a.onnx": ONNX, "b.json": PIR}, "", "several models: a.onnx, b.json"),
    "two under a prefix": ({"m.pdmodel": PROGRAM_DESC, "m.json": PIR}, "m", "several models"),
    "a typo": ({"model.onnx": ONNX}, "modle.onnx", "Did you mean .*model.onnx"),
    "under a file": ({"a": b""}, "a/m.onnx", "no such file"),
    "a long name": ({}, "m" * 300, "cannot read"),
    "the data file": ({"m.onnx.data": b"\x08\x01\x12"[::-1]}, "m.onnx.data", "external data file"),
}


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)


@pytest.mark.parametrize(("files", "source", "expected"), FOLDERS.values(), ids=list(FOLDERS))
def test_a_folder_or_prefix_stands_for_its_model(tmp_path, files, source, expected):
    fill(tmp_path, files)
    assert detect.model_file(tmp_path / source) == tmp_path / expected


@pytest.mark.parametrize(("files", "source", "message"), WRONG_FOLDERS.values(), ids=list(WRONG_FOLDERS))
def test_a_path_that_stands_for_no_one_model(tmp_path, files, source, message):
    fill(tmp_path, files)
    with pytest.raises(ModelError, match=message):
        formats.load(tmp_path / source)


def test_a_broken_link_and_a_pipe(tmp_path):
    (tmp_path / "link.onnx").symlink_to("gone")
    os.mkfifo(tmp_path / "pipe.onnx")
    for name, message in (("link.onnx", "broken link"), ("pipe.onnx", "not a regular file"), ("", "no model")):
        with pytest.raises(ModelError, match=message):
            formats.load(tmp_path / name)


@pytest.mark.parametrize("name", ["my model (v2).onnx", "模型 é.onnx", "-[a]*.onnx"])
def test_names_with_spaces_or_other_scripts(tmp_path, name):
    source = put(tmp_path / name / name, data=f"{name}.data")
    assert seed_of(copy(source, tmp_path / f"out {name}" / f"new {name}")[0]) == 0


def test_a_read_only_download_cache(tmp_path):
    model = download_cache(tmp_path / "cache")
    for path in (tmp_path / "cache").rglob("*"):
        path.chmod(0o555)
    for source in (model, model.parent):
        written = copy(source, f"{tmp_path}/out/")
        assert [path.name for path in written] == ["model.onnx", "model.onnx_data"]
        assert seed_of(written[0]) == 0


def test_only_the_format_in_use_is_imported(tmp_path):
    script = "import sys; from progopt.exporter import formats; formats.load(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, put(tmp_path / "m.onnx")], text=True)
    loaded = loaded.replace("targets.onnxruntime", "")  # A declaration, not the runtime.
    assert "formats.onnx" in loaded
    assert not any(word in loaded for word in ("paddle", "graphengine", "onnxruntime"))
