"""The rule families. Rules match on the kinds and operand roles of `signatures`, so they serve both dialects."""
