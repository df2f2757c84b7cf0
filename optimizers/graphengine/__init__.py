"""Graph dumps of Ascend's GraphEngine."""

FAMILIES = ["references"]
