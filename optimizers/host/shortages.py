"""The machine's refusals, told apart from faults of the model and of progopt."""

from __future__ import annotations

import errno
import re

from progopt.optimizers.errors import ProgoptError, WriteError

# How the loader, C++, protobuf and threading report it, none of which raises MemoryError.
_NO_MEMORY = "failed to map segment|cannot map zero-fill|cannot allocate memory|bad_alloc|bad allocation|arena alloc"
_NO_THREAD = "can't start new thread"


class ShortageError(ProgoptError):
    """Too little memory, or too few processes."""

    exit_code = 70


def out_of_memory() -> ShortageError:
    return ShortageError("out of memory", "Nothing was written. Give the job more memory, or try --no-verify.")


def shortage(failure: BaseException | None) -> ProgoptError | None:
    """What was lacking, if that led to this exception."""
    while failure:
        code = failure.errno if isinstance(failure, OSError) else None
        text = "" if isinstance(failure, ProgoptError) else str(failure)  # Ours quote a model's names.
        if isinstance(failure, MemoryError) or code == errno.ENOMEM or re.search(_NO_MEMORY, text, re.IGNORECASE):
            return out_of_memory()
        if code in (errno.EMFILE, errno.ENFILE) or (isinstance(failure, ImportError) and "Too many open" in text):
            return WriteError("too many open files", "Nothing was written. Raise the limit, as with: ulimit -n 256")
        if code == errno.ENOENT and "No usable temporary directory" in text:
            return WriteError("there is no temporary folder", "Nothing was written. Set TMPDIR to a writable folder.")
        if code == errno.EAGAIN or _NO_THREAD in text:
            return ShortageError(
                "cannot start a process or a thread",
                "Nothing was written. Give the job more memory or a higher limit on processes, or try --no-verify.",
            )
        failure = failure.__cause__
    return None
