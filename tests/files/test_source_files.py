"""Files that weights are read from, while something else happens to them."""

import os
import threading

import numpy as np
import pytest

from progopt.optimizers.errors import ModelError
from progopt.optimizers.host import system
from progopt.optimizers.ir import files
from progopt.optimizers.ir.files import FileTensor, SourceFile


def source_file(path, content):
    path.write_bytes(content)
    os.utime(path, (0, 0))
    return SourceFile(path)


@pytest.mark.parametrize(
    "read",
    [
        lambda file: FileTensor(file, 0, np.dtype("uint8"), (file.size,)).array(),
        lambda file: list(file.stream(0, file.size)),
    ],
    ids=["array", "copy"],
)
def test_a_file_that_is_rewritten_at_the_same_size(tmp_path, read):
    file = source_file(tmp_path / "w", b"a" * 5000)
    file.path.write_bytes(b"b" * 5000)
    with pytest.raises(ModelError, match="changed while it was being read"):
        read(file)


def test_another_thread_does_not_close_a_file_during_a_read(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_MOST_OPEN_FILES", 1)
    monkeypatch.setattr(SourceFile, "_open", type(SourceFile._open)())
    file, others, read_at = source_file(tmp_path / "w", b"ours"), [], system.read_at

    def open_others():
        others.extend(source_file(tmp_path / name, b"else") for name in "ab")

    def read_late(*args):
        thread = threading.Thread(target=open_others)
        thread.start()
        thread.join()
        return read_at(*args)

    monkeypatch.setattr(system, "read_at", read_late)
    assert file.read(0, 4) == b"ours"
