"""The cost of a lossy export, in the lines that every form of the report shows."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from progopt.exporter.reports.text import count_text

if TYPE_CHECKING:
    from progopt.exporter.lossy.cost import Cost, OutputCost

_OUTPUTS_SHOWN = 4
_NAMES_SHOWN = 3
_ORIGINS = {
    "sample": "measured on the --sample inputs",
    "held-out": "measured on calibration inputs that were set aside",
    "calibration": "measured on the calibration inputs themselves, which flatters it; give more of them, or --sample",
    "generated": "measured on generated inputs, so real ones may give other figures; give --calibrate or --sample",
}


def output_lines(outputs: Sequence[OutputCost]) -> list[str]:
    """Of many outputs, the first and the worst."""
    worst = sorted(outputs[1:], key=lambda output: -(output.error or 0))[: _OUTPUTS_SHOWN - 1]
    lines = [f"{output.name}: {_figures(output)}" for output in (*outputs[:1], *worst)]
    rest = len(outputs) - len(lines)
    return lines + [f"and {count_text(rest, 'output')} with less error; the JSON report lists them all"] * (rest > 0)


def _figures(output: OutputCost) -> str:
    if output.error is None:
        return "no values" if output.top1 is None else f"{output.top1:.1%} of the elements unchanged"
    if math.isinf(output.error):
        return "not comparable"
    parts = [f"error {output.error:.3g}"]
    if output.cosine is not None:
        parts.append(f"cosine similarity {output.cosine:.5f}")
    if output.top1 is not None:
        parts.append(f"top-1 agreement {output.top1:.1%}")
    return ", ".join(parts)


def cost_lines(cost: Cost) -> list[str]:
    if not cost.outputs:
        return ["not measured, so the error is unknown"]
    return [*output_lines(cost.outputs), _ORIGINS[cost.inputs]]


def layer_lines(cost: Cost) -> list[str]:
    """How many layers have each form, and which are more exact than was asked for."""
    asked = Counter(layer.form for layer in cost.layers if not layer.reason)
    lines = [f"{count_text(count, 'layer')}: {form}" for form, count in asked.most_common()]
    spared: dict[tuple[str, str], list[str]] = defaultdict(list)
    for layer in cost.layers:
        if layer.reason:
            spared[layer.form, layer.reason].append(f"'{layer.name}'")
    for (form, reason), names in spared.items():
        shown = ", ".join(names[:_NAMES_SHOWN]) + ", ..." * (len(names) > _NAMES_SHOWN)
        kept = "kept exact" if form == "exact" else f"kept more exact ({form})"
        because = "each because" if len(names) > 1 else "because"
        lines.append(f"{count_text(len(names), 'layer')} {kept}, {because} {reason}: {shown}")
    if cost.calibration_sets:
        lines.append(f"learned from {count_text(cost.calibration_sets, 'input set')}")
    return lines
