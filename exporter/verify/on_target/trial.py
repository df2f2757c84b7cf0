"""Run one file in a target's runtime and in onnxruntime, and say whether they agree."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from progopt.exporter import formats
from progopt.exporter.lossy.cost import breakage, worst_error
from progopt.exporter.lossy.figures import Figures
from progopt.exporter.options.fields import Options
from progopt.exporter.verify.compare import FP16_RTOL, Difference, Tolerance, measure
from progopt.exporter.verify.inputs.ports import Feed, describe_feed
from progopt.exporter.verify.jitter import Jitter
from progopt.exporter.verify.on_target.catalog import ONNXRUNTIME, TargetRuntime
from progopt.exporter.verify.on_target.feeds import ordinary_feeds
from progopt.exporter.verify.on_target.runner import Model, Runner
from progopt.exporter.verify.on_target.worker import Refusal, Unavailable
from progopt.exporter.verify.verdict import RuntimeCheck, Verification
from progopt.optimizers.ir import Program

_MOST_GENERATED_SETS = 4
_RTOL = 1e-3  # Runtimes approximate exp, erf and tanh, each in its own way.
_QUANTIZED_OPS = ("QuantizeLinear", "DequantizeLinear", "MatMulNBits")
_NOISE_MARGIN = 3
_LARGEST_EXCUSED = 0.1


class Trial:
    """It is for a file that onnxruntime has found to match the source, on `feeds`."""

    def __init__(self, runtime: TargetRuntime, feeds: Sequence[Feed], options: Options) -> None:
        self.runtime = runtime
        self._feeds, self._options = feeds, options
        self._runners: tuple[Runner, Runner] | None = None

    @contextmanager
    def running(self) -> Iterator[tuple[Runner, Runner]]:
        """The target's runtime and onnxruntime. All checks within the block share their processes."""
        if self._runners:
            yield self._runners
            return
        with Runner(self.runtime) as theirs, Runner(ONNXRUNTIME) as ours:
            self._runners = theirs, ours
            try:
                yield self._runners
            finally:
                self._runners = None

    def check(self, result: Path) -> Verification:
        verdict = Verification("passed", self.runtime.title)
        found = RuntimeCheck(self.runtime.name, "passed")
        with self.running() as (theirs, ours):
            try:
                found.version = theirs.version()
                self._compare(formats.load(result), theirs, ours, verdict)
            except Unavailable as error:
                verdict.status, verdict.reason = "unavailable", error.message
            except Refusal as error:
                verdict.status, verdict.reason = "failed", error.message
            theirs.unload()  # Windows cannot replace a file that is mapped.
            ours.unload()
        found.status, found.reason = verdict.status, verdict.reason
        found.largest_error = verdict.largest_error if verdict.status == "passed" else None
        verdict.runtimes = [found]
        return verdict

    def _compare(self, program: Program, theirs: Runner, ours: Runner, verdict: Verification) -> None:
        model, tolerance, title = Model.of(program), self._tolerance(program), self.runtime.title
        cases, figures, differs = self._cases(model, ours), Figures(model.outputs), False
        # Runtimes round to integers in different places, so no tolerance holds for each element of such a model.
        is_quantized = self._options.quantize or any(op.type.endswith(_QUANTIZED_OPS) for op in program.walk())
        verdict.atol, verdict.rtol, verdict.largest_error = tolerance.atol, tolerance.rtol, 0
        verdict.input_sets = [describe_feed(feed) for feed, _ in cases]
        ours.unload()  # One copy of the weights at a time, unless a difference needs explaining.
        try:
            theirs.load(model, cases[0][0], custom_ops=self._options.custom_ops)
        except Refusal as error:
            raise Refusal(f"{title} does not load it: {error.message}.") from error
        for feed, expected in cases:
            try:
                outputs = theirs.run(feed)
            except Refusal as error:
                raise Refusal(f"{title} fails with {describe_feed(feed)}: {error.message}.") from error
            if len(outputs) != len(expected):
                raise Refusal(f"{title} gives {len(outputs)} outputs, not {len(expected)}.")
            outputs = list(map(self._aligned, outputs, expected))
            if is_quantized:
                figures.add(expected, outputs)
            for index, name in enumerate(model.outputs):
                difference = measure(outputs[index], expected[index], tolerance)
                if not difference.mismatch:
                    verdict.largest_error = max(verdict.largest_error or 0, difference.largest)
                elif is_quantized and math.isfinite(difference.largest):
                    verdict.largest_error, differs = max(verdict.largest_error or 0, difference.largest), True
                elif excuse := self._excuse(ours, model, feed, index, expected[index], difference, tolerance):
                    verdict.caveats.append(f"output '{name}' differs in {title}, but {excuse}")
                else:
                    raise Refusal(f"In {title}, output '{name}' {difference.mismatch}, with {describe_feed(feed)}.")
        if differs:
            verdict.caveats.append(self._quantized_gap(figures))

    def _quantized_gap(self, figures: Figures) -> str:
        outputs, title = figures.outputs(), self.runtime.title
        error = worst_error(outputs)
        gap = f"{title} computes the quantized ops in its own way, with an error of {error:.2g} against onnxruntime"
        if breakage(outputs, has_budget=False) if self._options.is_lossy else error > _LARGEST_EXCUSED:
            raise Refusal(f"{gap}.")
        return gap

    def _cases(self, model: Model, ours: Runner) -> list[tuple[Feed, list[Any]]]:
        """Input sets, each with what onnxruntime computes from it."""
        cases: list[tuple[Feed, list[Any]]] = []
        try:
            self._load_plainly(ours, model)
            if self._options.sample:
                return [(feed, ours.run(feed)) for feed in self._feeds]
            for feed in ordinary_feeds(self._feeds):
                with suppress(Refusal):
                    cases.append((feed, ours.run(feed)))
                if len(cases) == _MOST_GENERATED_SETS:
                    break
            return cases or [(self._feeds[0], ours.run(self._feeds[0]))]
        except Refusal as error:
            raise Unavailable(f"onnxruntime gives nothing to compare {self.runtime.title} with: {error}") from error

    def _load_plainly(self, ours: Runner, model: Model) -> None:
        ours.load(model, self._feeds[0], is_plain=True, custom_ops=self._options.custom_ops)

    def _aligned(self, found: Any, expected: Any) -> Any:
        """Some runtimes have no scalars, or fewer types than ONNX."""
        if not (isinstance(found, np.ndarray) and isinstance(expected, np.ndarray) and found.size == expected.size):
            return found
        if self.runtime.loses_shapes or not expected.ndim:
            found = found.reshape(expected.shape)
        with np.errstate(all="ignore"):
            converted = found.astype(expected.dtype, copy=False)
        return converted if expected.dtype.kind == "f" or np.array_equal(converted, found) else found

    def _excuse(
        self,
        ours: Runner,
        model: Model,
        feed: Feed,
        index: int,
        expected: Any,
        difference: Difference,
        tolerance: Tolerance,
    ) -> str:
        """Why onnxruntime's own output is no firmer than this difference. Empty if it is."""
        with suppress(Refusal):
            self._load_plainly(ours, model)
            first = ours.run(feed)[index]
            if measure(ours.run(feed)[index], first, tolerance).mismatch:  # Its shape may be random too.
                return "it is random"
            if not math.isfinite(difference.largest):
                return ""
            if (difference.largest if difference.is_continuous else difference.mean) > _LARGEST_EXCUSED:
                return ""
            for sign in (1, -1) if self._options.rtol is None and self._options.atol is None else ():
                shaken = Jitter(self._options.seed, sign, as_fp16=self._options.fp16).shake_feed(feed)
                noise = measure(ours.run(shaken)[index], expected, tolerance)
                if (
                    difference.largest <= _NOISE_MARGIN * noise.largest
                    and difference.mean <= _NOISE_MARGIN * noise.mean
                ):
                    return "rounding moves it as far"
        return ""

    def _tolerance(self, program: Program) -> Tolerance:
        options = self._options
        if options.rtol is not None:
            return Tolerance(options.atol or 0, options.rtol, follows_dtype=False)
        values = (value for block in program.blocks for value in block.vars.values())
        is_half = options.fp16 or any(value.dtype == "float16" for value in values)
        return Tolerance(options.atol or 0, FP16_RTOL if is_half else _RTOL, follows_dtype=True)
