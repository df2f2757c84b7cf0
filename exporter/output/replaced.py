"""`progopt export *.onnx` on two models reads as SRC DST. The second must not be lost for that."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from progopt.exporter import formats
from progopt.exporter.formats import detect
from progopt.exporter.options.fields import Options
from progopt.exporter.reports.summary import Summary, interface_changes, summarize
from progopt.exporter.transform import transform
from progopt.optimizers.errors import ModelError, UsageError
from progopt.optimizers.ir import Program
from progopt.optimizers.ir.history import History

# The options that choose rules. The others convert, which an earlier result has behind it.
_RULE_OPTIONS = ("normalize_only", "skip", "only", "keep_output_names", "keep_stack_traces", "target")


class Occupant:
    """What stands at a destination that was given by position. `program` is the source, which becomes the result."""

    def __init__(self, path: Path, program: Program, options: Options) -> None:
        self._path, self._options = path, options
        source = program.files[0]
        is_other_model = bool(detect.sniff(path)) and not path.samefile(source)
        self._interfaces = [_outline(program)] if is_other_model and path.parent.samefile(source.parent) else []
        self._program = program if self._interfaces else None

    @cached_property
    def must_be_kept(self) -> bool:
        """Whether it is a model beside the source, and plainly no earlier result. Ask once the result is made."""
        self.let_go_of_program()
        return bool(self._interfaces) and is_no_result(self._path, self._interfaces, self._options)

    def let_go_of_program(self) -> None:
        if self._program:
            self._interfaces.append(_outline(self._program))
            self._program = None


def is_no_result(path: Path, interfaces: Sequence[Summary], options: Options) -> bool:
    """Whether a model is plainly none that these options made. A result has one of any `interfaces` given."""
    try:
        model = formats.load(path)
        if interfaces and all(interface_changes(_outline(model), ours) for ours in interfaces):
            return True
        if options.quantize and model.format == "onnx" and _is_quantized(model):
            return False  # No rule has run on what quantization wrote.
        history = History()
        transform(model, Options(**{name: getattr(options, name) for name in _RULE_OPTIONS}), history)
    except (ModelError, UsageError):  # A result can be read and exported again.
        return True
    return any(tally.hits for tally in history.tallies.values())


def spare_names(folder: Path, names: Sequence[str]) -> list[str]:
    """NAME.replaced for each name. What an earlier mistake left there stays too."""
    suffixes = (f".replaced{number if number > 1 else ''}" for number in itertools.count(1))
    free = next(suffix for suffix in suffixes if not any(os.path.lexists(folder / (name + suffix)) for name in names))
    return [name + free for name in names]


def _is_quantized(program: Program) -> bool:
    from progopt.optimizers.onnx.quantize.scheme import is_quantized

    return any(map(is_quantized, program.walk()))


def _outline(program: Program) -> Summary:
    return summarize(program, program.files[0], [])
