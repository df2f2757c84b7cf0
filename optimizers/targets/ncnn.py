"""What ncnn runs of that which its converter, pnnx, makes of a model. Tried with the releases of 2026-10."""

from progopt.optimizers.targets.portable import PORTABLE
from progopt.optimizers.targets.quantized import Reads
from progopt.optimizers.targets.spellings import Spelling

# It computes in floats alone. pnnx drops a single axis that is an operand, as ReduceSum's is from opset 13 on.
_LACKING = """
And ArgMax ArgMin Attention CenterCropPad CumSum DequantizeLinear Einsum Equal GatherElements GatherND Greater
GreaterOrEqual IsInf IsNaN Less LessOrEqual LpNormalization Mean NonMaxSuppression NonZero Not OneHot Or QuantizeLinear
Range ReduceSum ReduceSumSquare ScatterElements ScatterND Softsign SpaceToDepth Sum ThresholdedRelu Tile TopK Trilu
Where Xor
"""

NCNN = PORTABLE._replace(
    name="ncnn",
    summary="the ops and spellings that ncnn runs, through pnnx",
    runtime="ncnn",
    quantized=Reads.NOTHING,
    needs_fixed_sizes=True,
    reads_external_data=False,
    opsets=range(18),  # From 18 on, the axes of every reduction are an operand.
    lacks=frozenset([
        *_LACKING.split(),
        Spelling.OPS_ON_CONSTANTS,
        Spelling.INTEGER_ARITHMETIC,
        Spelling.CAST_INTEGER_INPUT,
        Spelling.COMPUTED_INDICES,
        Spelling.NAN_GUARD,
        Spelling.QUANTIZED_ACTIVATION,
        Spelling.QUANTIZED_WEIGHT,
        Spelling.HIGH_RANK,
        Spelling.BROADCAST_BATCH,
        Spelling.RESHAPED_BATCH,
        Spelling.INDEX_LIST,
        Spelling.STRIDED_SLICE,
        Spelling.IMPLIED_ATTRIBUTES,
        Spelling.SHAPED_NUMBER,
        Spelling.BARE_RECURRENCE,
        Spelling.BLOCKS_BEFORE_CHANNELS,
        Spelling.SLOPES_ACROSS_CHANNELS,
        Spelling.OVERHANGING_POOL,
        Spelling.POWER_OF_NEGATIVES,
        Spelling.GEMM_OF_ACTIVATIONS,
        Spelling.NORM_OF_SEQUENCES,
    ]),
)  # fmt: skip
