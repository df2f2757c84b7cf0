"""How far one model's outputs are from another's, over all input sets together."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from progopt.exporter.lossy.cost import OutputCost
from progopt.optimizers.ir import Array, Program, Value

UNMEASURABLE = "the source's outputs hold no finite number to measure an error on"

_PIECE_ELEMENTS = 1 << 18
_MAKE_SCORES = ("MatMul", "Gemm", "Softmax", "LogSoftmax")
_KEEP_SCORES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Cast", "Sigmoid")
_LEAST_SPREAD = 1e-10  # Of the squared size. Rows that are constant but for rounding have no error about their mean.


def scored_outputs(program: Program) -> set[int]:
    """The positions of outputs that are scores, for which top-1 agreement means something. Hidden states are not."""
    return {index for index, (_, value) in enumerate(program.dialect.outputs(program)) if _is_score(value)}


def _is_score(value: Value) -> bool:
    while op := value.producer:
        computed = [x for x in op.inputs if not x.constant]
        if op.kind == "If":
            return any(_is_score(body.outputs[op.outputs.index(value)]) for body in op.blocks)
        if op.kind in _KEEP_SCORES:
            value = op.inputs[0]
        elif op.kind in ("Add", "Mul", "Div") and len(computed) == 1:
            value = computed[0]
        else:
            return op.kind in _MAKE_SCORES
    return False


def is_measurable(outputs: Any) -> bool:
    """Whether a run's outputs hold anything but NaN and infinity."""
    if isinstance(outputs, list | tuple):
        return any(map(is_measurable, outputs))
    if not isinstance(outputs, np.ndarray):
        return outputs is not None
    return any(np.isfinite(rows).any() for rows in _pieces(outputs)) if outputs.dtype.kind in "fV" else outputs.size > 0


class Figures:
    def __init__(self, names: Sequence[str], scored: Collection[int] = ()) -> None:
        self._tallies = [_Tally(name, index in scored) for index, name in enumerate(names)]

    def add(self, wanted: Sequence[Any], got: Sequence[Any]) -> None:
        """The outputs of both models on one input set."""
        for tally, theirs, ours in zip(self._tallies, wanted, got, strict=True):
            tally.add(theirs, ours)

    def outputs(self) -> list[OutputCost]:
        return [tally.cost() for tally in self._tallies]


class _Tally:
    def __init__(self, name: str, is_scored: bool) -> None:
        self._name, self._is_scored = name, is_scored
        self._is_float = self._is_incomparable = False
        self._sums = np.zeros(6)  # Of want², gap², both again without the rows' means, got² and want * got.
        self._agreed = self._counted = 0

    def add(self, want: Any, got: Any) -> None:
        if isinstance(want, dict) and isinstance(got, dict) and want.keys() == got.keys():
            self.add(np.array(list(want.values())), np.array([got[key] for key in want]))
        elif isinstance(want, list) and isinstance(got, list) and len(want) == len(got):
            for pair in zip(want, got, strict=True):
                self.add(*pair)
        elif not isinstance(want, np.ndarray):
            self._is_incomparable |= want is not None or got is not None
        elif want.dtype.kind in "fV":
            self._is_float = True
            self._is_incomparable |= np.shape(got) != want.shape
            for rows in () if self._is_incomparable else zip(_pieces(want), _pieces(got), strict=True):
                self._add_rows(*rows)
        else:
            self._agreed += int(np.count_nonzero(want == got)) if np.shape(got) == want.shape else 0
            self._counted += want.size

    def _add_rows(self, want: Array, got: Array) -> None:
        if self._is_scored and want.shape[1] > 1:
            self._agreed += int(np.count_nonzero(want.argmax(axis=1) == got.argmax(axis=1)))
            self._counted += len(want)
        is_finite, counts = np.isfinite(want), want.shape[1]
        if not is_finite.all():  # As masked scores are. They must stay so, and count for nothing.
            self._is_incomparable |= not np.array_equal(want[~is_finite], got[~is_finite], equal_nan=True)
            want, got = np.where(is_finite, want, 0), np.where(is_finite, got, 0)
            counts = np.maximum(is_finite.sum(axis=1, keepdims=True), 1)
        if not np.isfinite(got).all():
            self._is_incomparable = True
            return
        plain = [want, got - want]
        centred = [(rows - rows.sum(axis=1, keepdims=True) / counts) * is_finite for rows in plain]
        self._sums += [*(np.vdot(rows, rows) for rows in (*plain, *centred, got)), np.vdot(want, got)]

    def cost(self) -> OutputCost:
        if self._is_incomparable:
            return OutputCost(self._name, math.inf)
        top1 = self._agreed / self._counted if self._counted else None
        if not self._is_float:
            return OutputCost(self._name, None, None, top1)
        size, gap, spread, centred_gap, own_size, product = self._sums.tolist()
        error = math.sqrt(gap / size) if size else math.inf if gap else 0
        if spread > _LEAST_SPREAD * size:
            error = max(error, math.sqrt(centred_gap / spread))
        cosine = min(product / math.sqrt(size) / math.sqrt(own_size), 1) if size and own_size else None
        return OutputCost(self._name, error, cosine, top1)


def _pieces(array: Array) -> Iterator[Array]:
    if array.size:
        rows = array.reshape(-1, array.shape[-1] if array.ndim else 1)
        height = max(1, _PIECE_ELEMENTS // rows.shape[1])
        yield from (rows[start : start + height].astype(np.float64) for start in range(0, len(rows), height))
