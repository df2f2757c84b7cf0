"""The process that runs models. It reads a request and then one path on each line, and answers in lines of JSON."""

from __future__ import annotations

import dataclasses
import fcntl
import gc
import json
import os
import select
import signal
import sys
import traceback
from pathlib import Path
from typing import Any, TextIO


def main() -> None:
    gc.disable()  # It would only slow the reading of graphs. It runs while the parent is busy instead.
    _die_with_parent(int(sys.argv[1]))
    with os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1) as channel:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Runtimes print.
        try:
            _serve(json.loads(sys.stdin.readline()), channel)
        except Exception as error:
            print(
                json.dumps({"bug": f"{type(error).__name__}: {error}", "trace": traceback.format_exc()}), file=channel
            )


def _die_with_parent(lifeline: int) -> None:
    """The kernel sends SIGIO when the pipe's other end closes. That ends the process even inside native code."""
    for number in (signal.SIGIO, signal.SIGALRM):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([lifeline], [], [], 0)[0]:
        sys.exit()


def _serve(request: dict[str, Any], channel: TextIO) -> None:
    import numpy as np

    from progopt.exporter.options.fields import Options
    from progopt.exporter.verify.judge import Judge
    from progopt.exporter.verify.reference import Reference
    from progopt.optimizers.errors import ProgoptError

    def answer(**message: Any) -> None:
        print(json.dumps(message), file=channel)

    np.seterr(all="ignore")
    try:
        options = Options(**request["options"])
        judge = Judge(Reference(Path(request["source"]), options, Path(request["scratch"]), **request["allowance"]))
    except ProgoptError as error:
        for _ in sys.stdin:
            answer(error=[error.exit_code, error.message, *error.hints])
        return
    gc.collect()
    for line in sys.stdin:
        answer(started=True)
        fields = dataclasses.asdict(judge.check(Path(json.loads(line))))
        del fields["runtime"]
        answer(verdict=fields)
        gc.collect()


if __name__ == "__main__":
    main()
