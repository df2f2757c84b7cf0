"""Measured rows, saved as they come so that an interrupted run can go on."""

import json
from pathlib import Path
from typing import Any

Row = dict[str, Any]
Rows = dict[str, Row]  # By keys such as "corpus/minilm/onnxsim": the part, its subject, and the tool.
MB = 10**6


class Results:
    def __init__(self, path: Path, *, again: bool = False) -> None:
        self.path = path
        self.again = again
        self.rows: Rows = json.loads(path.read_text()) if path.exists() else {}

    def lacks(self, subject: str) -> bool:
        return self.again or not any(key.startswith(f"{subject}/") for key in self.rows)

    def add(self, subject: str, rows: Rows) -> None:
        """All tools at once, so that those which are compared were measured side by side."""
        self.rows |= {f"{subject}/{tool}": row for tool, row in rows.items()}
        draft = self.path.with_suffix(".tmp")
        draft.write_text(json.dumps(self.rows, indent=1))
        draft.replace(self.path)
