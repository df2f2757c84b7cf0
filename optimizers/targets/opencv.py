"""What OpenCV's dnn module runs. Tried with 5.1 and 4.12, which have different engines."""

from progopt.optimizers.targets.portable import PORTABLE
from progopt.optimizers.targets.quantized import Reads
from progopt.optimizers.targets.spellings import Spelling

_BOTH_LACK = frozenset(["Einsum", Spelling.HARD_SIGMOID_GATE, Spelling.QUANTIZED_ACTIVATION, Spelling.QUANTIZED_WEIGHT])
_FOUR_LACKS = """
Attention CenterCropPad GatherElements GatherND GridSample IsInf IsNaN LpNormalization Mean NonMaxSuppression NonZero
OneHot RMSNormalization Range RotaryEmbedding Sum Swish Tile Trilu
"""

OPENCV = PORTABLE._replace(
    name="opencv",
    summary="the ops and spellings that OpenCV 5 runs",
    runtime="opencv",
    quantized=Reads.NOTHING,
    lacks=_BOTH_LACK | {Spelling.TABLE_ADDED_TO_PRODUCT, Spelling.NORM_OF_SEQUENCES},
)
OPENCV4 = PORTABLE._replace(
    name="opencv4",
    summary="the ops and spellings that OpenCV 4 runs",
    runtime="opencv4",
    quantized=Reads.PAIRS,
    needs_fixed_sizes=True,
    reads_external_data=False,
    lacks=_BOTH_LACK | {
        *_FOUR_LACKS.split(),
        Spelling.OPS_ON_CONSTANTS,
        Spelling.UNREAD_INPUT,
        Spelling.INTEGER_ARITHMETIC,
        Spelling.NAN_GUARD,
        Spelling.BARE_RECURRENT_OPERANDS,
        Spelling.MIRRORED_SEQUENCE,
        Spelling.SLOPES_ACROSS_CHANNELS,
        Spelling.OVERHANGING_POOL,
        Spelling.PADDED_AVERAGE,  # Whether it counts the padding depends on the name of the model's producer.
        Spelling.UNEVENLY_PADDED_SEQUENCE,
        Spelling.SEVERAL_NEW_AXES,
    },
)  # fmt: skip
