"""Removes one guard at a time from the rules, and lists those whose loss no test notices.

Each test runs once as it is, which shows the guards that decided something in it. It then runs again without each of
those that no test has missed yet. What was tried is remembered until the guard's function or the test changes.
"""

import hashlib
import inspect
import json
import multiprocessing
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from multiprocessing.connection import Connection
from pathlib import Path
from types import CodeType, ModuleType

import click
import pytest
from guard_sites import SWITCH, Guard, instrument

ROOT = Path(__file__).resolve().parent.parent
RULES = (
    *(f"common/{name}.py" for name in ("affine", "dead_code", "duplicates", "rounding")),
    "onnx/rules",
    "onnx/match",
    "onnx/emit",
    "paddle/rules",
)
TABLES = (
    "tests/onnx/rules",
    "tests/common",
    *(f"tests/onnx/test_{name}.py" for name in ("normalize", "sensitivity", "magnifiers", "lost_digits")),
    *(f"tests/onnx/test_{name}.py" for name in ("portable", "matchers", "folding")),
    *(f"tests/paddle/test_{name}.py" for name in ("rules", "rounding")),
)
PATIENCE = 120  # Seconds, after which a test is taken to hang.
SLOWEST = 2  # Seconds. A test that takes longer is no table row, and too dear to repeat for each guard.
MOST_TURNS = 100_000  # A removed guard that is asked more often than this was the way out of a loop.


class Switchboard:
    """Imports the modules with a switch in each guard, and works those switches."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.modules = {str(path): instrument(path) for path in paths}
        self.guards = {guard.key: guard for _, guards in self.modules.values() for guard in guards}
        self.decisive: set[str] = set()
        self.removed: str | None = None
        self.turns = 0

    def ask(self, key: str, value: object) -> object:
        without = self.guards[key].without
        try:
            if bool(value) == without:
                return value
        except ValueError:  # An array at the end of `a and b`, which Python itself does not test.
            return value
        self.decisive.add(key)
        if key != self.removed:
            return value
        self.turns += 1
        if self.turns > MOST_TURNS:
            raise RecursionError
        return without

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if path else None
        if spec is None or spec.origin not in self.modules:
            return None
        board, code = self, self.modules[spec.origin][0]

        class Loader(SourceFileLoader):
            def get_code(self, fullname: str) -> CodeType:
                return code

            def exec_module(self, module: ModuleType) -> None:
                setattr(module, SWITCH, board.ask)
                super().exec_module(module)

        spec.loader = Loader(name, spec.origin)
        return spec


@dataclass
class Memory:
    noticed: dict[str, tuple[str, str]] = field(default_factory=dict)  # Each guard's test: its id and its digest.
    decisive: list[str] = field(default_factory=list)
    runs: list[tuple[list[str], list[str]]] = field(default_factory=list)  # These guards survived these tests.


class Trial:
    """A pytest plugin. The tests run in a forked process, which is replaced if a missing guard crashes or hangs it."""

    def __init__(self, board: Switchboard, guards: set[str], memory: Memory) -> None:
        self.board, self.guards, self.memory = board, guards, memory
        self.broken: list[str] = []
        self._has_failed, self._seconds = False, 0.0

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> pytest.TestReport:
        """In place of pytest's own, whose traceback costs more than the test."""
        assert call.when != "collect"
        failed = call.excinfo is not None
        self._has_failed |= failed
        self._seconds = call.duration if call.when == "call" else self._seconds
        return pytest.TestReport(item.nodeid, ("", 0, ""), {}, "failed" if failed else "passed", None, call.when)

    def pytest_report_teststatus(self) -> tuple[str, str, str]:
        return "", "", ""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if session.testsfailed:
            raise session.Interrupted("the tests cannot be collected")
        tests = {_digest(item): item for item in session.items}
        files = {item.nodeid.partition("::")[0] for item in session.items}
        is_whole = not session.config.getoption("keyword") and "::" not in "".join(session.config.args)
        for key, (name, digest) in list(self.memory.noticed.items()):
            if is_whole and name.partition("::")[0] in files and digest not in tests:
                del self.memory.noticed[key]
        waiting, passed = dict(tests), list[str]()
        try:
            while waiting:
                self._supervise(waiting, passed)
        finally:
            self.memory.runs.append((sorted(self.guards - self.memory.noticed.keys()), passed))
        return True

    def _supervise(self, waiting: dict[str, pytest.Item], passed: list[str]) -> None:
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe(duplex=False)
        worker = context.Process(target=self._work, args=(waiting, theirs), daemon=True)
        worker.start()
        theirs.close()
        trying = None
        for event, key in _events(ours):
            digest, item = next(iter(waiting.items()))
            trying = key if event == "trying" else None
            if event == "trying":
                self.memory.decisive += [key] * (key not in self.memory.decisive)
            elif event == "noticed":
                self.memory.noticed[key] = item.nodeid, digest
            elif event == "passed":
                passed.append(digest)
            elif event == "broken":
                self.broken.append(item.nodeid)
            if event in ("passed", "broken"):
                del waiting[digest]
        worker.join(0 if waiting else PATIENCE)
        worker.kill()
        if waiting:
            digest, item = next(iter(waiting.items()))
            if trying:
                self.memory.noticed[trying] = item.nodeid, digest
            else:
                self.broken.append(waiting.pop(digest).nodeid)

    def _work(self, tests: dict[str, pytest.Item], pipe: Connection) -> None:
        survivors = self.guards - self.memory.noticed.keys()
        runs = [(set(guards), set(digests)) for guards, digests in self.memory.runs]
        last = None
        for digest, item in tests.items():
            untried = survivors.difference(*(guards for guards, digests in runs if digest in digests))
            if untried and last:
                last.ihook.pytest_runtest_teardown(item=last, nextitem=item)
            last = item if untried else last
            if untried and (self._fails(item, None) or self._seconds > SLOWEST):
                pipe.send(("broken", ""))
                continue
            for key in sorted(untried & self.board.decisive):
                pipe.send(("trying", key))
                is_noticed = self._fails(item, key)
                survivors -= {key} if is_noticed else set()
                pipe.send(("noticed" if is_noticed else "survived", key))
            pipe.send(("passed", ""))
        if last:
            last.ihook.pytest_runtest_teardown(item=last, nextitem=None)

    def _fails(self, item: pytest.Item, removed: str | None) -> bool:
        self._has_failed, self.board.removed, self.board.turns, self.board.decisive = False, removed, 0, set()
        item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)  # So the wider fixtures stay up.
        return self._has_failed


def _events(pipe: Connection) -> Iterator[tuple[str, str]]:
    try:
        while pipe.poll(PATIENCE):
            yield pipe.recv()
    except EOFError:
        return


def _digest(item: pytest.Item) -> str:
    assert isinstance(item, pytest.Function)
    row = getattr(getattr(item, "callspec", None), "params", {})
    # The order in which a set is printed, and a function's address, differ from run to run.
    spelled = sorted(word.strip("{}(),") for word in repr(row).split() if not word.startswith("0x"))
    return hashlib.sha256(f"{item.nodeid}{spelled}{inspect.getsource(item.function)}".encode()).hexdigest()[:12]


def _report(guards: list[Guard], memory: Memory) -> float:
    survivors = [guard for guard in guards if guard.key not in memory.noticed]
    for guard in survivors:
        why = "unnoticed" if guard.key in memory.decisive else f"never {not guard.without}"
        click.echo(f"{os.path.relpath(guard.path)}:{guard.line}: {guard.function}: {why}: {guard.text}")
    share = 100 * len(survivors) / len(guards)
    click.echo(f"{len(survivors)} of {len(guards)} guards can be removed with no test failing ({share:.1f}%).")
    unnoticed = sum(guard.key in memory.decisive for guard in survivors)
    click.echo(f"{len(survivors) - unnoticed} of them decide nothing in any test, and {unnoticed} do so unnoticed.")
    return share


@click.command(help=__doc__, context_settings={"ignore_unknown_options": True})
@click.option(
    "--source", "sources", multiple=True, type=click.Path(exists=True, path_type=Path), help="File or folder."
)
@click.option("--function", help="Only the guards in this rule or function.")
@click.option("--most", default=5.0, show_default=True, help="Fail if more percent than this survive.")
@click.option("--memory", "file", default=ROOT / ".guards_cache" / "tried.json", type=click.Path(path_type=Path))
@click.option("--fresh", is_flag=True, help="Forget what was tried, as after a change to shared code.")
@click.argument("tests", nargs=-1)
def main(
    sources: Sequence[Path], function: str | None, most: float, file: Path, fresh: bool, tests: Sequence[str]
) -> None:
    places = [place.resolve() for place in sources or [ROOT / "optimizers" / folder for folder in RULES]]
    board = Switchboard([path for place in places for path in sorted(place.rglob("*.py")) or [place]])
    guards = [guard for guard in board.guards.values() if not function or guard.function == function.replace("-", "_")]
    if not guards:
        raise click.UsageError("there is no guard in that source or function")
    memory = Memory(**json.loads(file.read_text("utf-8"))) if file.exists() and not fresh else Memory()
    trial = Trial(board, {guard.key for guard in guards}, memory)
    sys.meta_path.insert(0, board)
    quiet = ["-qq", "--no-header", "--assert=plain", "-pno:logging", "-pno:cacheprovider", "-pno:faulthandler"]
    code = pytest.main([*quiet, *(tests or [str(ROOT / path) for path in TABLES])], plugins=[trial])
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(vars(memory)), "utf-8")
    for name in trial.broken:
        click.echo(f"Left out, because it is slow, fails or is skipped with every guard in place: {name}")
    sys.exit(code or _report(guards, memory) > most)


if __name__ == "__main__":
    main()
