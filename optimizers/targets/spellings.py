"""Ways to use an op that some runtimes refuse or miscompute, though they have the op. `lacks` holds them."""

import enum


class Spelling(enum.StrEnum):
    OPS_ON_CONSTANTS = "an op whose operands are all constant"
