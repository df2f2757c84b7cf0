"""A whole model: its blocks, the files that it came from, and what has been done to it."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from progopt.optimizers.host.records import FrozenRecord
from progopt.optimizers.ir.dialect import Dialect
from progopt.optimizers.ir.graph import Block, Op


class Note(FrozenRecord):
    """A change that the user is told about. `subject`, `before` and `after` are set where they apply."""

    kind: str
    message: str
    subject: str = ""
    before: str = ""
    after: str = ""


class Program:
    def __init__(self, dialect: Dialect, format: str) -> None:
        self.dialect = dialect
        self.format = format
        self.names: set[str] = set()  # Every variable name ever used, so that a new one shadows none.
        self.roots = [Block(self)]  # The main block, then those that no op holds, such as functions.
        self.files: list[Path] = []  # The model file, then the files that belong to it.
        self.record: Any = None
        self.notes: list[Note] = []
        self.warnings: list[str] = []
        self._name_counts: Counter[str] = Counter()

    @property
    def main(self) -> Block:
        return self.roots[0]

    @property
    def blocks(self) -> list[Block]:
        """Every block, the main one first."""
        blocks = []
        for root in self.roots:
            blocks += [root] if root.is_flat else [root, *[block for op in root.walk() for block in op.blocks]]
        return blocks

    def walk(self) -> Iterator[Op]:
        return itertools.chain.from_iterable(map(Block.walk, self.roots))

    def op_counts(self) -> Counter[str]:
        return Counter([op.type for op in self.walk() if op.type not in self.dialect.data_ops])

    def dismantle(self) -> None:
        """Cut its cycles, which frees it far sooner than the collector can. It is of no use afterwards."""
        for block in self.blocks:
            block.dismantle()
        del self.roots, self.dialect

    def fresh_name(self, stem: str) -> str:
        while True:
            self._name_counts[stem] += 1
            if (name := f"{stem}_{self._name_counts[stem]}") not in self.names:
                self.names.add(name)
                return name
