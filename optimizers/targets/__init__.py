"""One small declaration for each place where a model may run. A rule never names a runtime; it asks the target."""

from pathlib import Path

from progopt.optimizers.errors import UsageError, suggest
from progopt.optimizers.targets.fewest_ops import FEWEST_OPS
from progopt.optimizers.targets.forms import Form
from progopt.optimizers.targets.portable import PORTABLE
from progopt.optimizers.targets.target import Kernel, Target

__all__ = ["FEWEST_OPS", "PORTABLE", "Form", "Kernel", "Target", "find"]


def find(name: str | None) -> Target:
    if name is None or name == PORTABLE.name:
        return PORTABLE
    from progopt.optimizers.targets.custom import read_target
    from progopt.optimizers.targets.named import NAMED

    if name.lower().endswith(".toml"):
        return read_target(Path(name), NAMED)
    if name not in NAMED:
        raise UsageError(f"unknown target '{name}'", suggest(name, NAMED), "`progopt targets` lists them all.")
    return NAMED[name]
