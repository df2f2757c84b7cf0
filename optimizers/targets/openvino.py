"""What OpenVINO runs. Tried with 2026.5 on the CPU."""

from progopt.optimizers.targets.portable import PORTABLE
from progopt.optimizers.targets.quantized import Reads
from progopt.optimizers.targets.spellings import Spelling

OPENVINO = PORTABLE._replace(
    name="openvino",
    summary="the ops and spellings that OpenVINO runs",
    runtime="openvino",
    quantized=Reads.PAIRS | Reads.BLOCKS,
    lacks=frozenset([Spelling.QUANTIZED_ACTIVATION]),  # Its integer kernels round in other places than the model says.
)
