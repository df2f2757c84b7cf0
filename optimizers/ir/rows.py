"""Where the rows of a batch lie in a tensor."""

from __future__ import annotations

from typing import NamedTuple

from progopt.optimizers.ir.dims import Dim, Dims, product


class Rows(NamedTuple):
    """The axis has `outer * batch * inner` entries, in that order. Heads or windows may share it with the batch."""

    axis: int
    outer: Dim = 1
    is_guess: bool = False  # A reshape of a single row does not show which of its axes is the batch.

    @property
    def place(self) -> tuple[int, Dim]:
        return self.axis, self.outer

    def runs(self, dims: Dims) -> Dim:
        """Into how many stretches the elements of one row are broken."""
        return product(dims[: self.axis]) * self.outer


class Batching(NamedTuple):
    """How calls of the source add up to a call of a model whose batch was changed."""

    size: int  # The source's.
    inputs: dict[str, int]  # The batch axis of each input that has one.
    outputs: list[Rows | None]
