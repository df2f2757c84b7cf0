"""Check in a real runtime that two models compute the same. Only a child process loads the runtime."""

from progopt.exporter.verify.bisection import blame
from progopt.exporter.verify.verdict import Verification
from progopt.exporter.verify.verifier import RUNTIME_NAMES, RuntimeCrash, Verifier

__all__ = ["RUNTIME_NAMES", "RuntimeCrash", "Verification", "Verifier", "blame"]
