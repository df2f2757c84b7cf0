"""What tract runs."""

from progopt.optimizers.targets.portable import PORTABLE

TRACT = PORTABLE._replace(name="tract", summary="the ops and spellings that tract runs", runtime="tract")
