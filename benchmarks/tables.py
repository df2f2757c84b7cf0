"""The rows as Markdown tables, aligned so that they also read well in a terminal."""

from collections.abc import Callable

from benchmarks.catalog import CORPUS, COUNTED, QUANTIZERS, REACHING, RUNTIMES, TIMED, ZOO
from benchmarks.results import MB, Row, Rows
from benchmarks.scale import GROWTH, LARGE, OP_COUNTS
from benchmarks.targets import targets

Table = list[list[str]]


def render(rows: Rows) -> str:
    """A section for each table that has rows."""
    sections = {
        "Targets": [["Target", "Measured", "Limit", "Verdict"], *(target.cells() for target in targets(rows))],
        "Time, in seconds": _by_tool(rows, TIMED, _field("seconds", "{:.2f}")),
        "Peak memory, in MB": _by_tool(rows, TIMED, _field("peak", "{:,.0f}", MB)),
        "Ops on the corpus": _by_tool(rows, ["source", *COUNTED], _ops),
        "Ops on the zoo": _by_tool(rows, ["source", *COUNTED], _ops, "zoo"),
        "Size, in MB": _by_tool(rows, ["source", *COUNTED], _field("size", "{:.1f}", MB)),
        "Correctness and largest error": _by_tool(rows, COUNTED, _verdict),
        "Inference time over the source's": _by_tool(rows, ["progopt"], _field("latency", "{:.2f}")),
        "Reach: zoo models that run right": _reach(rows),
        "Quantization": _quantization(rows),
        "Large weights": _large(rows),
        "Many ops": _growth(rows),
    }
    return "\n\n".join(f"### {title}\n\n{_markdown(table)}" for title, table in sections.items() if table[1:])


def headlines(rows: Rows) -> str:
    lines = [[target.headline, target.cells()[1] or "not run"] for target in targets(rows) if target.headline]
    return _markdown([["Measure", "Result"], *lines])


def _ops(row: Row) -> str:
    return _verdict(row) if "failure" in row else f"{row['ops']:,}"


def _field(name: str, form: str, unit: int = 1) -> Callable[[Row], str]:
    return lambda row: form.format(row[name] / unit) if name in row else ""


def _verdict(row: Row) -> str:
    if "failure" in row:
        return str(row["failure"]).partition(":")[0]
    if "error" not in row:
        return "ok"
    return f"{'ok' if row['standard'] else 'not standard'} {row['error']:.0e}".replace("0e+00", "0")


def _by_tool(rows: Rows, tools: list[str], cell: Callable[[Row], str], part: str = "corpus") -> Table:
    models = [model for model in [*CORPUS, *ZOO] if f"{part}/{model}/source" in rows]
    return [
        ["Model", *tools],
        *([model, *(cell(rows[f"{part}/{model}/{tool}"]) for tool in tools)] for model in models),
    ]


def _reach(rows: Rows) -> Table:
    models = [model for model in ZOO if f"reach/{model}/source" in rows]
    table = [[f"Of {len(models)} models", *RUNTIMES, "All"]]
    for tool in REACHING if models else []:
        reached = [runtime for model in models for runtime in rows[f"reach/{model}/{tool}"]["reached"]]
        table.append([tool, *(str(reached.count(runtime)) for runtime in RUNTIMES), str(len(reached))])
    return table


def _quantization(rows: Rows) -> Table:
    table = [["Model", "Quantizer", "Size", "Inference time", "Error", "Export", "Peak memory"]]
    for model, tools in QUANTIZERS.items():
        for tool in tools:
            if row := rows.get(f"quantization/{model}/{tool}"):
                ratios = (_field(name, "{:.2f}")(row) for name in ("share", "latency"))
                error = _verdict(row) if "failure" in row else f"{row['error']:.3f}"
                table.append([model, tool, *ratios, error, f"{row['seconds']:.1f} s", f"{row['peak'] / MB:,.0f} MB"])
    return table


def _large(rows: Rows) -> Table:
    table = [["Case", "Source", "`cp`", "Export", "Peak memory", "Result"]]
    for case, large in LARGE.items():
        if row := rows.get(f"large/{case}/progopt"):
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
