"""Measured rows, saved one by one so that an interrupted run can go on."""

import json
from pathlib import Path
from typing import Any

Row = dict[str, Any]
Rows = dict[str, Row]  # By keys such as "corpus/minilm/onnxsim".
MB = 10**6


class Results:
    def __init__(self, path: Path, *, again: bool = False) -> None:
        self.path = path
        self.again = again
        self.rows: Rows = json.loads(path.read_text()) if path.exists() else {}

    def lacks(self, key: str) -> bool:
        return self.again or key not in self.rows

    def add(self, key: str, row: Row) -> None:
        self.rows[key] = row
        draft = self.path.with_suffix(".tmp")
        draft.write_text(json.dumps(self.rows, indent=1))
        draft.replace(self.path)
        figures = (
            f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}" for name, value in row.items()
        )
        print(key, *figures, flush=True)
