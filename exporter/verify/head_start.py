"""How the verifier's process is started. It imports little, so that the command can do so before all else."""

from contextlib import AbstractContextManager

from progopt.optimizers.host.child import LEAN, started_early

CHECKER = f"{__package__}.child:Checker"
ENVIRONMENT = {
    LEAN: "1",
    # Large tensors go back to the system when they are freed, and come in huge pages: less memory, fewer faults.
    "GLIBC_TUNABLES": "glibc.malloc.mmap_threshold=4194304:glibc.malloc.trim_threshold=33554432:glibc.malloc.hugetlb=1",
}


def head_start() -> AbstractContextManager[None]:
    """For a caller that has its own imports still to do, and will then want a `Verifier`."""
    return started_early(CHECKER, ENVIRONMENT)
