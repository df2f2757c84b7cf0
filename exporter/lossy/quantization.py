"""Choosing a form for each layer, by its effect on the model's outputs."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from typing import NamedTuple

from progopt.exporter.lossy.cost import LayerCost, NoWeightsError, OutputCost, worst_error
from progopt.exporter.lossy.lessons import Lessons
from progopt.exporter.lossy.search import Levels, Rung, Search, first_losses
from progopt.exporter.lossy.shelf import Shelf
from progopt.exporter.lossy.trials import Trials
from progopt.exporter.reports.watcher import Watcher
from progopt.optimizers.ir import Program, Tensor, Value
from progopt.optimizers.onnx.quantize.balance import balanced_weights
from progopt.optimizers.onnx.quantize.encode import Encoded, Lesson, encode, fits
from progopt.optimizers.onnx.quantize.forms import Form, ladder, stored_bytes, time_per_row
from progopt.optimizers.onnx.quantize.layers import Kept, Layer, find_layers
from progopt.optimizers.onnx.quantize.rewrite import rewrite
from progopt.optimizers.onnx.quantize.smoothing import evened_inputs, guessed_smoothing
from progopt.optimizers.rewriter import Rewriter, Settings
from progopt.optimizers.targets import Target

_ALLOWANCE = 0.06  # Without a budget, what more exact forms may add to the time of the layers.
_SIZE_WEIGHT = 2  # A hundredth of the size counts as so many hundredths of the time.
_SUSPECT_SHARE = 2  # A layer that loses so many times the mean is also tried without what it learned.
# The squared error that each form leaves at best, in one unit.
_HOPES = {Form.INT4: 100, Form.PAIRS: 1, Form.TENSOR: 1, Form.ROWS: 0.3, Form.WEIGHTS: 0.05}


class Choice(NamedTuple):
    form: Form
    is_plain: bool = False  # Rounded to the nearest, with no smoothing.


class Quantization:
    def __init__(
        self,
        program: Program,
        bits: int,
        target: Target,
        kept_ops: Collection[str],
        shelf: Shelf,
        watcher: Watcher,
    ) -> None:
        """`kept_ops` are the names of the first results of the ops that stay as they are."""
        self._program, self._bits, self._kept_ops = program, bits, kept_ops
        self._target, self._reads = target, target.quantized
        self._shelf, self._watcher = shelf, watcher
        self._start()

    def _start(self) -> None:
        found, self._kept = self._find(self._program)
        self._layers = [layer for layer in found if fits(layer, Form.WEIGHTS)]
        broken = [layer for layer in found if layer not in self._layers]
        reason = "it holds NaN, infinity or a number near the limit of float32"
        self._kept += [Kept(layer.name, layer.data.nbytes, reason) for layer in broken]
        if not self._layers:
            raise NoWeightsError(
                "--quantize finds no weight to quantize",
                *(f"'{kept.name}' stays as it is: {kept.reason}." for kept in self._kept[:3]),
                "It takes the float weights of matrix products, tables and convolutions. Leave out --quantize.",
            )
        self._lessons: Lessons | None = None
        self._encoded: dict[tuple[Layer, Choice], Encoded] = {}
        self._ladders = self._make_ladders()
        self._levels: Levels = (0,) * len(self._layers)
        self._losses: list[float] = []

    def calibrate(self, trials: Trials) -> None:
        """Learn from the inputs. Convolutions are balanced first, if the outputs gain by that."""

        def learn() -> Lessons:
            self._lessons = Lessons(self._program, self._layers, self._reads, trials, self._shelf)
            self._ladders = self._make_ladders()
            return self._lessons

        def loss() -> float:
            convs = {layer: rungs[0] for layer, rungs in zip(self._layers, self._ladders, strict=True) if layer.conv}
            return trials.probe(functools.partial(self._apply, convs))

        def relearn_with(weights: Mapping[Value, Tensor]) -> None:
            rw = Rewriter(self._program, Settings())
            for value, data in weights.items():
                rw.store(value, data)
            trials.start_from(self._program)
            self._start()
            learn()

        self._watcher.begin("calibrate", None)
        peaks = learn().peaks()
        if self._bits == 8 and (balanced := balanced_weights(peaks)):
            before, originals = loss(), {value: value.constant for value in balanced if value.constant}
            relearn_with(balanced)
            if loss() > before:
                relearn_with(originals)

    def choose(self, trials: Trials, limit: float | None) -> list[OutputCost]:
        """The cheapest forms within the limit. Without one, calibration decides which layers deserve more."""

        @functools.cache
        def outputs(choices: tuple[Choice, ...]) -> list[OutputCost]:
            return trials.outputs(functools.partial(self._apply, dict(zip(self._layers, choices, strict=True))))

        def error_of(levels: Levels) -> float:
            return worst_error(outputs(self._choices(levels)))

        floor = trials.probe(lambda _: None)  # Of an earlier conversion to float16.
        search = self._survey(trials, floor)
        self._watcher.begin("choose forms", None)
        if limit is not None:
            self._levels = search.cheapest_meeting(limit, error_of, self._quantizes)
        elif self._lessons:
            self._levels = min(search.start, search.best_within(_ALLOWANCE), key=error_of)
            plain = tuple(Choice(choice.form, is_plain=True) for choice in self._choices(self._levels))
            if worst_error(outputs(plain)) < error_of(self._levels):  # What was learned does not carry over.
                self._ladders = [[Choice(form, is_plain=True) for form, _ in rungs] for rungs in self._ladders]
        self._losses = search.losses(self._levels)
        return outputs(self._choices(self._levels))

    def finish(self) -> list[LayerCost]:
        """Rewrite the program, and say what became of each weight."""
        chosen = dict(zip(self._layers, self._choices(self._levels), strict=True))
        self._watcher.begin("quantize", sum(layer.data.nbytes for layer in chosen))
        for layer, choice in chosen.items():
            if choice.form is not Form.EXACT:
                self._encode(layer, choice)
            self._watcher.advance(layer.data.nbytes)
        costs, total = [], sum(self._losses)
        for part, (layer, choice) in enumerate(chosen.items()):
            reason = "the outputs are sensitive to it" if self._levels[part] else ""
            if self._bits == 8 and not reason and choice.form is Form.WEIGHTS and self._needs_ranges(layer):
                reason = "no --calibrate inputs gave it a range"
            costs.append(
                LayerCost(layer.name, choice.form.value, reason, self._losses[part] / total if total else None)
            )
        self._apply(chosen, self._program)
        return costs + [LayerCost(kept.name, Form.EXACT.value, kept.reason) for kept in self._kept]

    def _needs_ranges(self, layer: Layer) -> bool:
        return ladder(layer, self._bits, self._reads, is_calibrated=True)[0] is Form.PAIRS

    def _find(self, program: Program) -> tuple[list[Layer], list[Kept]]:
        return find_layers(program, lambda op: bool(op.outputs) and op.output.name in self._kept_ops)

    def _make_ladders(self) -> list[list[Choice]]:
        ladders = []
        for layer in self._layers:
            is_calibrated = bool(self._lessons and self._lessons.work[layer])
            forms = ladder(layer, self._bits, self._reads, is_calibrated=is_calibrated)
            ladders.append([Choice(form, is_plain=not is_calibrated) for form in forms])
        return ladders

    def _choices(self, levels: Levels) -> tuple[Choice, ...]:
        return tuple(rungs[level] for rungs, level in zip(self._ladders, levels, strict=True))

    def _quantizes(self, levels: Levels) -> bool:
        return any(choice.form.is_integer for choice in self._choices(levels))

    def _survey(self, trials: Trials, floor: float) -> Search:
        """Measure each layer alone on its first rung."""

        def probe_all(choices: Mapping[int, Choice]) -> float:
            chosen = {self._layers[part]: choice for part, choice in choices.items()}
            return max(trials.probe(functools.partial(self._apply, chosen)) - floor, 0)

        def probe(part: int, choice: Choice) -> float:
            return probe_all({part: choice})

        for layer, rungs in zip(self._layers, self._ladders, strict=True):
            rungs[:] = [rung for rung in rungs if rung.form is not Form.HALF or fits(layer, Form.HALF)]
        losses = first_losses(
            len(self._layers), lambda parts: probe_all({part: self._ladders[part][0] for part in parts}), self._watcher
        )
        suspect = min(_SUSPECT_SHARE * sum(losses) / len(losses), max(losses))
        for part, (layer, rungs) in enumerate(zip(self._layers, self._ladders, strict=True)):
            if layer.products and not rungs[0].is_plain and losses[part] >= suspect:
                plain = Choice(rungs[0].form, is_plain=True)
                if (loss := probe(part, plain)) < losses[part]:
                    losses[part], rungs[0] = loss, plain
        return Search(self._rungs(), losses, lambda part, level: probe(part, self._ladders[part][level]))

    def _rungs(self) -> list[list[Rung]]:
        work = self._lessons.work if self._lessons else dict.fromkeys(self._layers, 1)
        pairs = list(zip(self._layers, self._ladders, strict=True))
        size = sum(stored_bytes(layer, rungs[0].form) for layer, rungs in pairs)
        time = sum(work[layer] * time_per_row(layer, rungs[0].form) for layer, rungs in pairs)

        def rung(layer: Layer, form: Form, first: Form) -> Rung:
            cost = _SIZE_WEIGHT * stored_bytes(layer, form) / size + work[layer] * time_per_row(layer, form) / (
                time or 1
            )
            return Rung(cost, _HOPES.get(form, 0) / _HOPES[first])

        return [[rung(layer, choice.form, rungs[0].form) for choice in rungs] for layer, rungs in pairs]

    def _encode(self, layer: Layer, choice: Choice) -> Encoded:
        if (layer, choice) not in self._encoded:
            if layer.conv and choice.form is Form.WEIGHTS:
                lesson = Lesson(smoothing=evened_inputs(layer))
            elif self._lessons:
                lesson = self._lessons.about(layer, choice.form, is_plain=choice.is_plain)
            else:
                lesson = Lesson(smoothing=guessed_smoothing(layer)) if choice.form is Form.ROWS else Lesson()
            self._encoded[layer, choice] = encode(layer, choice.form, lesson, self._reads, self._shelf.put)
        return self._encoded[layer, choice]

    def _apply(self, chosen: Mapping[Layer, Choice], program: Program) -> None:
        """To the program itself, or to a copy of it."""
        twins = {layer.weight.name: layer for layer in self._find(program)[0]}
        plan = {
            layer if program is self._program else twins[layer.weight.name]: self._encode(layer, choice)
            for layer, choice in chosen.items()
            if choice.form is not Form.EXACT
        }
        known = self._lessons.ranges if self._lessons else {}
        ranges = {value: known[name] for block in program.blocks for name, value in block.vars.items() if name in known}
        rewrite(program, self._target, plan, ranges)
