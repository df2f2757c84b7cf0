"""The export pipeline: reading, writing, verification, reports and gates."""
