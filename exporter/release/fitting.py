"""The options of each model of a release: the config's for its path, and of all those only what fits it."""

from __future__ import annotations

import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import numpy as np

from progopt.exporter.lossy.inputs import npz_files
from progopt.exporter.options.config import matching, overridden
from progopt.exporter.options.fields import Options
from progopt.exporter.options.names import rejoin_names
from progopt.exporter.options.parsing import parse_options
from progopt.exporter.verify.inputs.ports import is_fixed
from progopt.optimizers.errors import UsageError
from progopt.optimizers.ir import Program, Shape, Value
from progopt.optimizers.targets import FEWEST_OPS, PORTABLE

Item = TypeVar("Item")
_ONNX_ONLY = ("opset", "fp16", "quantize", "max_error", "external_data", "custom_ops")


class Fitter:
    """It remembers what it was offered, so that an option which fits no model is an error and not a silent no-op."""

    def __init__(self, given: Mapping[str, object], config: Mapping[str, Any], patterns: Mapping[str, Any]) -> None:
        self._given, self._config, self._patterns = given, config, patterns
        self._has_fitted = {f"the config's pattern '{pattern}'": False for pattern in patterns}
        self.warnings: list[str] = []

    def options_for(self, path: str, program: Program) -> Options:
        patterns = matching(self._patterns, [path, PurePosixPath(path).name])
        self._has_fitted |= {f"the config's pattern '{pattern}'": True for pattern in patterns}
        defaults = overridden(self._config, (self._patterns[pattern] for pattern in patterns))
        options = self._for_names(path, parse_options(self._given, defaults), program)
        return self._for_inputs(path, self._for_format(options, program), program)

    def require_all_used(self) -> None:
        for subject, has_fitted in self._has_fitted.items():
            if not has_fitted:
                raise UsageError(
                    f"{subject} fits none of the models", "`progopt inspect MODEL` lists a model's inputs and sizes."
                )

    def _kept(self, option: str, items: Iterable[Item], fits: Callable[[Item], bool]) -> list[Item]:
        return [item for item in items if self._note(option, item, has_fitted=fits(item))]

    def _note(self, option: str, item: object, *, has_fitted: bool) -> bool:
        subject = f"--{option.replace('_', '-')} {'' if isinstance(item, bool | tuple) else item}".strip()
        self._has_fitted[subject] = self._has_fitted.get(subject, False) or has_fitted
        return has_fitted

    def _for_format(self, options: Options, program: Program) -> Options:
        from progopt.optimizers.onnx.quantize.scheme import is_quantized

        unfit = [] if program.dialect.name == "onnx" else list(_ONNX_ONLY)
        if unfit and options.target not in (PORTABLE.name, FEWEST_OPS.name):
            unfit.append("target")
        elif options.quantize and any(map(is_quantized, program.walk())):
            unfit += ["quantize", *["max_error"] * (not options.fp16)]
        plain = Options()
        for name in (*_ONNX_ONLY, "target"):
            if (value := getattr(options, name)) != getattr(plain, name):
                self._note(name, value, has_fitted=name not in unfit)
        return replace(options, **{name: getattr(plain, name) for name in unfit})

    def _for_names(self, model: str, options: Options, program: Program) -> Options:
        dialect = program.dialect
        inputs, outputs = dict(dialect.inputs(program)), dict(dialect.outputs(program))
        declared = [dim for value in (*inputs.values(), *outputs.values()) for dim in value.shape or ()]
        # A dim may be a formula, such as `past + length`.
        dims = {name for dim in declared if isinstance(dim, str) for name in (dim, *re.findall(r"[\w.]+", dim))}
        values = program.names | outputs.keys()
        is_converted = dialect.name == "onnx" and (options.fp16 or options.quantize)
        ops = {name for op in program.walk() for name in (op.name, op.type)} | values if is_converted else set()

        def names(option: str, typed: Sequence[str], known: set[str]) -> tuple[str, ...]:
            return tuple(self._kept(option, rejoin_names(typed, known), known.__contains__))

        starts = names("inputs", options.inputs, values)

        def takes_shape(name: str) -> bool:
            if name not in inputs:
                return name in starts
            if not (is_taken := _admits(inputs[name].shape, options.input_shape[name])):
                self.warnings.append(f"{model}: --input-shape is not used for '{name}', which takes another shape")
            return is_taken

        return replace(
            options,
            dim={name: options.dim[name] for name in self._kept("dim", options.dim, dims.__contains__)},
            input_shape={
                name: options.input_shape[name] for name in self._kept("input_shape", options.input_shape, takes_shape)
            },
            inputs=starts,
            outputs=names("outputs", options.outputs, values),
            keep_float=names("keep_float", options.keep_float, ops),
        )

    def _for_inputs(self, model: str, options: Options, program: Program) -> Options:
        inputs = dict(program.dialect.inputs(program))
        known = {*inputs, *options.inputs}
        needed = set(options.inputs) or {name for name, value in inputs.items() if not value.data}
        passed_over: list[str] = []

        def fits(path: Path) -> bool:
            try:
                with zipfile.ZipFile(path) as archive:
                    members = {name.removesuffix(".npy"): name for name in archive.namelist()}
                    if not needed <= members.keys() <= known:
                        return False
                    both = members.keys() & inputs.keys()
                    odd = sorted(name for name in both if not _takes(inputs[name], archive, members[name]))
            except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error):  # Reading it will say why.
                return True
            if odd:
                passed_over.append(f"{path} is not used, since its '{odd[0]}' has another type or shape")
            return not odd

        def chosen(option: str, paths: Iterable[Path], *, is_of_use: bool = True) -> tuple[Path, ...]:
            passed_over.clear()
            kept = self._kept(option, paths, lambda path: is_of_use and fits(path))
            if passed_over and not kept:
                self.warnings.append(f"{model}: --{option} {passed_over[0]}")
            return tuple(kept)

        learns = options.quantize is not None
        lessons = [file for path in options.calibrate for file in npz_files(path)]
        return replace(
            options, sample=chosen("sample", options.sample), calibrate=chosen("calibrate", lessons, is_of_use=learns)
        )


def _takes(value: Value, archive: zipfile.ZipFile, member: str) -> bool:
    """Variants of a model share their inputs' names. The first axis is left open, since --batch may change it."""
    with archive.open(member) as file:
        if np.lib.format.read_magic(file) != (1, 0):
            return True
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    if value.dtype is not None and value.dtype.kind in "biuf" and dtype.name != value.dtype.name:
        return False
    return value.dtype is None or _admits(value.shape, shape, first_axis=1)


def _admits(declared: Shape | None, shape: Sequence[int], first_axis: int = 0) -> bool:
    if declared is None:
        return True
    pairs = zip(declared[first_axis:], shape[first_axis:], strict=False)
    return len(declared) == len(shape) and all(dim == size or not is_fixed(dim) for dim, size in pairs)
