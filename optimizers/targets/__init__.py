"""One small declaration for each place where a model may run. A rule never names a runtime; it asks the target."""

from progopt.optimizers.targets.fewest_ops import FEWEST_OPS
from progopt.optimizers.targets.forms import Form
from progopt.optimizers.targets.target import Kernel, Target

__all__ = ["FEWEST_OPS", "Form", "Kernel", "Target"]
