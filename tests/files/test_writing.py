import itertools

import numpy as np
import pytest

from progopt.exporter.formats.base import OutputFile
from progopt.exporter.output import writing
from progopt.optimizers.host import system
from progopt.optimizers.ir import ArrayTensor

MEGABYTE = 1 << 20


def written(path, monkeypatch, seconds_per_write, pieces):
    """The ranges whose pages were asked for, with a clock that says how long each write took."""
    readings = itertools.chain.from_iterable((0, seconds) for seconds in seconds_per_write)
    requests, request_pages = [], system.request_pages

    def record(descriptor, offset, size):
        requests.append((offset, size))
        request_pages(descriptor, offset, size)

    monkeypatch.setattr(writing, "thread_time", lambda: next(readings))
    monkeypatch.setattr(system, "request_pages", record)
    file = OutputFile(path.name, pieces)
    writing.write_new(path, file, lambda count: None)
    assert path.read_bytes() == b"".join(file.stream())
    return requests


@pytest.mark.parametrize(
    ("slow", "asked"),
    [("........", "........"), ("x.x.xx..", "........"), ("xxxxxxxx", "...xxxxx"), ("xxxx....", "...xxx..")],
)
def test_pages_are_asked_for_only_while_writes_are_slow(tmp_path, monkeypatch, slow, asked):
    pieces = [bytes([index]) * MEGABYTE for index in range(len(slow))]
    requests = written(tmp_path / "file", monkeypatch, [mark == "x" for mark in slow], pieces)
    assert requests == [(index * MEGABYTE, MEGABYTE) for index, mark in enumerate(asked) if mark == "x"]


def test_a_large_file_is_whole_when_two_threads_ask_for_pages(tmp_path, monkeypatch):
    numbers = np.random.default_rng(0).integers(1 << 62, size=(9, 500_001))
    pieces = [piece for row in numbers for piece in (b"odd", b"", ArrayTensor(row))]
    monkeypatch.setattr(writing, "_SLOW_SECONDS_PER_BYTE", -1)
    assert written(tmp_path / "file", monkeypatch, itertools.repeat(0), pieces)
