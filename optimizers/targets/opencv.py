"""What OpenCV runs."""

from progopt.optimizers.targets.portable import PORTABLE

OPENCV = PORTABLE._replace(name="opencv", summary="the ops and spellings that OpenCV 5 runs", runtime="opencv")
OPENCV4 = PORTABLE._replace(
    name="opencv4", summary="the ops and spellings that OpenCV 4 runs", runtime="opencv4", needs_fixed_sizes=True
)
