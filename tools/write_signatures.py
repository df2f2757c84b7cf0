"""Write the table of op signatures from the installed onnx. Run it after raising `TABLED_OPSETS`."""

import json

from onnx import defs

from progopt.optimizers.onnx.model.schemas import TABLE, TABLED_OPSETS, Row, row_of


def tabled_rows() -> dict[str, list[Row]]:
    """For each standard op, the versions that hold at some tabled opset, newest first."""
    table = {}
    for name in sorted(schema.name for schema in defs.get_all_schemas() if not schema.domain):
        rows = [row for opset in reversed(TABLED_OPSETS) if (row := row_of(name, opset))]
        table[name] = list({row[0]: row for row in rows}.values())
    return table


if __name__ == "__main__":
    lines = (f'"{name}":{json.dumps(rows, separators=(",", ":"))}' for name, rows in tabled_rows().items())
    TABLE.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="ascii", newline="\n")
