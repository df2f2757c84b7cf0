"""What OpenVINO runs."""

from progopt.optimizers.targets.portable import PORTABLE

OPENVINO = PORTABLE._replace(name="openvino", summary="the ops and spellings that OpenVINO runs", runtime="openvino")
