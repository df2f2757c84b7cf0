import errno
import itertools
import json
import os
import resource
import shutil
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from progopt.exporter import formats
from progopt.exporter.formats.base import Layout, OutputFile
from progopt.exporter.output.destination import Destination
from progopt.exporter.output.staging import staged, write_file
from progopt.optimizers.errors import ModelError, WriteError
from tests.files.helpers import contents, copy, download_cache, linear, names, prepare, put, seed_of, weight

PAIR = ["m.onnx", "m.onnx.data"]
LAYOUTS = pytest.mark.parametrize(("old_data", "external"), [*itertools.product([None, "m.onnx.data"], [False, True])])


@pytest.fixture
def new(tmp_path):
    return put(tmp_path / "src" / "m.onnx", linear(2), "m.onnx.data")


@pytest.fixture
def old(tmp_path):
    return put(tmp_path / "out" / "m.onnx", linear(1), "m.onnx.data")


def before_each_step(patch, action):
    """Call `action` ahead of everything that changes a folder."""
    is_busy = False

    def hooked(function):
        def call(*args, **kwargs):
            nonlocal is_busy
            if not is_busy:
                is_busy = True
                try:
                    action(function.__name__)
                finally:
                    is_busy = False
            return function(*args, **kwargs)

        return call

    for name in ("replace", "link", "unlink", "rmdir", "mkdir"):
        patch.setattr(os, name, hooked(getattr(os, name)))


def test_the_staged_model_loads_and_can_be_rewritten(new, old, tmp_path):
    destination, files = prepare(new, old)
    counts = []
    with staged(destination) as staging:
        assert seed_of(staging.write(files, counts.append)) == 2
        assert seed_of(staging.write(prepare(put(tmp_path / "3.onnx", linear(3)), old)[1])) == 3
        assert seed_of(old) == 1
        assert staging.commit() == [old]
    assert (seed_of(old), names(old.parent)) == (3, ["m.onnx"])
    assert sum(counts) == sum(file.size for file in files)


def test_weights_of_several_pieces_are_whole(tmp_path):
    model = linear()
    model.graph.initializer.extend(weight(f"large{size}", size, size=size) for size in (600, 2100, 30, 1500))
    source = put(tmp_path / "m.onnx", model)
    assert copy(source, tmp_path / "n.onnx")[0].read_bytes() == source.read_bytes()


def test_without_a_commit_not_even_a_folder_is_left(new, tmp_path):
    destination, files = prepare(new, f"{tmp_path}/a/b/")
    with staged(destination) as staging:
        staging.write(files)
    assert not (tmp_path / "a").exists()


@LAYOUTS
def test_a_failure_after_the_commit_undoes_it(new, tmp_path, old_data, external):
    old = put(tmp_path / "out" / "m.onnx", linear(1), old_data)
    before = contents(tmp_path)
    destination, files = prepare(new, old, external)
    with pytest.raises(KeyboardInterrupt), staged(destination) as staging:  # noqa: PT012
        staging.write(files)
        staging.commit()
        raise KeyboardInterrupt
    assert contents(tmp_path) == before


def test_a_full_disk_loses_nothing(old):
    before, limit = contents(old.parent), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limit[1]))
    try:
        with pytest.raises(WriteError, match="Free some disk space"):
            copy(old, old)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    assert contents(old.parent) == before


@LAYOUTS
@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")], ids=repr)
def test_a_failure_at_any_rename_leaves_the_old_files(new, tmp_path, monkeypatch, old_data, external, failure):
    old = put(tmp_path / "out" / "m.onnx", linear(1), old_data)
    before = contents(tmp_path)
    for failing in itertools.count():
        renames = itertools.count()

        def fail(step, failing=failing, renames=renames):
            if step == "replace" and next(renames) == failing:
                raise failure

        with monkeypatch.context() as patch:
            before_each_step(patch, fail)
            try:
                copy(new, old, external)
                break
            except (KeyboardInterrupt, WriteError):
                assert contents(tmp_path) == before
    assert failing >= 2
    assert seed_of(old) == 2


def test_a_second_ctrl_c_does_not_cut_the_clean_up_short(new, old, monkeypatch):
    before = contents(old.parent)
    destination, files = prepare(new, old)
    with pytest.raises(KeyboardInterrupt), monkeypatch.context() as patch, staged(destination) as staging:  # noqa: PT012
        staging.write(files)
        staging.commit()
        before_each_step(patch, lambda _: signal.raise_signal(signal.SIGINT))
        raise KeyboardInterrupt
    assert contents(old.parent) == before


@LAYOUTS
def test_a_kill_at_any_step_leaves_one_whole_model(new, tmp_path, monkeypatch, old_data, external):
    old = put(tmp_path / "out" / "m.onnx", linear(1), old_data)
    states = []  # A copy of the folder is what a kill at that moment leaves.
    with monkeypatch.context() as patch:
        before_each_step(patch, lambda _: states.append(shutil.copytree(old.parent, tmp_path / f"s{len(states)}")))
        copy(new, old, external)
    seen = set()
    for folder in states:
        seed = seed_of(folder / "m.onnx")
        seen.add(seed)
        copy(folder / "m.onnx", folder / "m.onnx", external_data=True)
        assert (seed_of(folder / "m.onnx"), names(folder)) == (seed or 1, PAIR)
    assert seen == ({1, 2, None} if old_data or external else {1, 2})


def test_a_later_export_clears_what_a_killed_process_left(new, old):
    script = """
import os, sys
from tests.files.helpers import prepare, staged
destination, files = prepare(*sys.argv[1:])
with staged(destination) as staging:
    staging.write(files, lambda _: os.kill(os.getpid(), 9))
"""
    child = subprocess.run([sys.executable, "-c", script, new, old], cwd=Path(__file__).parents[2])
    assert (child.returncode, seed_of(old)) == (-signal.SIGKILL, 1)
    assert names(old.parent) != PAIR
    copy(new, old)
    assert names(old.parent) == PAIR


@pytest.mark.parametrize("name", ["../outside/planted", "link/planted"])
def test_a_journal_that_came_with_a_download_moves_nothing_out(tmp_path, name):
    folder, outside = tmp_path / "model", tmp_path / "outside"
    planted = Path(os.path.normpath(folder / ".progopt-x" / "old" / name))
    for path in (planted.parent, folder / ".progopt-x" / "old", outside):
        path.mkdir(parents=True, exist_ok=True)
    planted.touch()
    (folder / "link").symlink_to(outside)
    (folder / ".progopt-x" / "journal").write_text(json.dumps([["m.onnx"], [name]]))
    with pytest.raises(ModelError, match="no model"):
        formats.load(folder)
    assert names(outside) == []


def test_an_export_in_progress_is_not_taken_for_a_killed_one(new, old):
    destination, files = prepare(new, old)
    with staged(destination) as staging:
        staging.write(files)
        copy(old, old)
        staging.commit()
    assert (seed_of(old), names(old.parent)) == (2, PAIR)


def test_exports_to_one_destination_do_not_mix(tmp_path, old):
    sources = [put(tmp_path / f"s{seed}" / "m.onnx", linear(seed), "m.onnx.data") for seed in range(2, 6)]
    with ThreadPoolExecutor(len(sources)) as pool:
        for _ in range(10):
            list(pool.map(lambda source: copy(source, old), sources))
            assert seed_of(old) in range(2, 6)
            assert names(old.parent) == PAIR


def test_new_files_follow_the_umask_and_replaced_ones_keep_their_mode(new, tmp_path):
    umask = os.umask(0o027)
    try:
        model, data = copy(new, f"{tmp_path}/out/")
        data.chmod(0o600)
        copy(new, model)
    finally:
        os.umask(umask)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (model.parent, model, data)] == [0o750, 0o640, 0o600]


def test_a_data_file_does_not_grow(new, old):
    for source in (new, old, old):
        copy(source, old)
        assert contents(old.parent) == contents(new.parent)


@pytest.mark.parametrize("data", ["m.onnx.data", "weights.bin", "parts/w.bin"])
def test_the_old_data_file_goes_with_its_model(new, tmp_path, data):
    (tmp_path / "out" / data).parent.mkdir(parents=True)
    old = put(tmp_path / "out" / "m.onnx", linear(1), data)
    (old.parent / "notes.txt").touch()
    copy(new, old, external_data=False)
    assert names(old.parent) == ["m.onnx", "notes.txt"]


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("is_source", [False, True])
def test_a_data_file_that_another_model_needs_stays(new, old, external, is_source):
    other = Path(shutil.copy(old, old.with_name("backup.onnx")))
    copy(other if is_source else new, old, external)
    assert (seed_of(other), seed_of(old)) == (1, 1 if is_source else 2)
    assert len(names(old.parent)) == 3 + external


def test_a_fixed_name_that_another_model_needs_is_refused(old):
    before = contents(old.parent)
    with pytest.raises(WriteError, match=r"overwrite m\.onnx\.data"):  # noqa: PT012, SIM117
        with staged(Destination(old.parent, Layout("n.onnx"))) as staging:
            staging.write([OutputFile("n.onnx", [b"graph"]), OutputFile("m.onnx.data", [b"weights"])])
            staging.commit()
    assert contents(old.parent) == before


def test_a_data_file_keeps_its_own_name_unless_that_is_taken(tmp_path):
    source = put(tmp_path / "src" / "m.onnx", linear(1), "weights.bin")
    for _ in range(2):
        assert copy(source, f"{tmp_path}/a/")[1].name == "weights.bin"
    (tmp_path / "weights.bin").write_text("mine")
    assert copy(source, tmp_path)[1].name == "m.onnx.data"
    assert (tmp_path / "weights.bin").read_text() == "mine"


def test_a_model_cannot_have_a_script_written(tmp_path):
    copy(put(tmp_path / "src" / "m.onnx", data="conftest.py"), f"{tmp_path}/out/")
    assert names(tmp_path / "out") == PAIR


@pytest.mark.parametrize("external", [False, True])
def test_an_export_onto_links_leaves_the_blobs_alone(tmp_path, external):
    model = download_cache(tmp_path)
    blobs = contents(tmp_path / "blobs")
    copy(model, model, external)
    assert contents(tmp_path / "blobs") == blobs
    assert not any(path.is_symlink() for path in model.parent.iterdir())
    assert seed_of(model) == 0


def test_a_small_file_is_written_whole_or_not_at_all(tmp_path, monkeypatch):
    write_file(tmp_path / "a" / "report.json", b"first")

    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left")

    monkeypatch.setattr(os, "replace", fail)
    for folder in "ab":
        with pytest.raises(WriteError, match="No space left"):
            write_file(tmp_path / folder / "report.json", b"second")
    assert contents(tmp_path) == {"a": False, "a/report.json": b"first"}
