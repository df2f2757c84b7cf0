"""`--quantize`: which weights there are, how they are rounded, and the ops that read them afterwards."""
