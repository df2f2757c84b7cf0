"""The default, for an unknown next tool: no op or form that a common one handles worse than the source's."""

from progopt.optimizers.targets.fewest_ops import FEWEST_OPS

PORTABLE = FEWEST_OPS._replace(
    name="portable",
    summary="no op or form that a common runtime, converter or quantizer handles worse than the source's",
)
