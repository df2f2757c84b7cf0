"""What ncnn, through pnnx runs."""

from progopt.optimizers.targets.portable import PORTABLE

NCNN = PORTABLE._replace(
    name="ncnn", summary="the ops and spellings that ncnn, through pnnx runs", runtime="ncnn", needs_fixed_sizes=True
)
