"""What the zoo's models share: their sizes, random weights and inputs, and the export from PyTorch."""

# mypy: disable-error-code="import-not-found, misc, untyped-decorator"

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from benchmarks.workers.cases import Feeds

Axes = dict[str, dict[int, str]]
Call = Callable[[Any, dict[str, Tensor]], Sequence[Tensor]]

VOCABULARY, WIDTH, HEADS, LAYERS = 128, 64, 4, 2
BATCH, TEXT, IMAGE = {0: "batch"}, {0: "batch", 1: "length"}, {0: "batch", 2: "height", 3: "width"}
TEXT_AXES = {"input_ids": TEXT, "attention_mask": TEXT}
ENCODER: dict[str, Any] = {
    "hidden_size": WIDTH,
    "intermediate_size": 2 * WIDTH,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
}
SEQ2SEQ: dict[str, Any] = {"d_model": WIDTH} | {
    f"{side}_{key}": value
    for side in ("encoder", "decoder")
    for key, value in {"layers": LAYERS, "attention_heads": HEADS, "ffn_dim": 2 * WIDTH}.items()
}
TOKENS: dict[str, Any] = {"vocab_size": VOCABULARY, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}


def floats(*shape: int) -> NDArray[Any]:
    return np.asarray(torch.randn(shape).numpy())


def tokens(*shape: int) -> NDArray[Any]:
    return np.asarray(torch.randint(5, VOCABULARY, shape).numpy())


def text(batch: int, length: int) -> Feeds:
    mask = np.ones((batch, length), np.int64)
    mask[1:, -2:] = 0
    return {"input_ids": tokens(batch, length), "attention_mask": mask}


def images(name: str, *shapes: tuple[int, ...]) -> list[Feeds]:
    return [{name: floats(*shape)} for shape in shapes]


@torch.no_grad()
def randomize(model: nn.Module) -> nn.Module:
    """No gain is 1, no bias is 0 and no statistic is trivial, so nothing folds by accident."""
    for name, weight in model.named_parameters():
        leaf = name.rpartition(".")[2]
        if weight.ndim == 0 or name.endswith("dfl.weight"):
            continue
        if weight.ndim > 1:
            weight.normal_(0, weight[0].numel() ** -0.5)
        elif "bias" in leaf:
            weight.normal_(0, 0.1)
        else:
            weight.uniform_(0.6, 1.4)
    for name, buffer in model.named_buffers():
        if name.endswith(("running_var", ".weight")):
            buffer.uniform_(0.6, 1.4)
        elif name.endswith(("running_mean", ".bias")):
            buffer.normal_(0, 0.1)
    return model.eval()


def first_output(model: Any, values: dict[str, Tensor]) -> Sequence[Tensor]:
    return [model(**values)[0]]


def plain(model: Any, values: dict[str, Tensor]) -> Sequence[Tensor]:
    return [model(*values.values())]


def named_outputs(*names: str) -> Call:
    def call(model: Any, values: dict[str, Tensor]) -> Sequence[Tensor]:
        result = model(**values)
        return [result[name] for name in names]

    return call


def export(
    path: Path,
    model: nn.Module,
    feeds: list[Feeds],
    axes: Axes,
    call: Call = first_output,
    outputs: Sequence[str] = ("out",),
    *,
    dynamo: bool = False,
) -> list[Feeds]:
    """Export with the exporter's defaults. feeds[1] is the example, so that no axis is traced as 1."""
    names = list(feeds[1])

    class Wrapper(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = randomize(model)

        def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
            return tuple(call(self.model, dict(zip(names, values, strict=True))))

    example = tuple(torch.from_numpy(value) for value in feeds[1].values())
    options: dict[str, Any] = (
        {"dynamic_shapes": (tuple(axes[name] for name in names),), "external_data": False, "verbose": False}
        if dynamo
        else {"dynamic_axes": axes, "opset_version": 17}
    )
    with torch.no_grad():
        torch.onnx.export(
            Wrapper().eval(), example, path, input_names=names, output_names=list(outputs), dynamo=dynamo, **options
        )
    return feeds
