"""The rows as Markdown tables, aligned so that they also read well in a terminal."""

from collections.abc import Callable

from benchmarks.corpus import MODELS, TOOLS
from benchmarks.results import MB, Row, Rows
from benchmarks.scale import GROWTH, LARGE, OP_COUNTS
from benchmarks.targets import targets

Table = list[list[str]]


def render(rows: Rows) -> str:
    """A section for each table that has rows."""
    sections = {
        "Targets": [["Target", "Measured", "Limit", "Verdict"], *(target.cells() for target in targets(rows))],
        "Time, in seconds": _by_tool(rows, "corpus", _field("seconds", "{:.2f}")),
        "Peak memory, in MB": _by_tool(rows, "corpus", _field("peak", "{:,.0f}", MB)),
        "Ops": _by_tool(rows, "corpus", _field("ops", "{:,.0f}")),
        "Size, in MB": _by_tool(rows, "corpus", _field("size", "{:.1f}", MB)),
        "Correctness and largest error": _by_tool(rows, "corpus", _verdict),
        "Inference time over the source's": _by_tool(rows, "latency", _field("ratio", "{:.2f}")),
        "Large weights": _large(rows),
        "Many ops": _growth(rows),
    }
    return "\n\n".join(f"### {title}\n\n{_markdown(table)}" for title, table in sections.items() if table[1:])


def _field(name: str, form: str, unit: int = 1) -> Callable[[Row], str]:
    return lambda row: form.format(row[name] / unit) if name in row else ""


def _verdict(row: Row) -> str:
    if "failure" in row:
        return str(row["failure"]).partition(":")[0]
    if "error" not in row:
        return "ok"
    return f"{'ok' if row['standard'] else 'not standard'} {row['error']:.0e}".replace("0e+00", "0")


def _by_tool(rows: Rows, part: str, cell: Callable[[Row], str]) -> Table:
    cells = {tuple(key.split("/")[1:]): cell(row) for key, row in rows.items() if key.startswith(f"{part}/")}
    tools = [tool for tool in ["source", *TOOLS] if any(cells.get((model, tool)) for model in MODELS)]
    lines = [[model, *(cells.get((model, tool), "") for tool in tools)] for model in MODELS]
    return [["Model", *tools], *(line for line in lines if any(line[1:]))]


def _large(rows: Rows) -> Table:
    table = [["Case", "Source", "`cp`", "Export", "Peak memory", "Result"]]
    for case, large in LARGE.items():
        if row := rows.get(f"large/{case}"):
            times = (f"{row[field]:.1f} s" for field in ("copy_seconds", "seconds"))
            size, peak = (f"{row[field] / MB:,.0f} MB" for field in ("source_size", "peak"))
            table.append([large.title, size, *times, peak, _verdict(row)])
    return table


def _growth(rows: Rows) -> Table:
    table = [["Model", "Ops", "Ops left", "Source", "Export", "Peak memory", "Result"]]
    for case, title in GROWTH.items():
        for ops in OP_COUNTS:
            if row := rows.get(f"growth/{case}/{ops}"):
                size, peak = (f"{row[field] / MB:,.1f} MB" for field in ("source_size", "peak"))
                left = _field("ops", "{:,.0f}")(row)
                table.append([title, f"{ops:,}", left, size, f"{row['seconds']:.1f} s", peak, _verdict(row)])
    return table


def _markdown(table: Table) -> str:
    """The first column is text, and the others are figures."""
    first, *widths = (max(3, *map(len, column)) for column in zip(*table, strict=True))
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in widths)]
    lines = ([name.ljust(first), *map(str.rjust, cells, widths)] for name, *cells in [table[0], rule, *table[1:]])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
