"""What tract runs with sizes left free. Tried with 0.23."""

from progopt.optimizers.targets.portable import PORTABLE
from progopt.optimizers.targets.quantized import Reads
from progopt.optimizers.targets.spellings import Spelling

TRACT = PORTABLE._replace(
    name="tract",
    summary="the ops and spellings that tract runs",
    runtime="tract",
    quantized=Reads.PAIRS,
    lacks=frozenset([
        "CenterCropPad",
        Spelling.UNNAMED_SIZE,
        Spelling.UNPROVED_CONCAT,
        Spelling.FLATTENED_FREE_SIZES,
        Spelling.UNPROVED_RESHAPE,
        Spelling.BROADCASTING_AND,
        Spelling.CONSTANT_OF_FREE_SIZE,
        Spelling.RESIZE_TO_FREE_SIZE,
        Spelling.BARE_RECURRENT_OPERANDS,
        Spelling.INTEGER_CUMSUM,
    ]),
)  # fmt: skip
