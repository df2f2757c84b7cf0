"""The lossy end of an export: `--quantize`, and `--fp16` under a budget."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Self
from weakref import WeakKeyDictionary

from progopt.exporter.failures import UnverifiedError
from progopt.exporter.lossy.cost import Cost
from progopt.exporter.lossy.halving import Halving
from progopt.exporter.lossy.inputs import divide
from progopt.exporter.lossy.quantization import Quantization
from progopt.exporter.lossy.shelf import Shelf
from progopt.exporter.lossy.trials import Trials, name_apart
from progopt.exporter.options.fields import Options
from progopt.exporter.reports.watcher import Watcher
from progopt.exporter.verify.ranges import ranges_on_samples
from progopt.optimizers.errors import UsageError
from progopt.optimizers.ir import Op, Program
from progopt.optimizers.onnx.convert.fp16 import convert_to_fp16
from progopt.optimizers.onnx.quantize import qdq, scheme
from progopt.optimizers.onnx.quantize.layers import find_layers
from progopt.optimizers.targets import Target
from progopt.optimizers.targets.quantized import Reads

# What the search aims at, as a share of the budget.
_AIM = 0.97  # The verifier runs other kernels, which round differently.
_AIM_ON_HELD_OUT = 0.92  # Those inputs only stand in for the ones to come.
_SHARE_OF_FP16 = 0.5  # Where quantization follows.


class Conversion:
    """The rounded weights lie in temporary files until it is closed."""

    def __init__(self, options: Options, watcher: Watcher) -> None:
        if options.calibrate and not options.quantize:
            raise UsageError("--calibrate is of use only with --quantize", "Add --quantize int8, or leave it out.")
        if not options.quantize and not options.fp16:
            raise UsageError("--max-error is a budget for --quantize or --fp16", "Add one of them, or leave it out.")
        self._options, self._watcher = options, watcher
        self._bits = 4 if options.quantize == "int4" else 8
        self._stack = ExitStack()
        self.costs: WeakKeyDictionary[Program, Cost] = WeakKeyDictionary()
        self.samples: Sequence[Path] = options.sample  # What the result is to be verified on.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def prepare(self, program: Program, target: Target, opset: int | None) -> tuple[Target, int | None]:
        """Refuse what cannot be done. Returns the target for the rules, and the opset to convert to."""
        if not self._options.quantize:
            if program.dialect.name != "onnx":
                program.dialect.convert_to_fp16(program)  # Which says why it cannot.
            return target, opset
        scheme.refuse_unfit(program, self._bits, target)
        return scheme.with_weights_in_reach(target), scheme.opset_for(program, self._bits, target, opset)

    def apply(
        self,
        program: Program,
        target: Target,
        find_kept: Callable[[Program], Collection[Op]],
        optimize: Callable[[], None],
    ) -> None:
        """`find_kept` gives the ops that the user keeps in float, and `optimize` runs the rules on the program."""
        options = self._options
        shelf = self._stack.enter_context(closing(Shelf()))
        inputs = divide(program, options, shelf)
        self.samples = options.sample or inputs.judged
        origin = "sample" if options.sample else inputs.origin
        cost = Cost(options.quantize or "fp16", origin, len(inputs.learned))
        aim = _AIM_ON_HELD_OUT if inputs.origin == "held-out" else _AIM
        limit = None if options.max_error is None else options.max_error * aim
        must_measure = limit is not None or bool(inputs.learned)
        wants_chart = options.verify is not False and any(path.suffix.lower() == ".html" for path in options.report)
        reads = target.quantized
        name_apart(program)
        with ExitStack() as stack:
            trials = None
            if must_measure or wants_chart:
                trials = stack.enter_context(closing(Trials(program, options, inputs, shelf)))
            if options.fp16:
                self._halve(program, {*find_kept(program), *self._between_pairs(program, reads)}, trials, limit, cost)
                optimize()
            if not options.quantize:
                self.costs[program] = cost
                return
            if trials and options.fp16:
                trials.start_from(program)
            kept = _names(find_kept(program))
            quantization = Quantization(program, self._bits, target, kept, shelf, self._watcher)
            if trials and inputs.learned:
                quantization.calibrate(trials)
            with ExitStack() if must_measure else suppress(UnverifiedError):
                outputs = quantization.choose(trials, limit) if trials else []
                cost.outputs = outputs if origin == inputs.origin else []
        cost.layers = [layer for layer in cost.layers if layer.reason] + quantization.finish()
        self.costs[program] = cost

    def _halve(
        self, program: Program, kept: Collection[Op], trials: Trials | None, limit: float | None, cost: Cost
    ) -> None:
        seen = ranges_on_samples(program, self._options)

        def convert(copy: Program, names: Collection[str]) -> None:
            convert_to_fp16(copy, {op for op in copy.walk() if op.outputs and op.output.name in names}, seen)

        if trials is None or limit is None:
            convert(program, _names(kept))
            return
        halving = Halving(program, _names(kept), convert)
        share = _SHARE_OF_FP16 if self._options.quantize else 1
        cost.outputs = halving.choose(trials, share * limit, self._watcher)
        cost.layers = halving.finish(program)

    def _between_pairs(self, program: Program, reads: Reads) -> set[Op]:
        """The ops that will be integer. In float16, a Cast would part them from their pairs."""
        if self._options.quantize != "int8" or not self._options.calibrate or Reads.PAIRS not in reads:
            return set()
        convs = {layer.conv for layer in find_layers(program, lambda _: False)[0] if layer.conv}
        ops = qdq.integer_ops(program, convs)
        return {*ops, *(writer for op in ops for writer in qdq.activated(op).writers)}


def _names(ops: Collection[Op]) -> set[str]:
    return {op.output.name for op in ops if op.outputs}
