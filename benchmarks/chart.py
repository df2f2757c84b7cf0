"""Time, memory and ops of each tool, as an SVG bar chart."""

from statistics import geometric_mean

from benchmarks.catalog import CORPUS, PEERS
from benchmarks.results import MB, Rows

LABELS = {"progopt": "progopt --no-verify", "verified": "progopt --verify"} | {tool: tool for tool in [*PEERS, "cp"]}
PANELS = [
    ("Time", "seconds", "{:.2f} s", 1),
    ("Peak memory", "peak", "{:,.0f} MB", MB),
    ("Ops left", "ops", "{:,.0f}", 1),
]
LABEL_WIDTH, PANEL_WIDTH, BAR_WIDTH, TOP, LINE = 150, 240, 165, 40, 26
OURS, OTHERS, INK = "#0b6bcb", "#a3adb8", "#1f2328"


def render(rows: Rows) -> str:
    """Geometric means, over the models for which every tool wrote a result."""
    models = [model for model in CORPUS if all("ops" in rows.get(f"corpus/{model}/{tool}", ()) for tool in LABELS)]
    width, height = LABEL_WIDTH + PANEL_WIDTH * len(PANELS), TOP + LINE * len(LABELS) + 34
    shapes = [f'<rect width="{width}" height="{height}" fill="white"/>']
    for line, label in enumerate(LABELS.values()):
        shapes.append(_text(LABEL_WIDTH - 10, TOP + LINE * line + 14, label, 'text-anchor="end"'))
    for panel, (title, field, form, unit) in enumerate(PANELS if models else []):
        left = LABEL_WIDTH + PANEL_WIDTH * panel
        means = [geometric_mean(rows[f"corpus/{model}/{tool}"][field] for model in models) / unit for tool in LABELS]
        shapes.append(_text(left, TOP - 14, title, 'font-weight="bold"'))
        for line, (label, mean) in enumerate(zip(LABELS.values(), means, strict=True)):
            top, length = TOP + LINE * line, max(1, round(BAR_WIDTH * mean / max(means)))
            colour = OURS if label.startswith("progopt") else OTHERS
            shapes.append(f'<rect x="{left}" y="{top}" width="{length}" height="18" fill="{colour}"/>')
            shapes.append(_text(left + length + 6, top + 14, form.format(mean)))
    shapes.append(_text(LABEL_WIDTH, height - 12, f"Geometric means over {len(models)} models. Shorter is better."))
    frame = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    style = f'font-family="sans-serif" font-size="13" fill="{INK}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame} {style}>', *shapes, "</svg>\n"])


def _text(x: int, y: int, words: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{words}</text>'
