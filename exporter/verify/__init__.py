"""Check in a real runtime that two models compute the same. Only a child process loads the runtime."""

from progopt.exporter.verify.bisection import blame
from progopt.exporter.verify.verdict import Verification
from progopt.exporter.verify.verifier import RuntimeCrash, Verifier

__all__ = ["RuntimeCrash", "Verification", "Verifier", "blame"]
