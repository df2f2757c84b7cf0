"""Bounds on what a model may ask of progopt. All are far above real models."""

# Past these, a model is refused.
NESTING_DEPTH = 24
OPS = 2_000_000
TENSOR_BYTES = 1 << 40
HELD_BYTES = (1 << 31) - 1  # Of sparse weights, and others that are written into the model file: it holds no more.
RANK = 32
INPUT_RANK = 64  # What numpy can hold.

# Past these, a rewrite is declined.
ROUNDS = 40
FOLD_BYTES = 16 << 20
FOLD_SECONDS = 20
FOLD_SECONDS_AGAIN_EVERY_BYTES = 256 << 20  # Of weights.
FOLD_PROCESS_BYTES = 1 << 30
RECIPE_DEPTH = 48

# The files may grow by 1% plus 32 kB; the rest of that is left for names and alignment.
GROWTH_SHARE = 0.008
GROWTH_BYTES = 28_000

# Past these, a model is not verified. Both grow with the size of its files; docs/verification.md says how.
VERIFY_SECONDS = 20
VERIFY_BYTES = 512 << 20
