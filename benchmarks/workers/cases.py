"""A model's folder: `model.onnx`, and sets of inputs as `ROLE_N.npz`."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Feeds = dict[str, Array]


def write(folder: str, name: str, make: Callable[[Path], list[Feeds]]) -> None:
    """`make` writes the model and returns a small and a larger input set. The folder appears whole or not at all."""
    draft = Path(folder, f"{name}.draft")
    draft.mkdir(parents=True, exist_ok=True)
    small, large = make(draft / "model.onnx")
    input_sets = [small, large]
    if "attention_mask" in large:  # Left padding and an empty row leave some queries nothing to attend to.
        mask = np.ones_like(large["attention_mask"])
        mask[0, :3], mask[-1] = 0, 0
        input_sets.append(large | {"attention_mask": mask})
    save(draft, "inputs", input_sets)
    draft.rename(Path(folder, name))


def save(case: Path, role: str, input_sets: list[Feeds]) -> None:
    for index, feeds in enumerate(input_sets):
        np.savez(case / f"{role}_{index}.npz", allow_pickle=False, **feeds)


def load(source: str, role: str) -> list[Feeds]:
    return [dict(np.load(path)) for path in sorted(Path(source).parent.glob(f"{role}_*.npz"))]


class Reader:
    """Input sets as onnxruntime's static quantizer asks for them."""

    def __init__(self, input_sets: Iterable[Feeds]) -> None:
        self.pending = iter(input_sets)

    def get_next(self) -> Feeds | None:
        return next(self.pending, None)
