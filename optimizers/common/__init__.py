"""Passes that know no dialect."""

FAMILIES = ("dead_code", "duplicates")
