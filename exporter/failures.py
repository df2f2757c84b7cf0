"""The ways in which a run ends badly although the model and the options are sound."""

from __future__ import annotations

from typing import TYPE_CHECKING

from progopt.optimizers.errors import ProgoptError
from progopt.optimizers.host.shortages import shortage

if TYPE_CHECKING:
    from progopt.exporter.reports.report import Report


class RejectedError(ProgoptError):
    """A result was made and not accepted. `report` says what it was."""

    report: Report


class GateError(RejectedError):
    """A gate failed."""

    exit_code = 1


class MismatchError(RejectedError):
    """The result differs from the source."""

    exit_code = 4


class UnverifiedError(RejectedError):
    """Verification was required and could not run."""

    exit_code = 5


class InternalError(ProgoptError):
    exit_code = 70


class Interrupted(ProgoptError):
    exit_code = 130


def explain(failure: BaseException) -> ProgoptError:
    """Any exception as the error that users see."""
    if isinstance(failure, KeyboardInterrupt):
        return Interrupted("interrupted", "Nothing was written.")
    if lack := shortage(failure):
        return lack
    if isinstance(failure, ProgoptError):
        return failure
    import traceback

    frames = traceback.extract_tb(failure.__traceback__)
    where = f" in {frames[-1].name}" if frames else ""
    return InternalError(
        f"internal error{where}: {type(failure).__name__}: {str(failure)[:300]}",
        "Nothing was written. This is a bug in progopt; please report it. PROGOPT_DEBUG=1 prints the traceback.",
    )
