"""Spellings that some targets handle worse than the source's, though they have all the ops."""

import enum


class Form(enum.StrEnum):
    FUSED_ATTENTION = "an Attention op in place of MatMul, Softmax and MatMul"


ON_REQUEST = frozenset([Form.FUSED_ATTENTION])  # As is every op outside the standard domain.
