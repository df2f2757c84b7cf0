"""The options of each model of a release: the config's for its path, and of all those only what fits it."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from progopt.exporter.lossy.inputs import npz_files
from progopt.exporter.options.fields import Options
from progopt.exporter.options.names import rejoin_names
from progopt.exporter.options.parsing import parse_options
from progopt.optimizers.errors import UsageError
from progopt.optimizers.ir import Program
from progopt.optimizers.targets import FEWEST_OPS, PORTABLE

Item = TypeVar("Item")
_ONNX_ONLY = ("opset", "fp16", "quantize", "max_error", "external_data", "custom_ops")


class Fitter:
    """It remembers what it was offered, so that an option which fits no model is an error and not a silent no-op."""

    def __init__(self, given: Mapping[str, object], config: Mapping[str, Any], patterns: Mapping[str, Any]) -> None:
        self._given, self._config, self._patterns = given, config, patterns
        self._has_fitted = {f"the config's pattern '{pattern}'": False for pattern in patterns}

    def options_for(self, path: str, program: Program) -> Options:
        defaults = dict(self._config)
        for pattern, values in self._patterns.items():
            if fnmatchcase(path, pattern) or fnmatchcase(PurePosixPath(path).name, pattern):
                self._has_fitted[f"the config's pattern '{pattern}'"] = True
                for name, new in values.items():
                    defaults[name] = defaults.get(name, {}) | new if isinstance(new, dict) else new
        options = self._for_names(parse_options(self._given, defaults), program)
        return self._for_inputs(self._for_format(options, program), program)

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

    def _for_names(self, options: Options, program: Program) -> Options:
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

        return replace(
            options,
            dim={name: options.dim[name] for name in self._kept("dim", options.dim, dims.__contains__)},
            input_shape={
                name: options.input_shape[name]
                for name in self._kept("input_shape", options.input_shape, inputs.__contains__)
            },
            inputs=names("inputs", options.inputs, values),
            outputs=names("outputs", options.outputs, values),
            keep_float=names("keep_float", options.keep_float, ops),
        )

    def _for_inputs(self, options: Options, program: Program) -> Options:
        inputs = dict(program.dialect.inputs(program))
        known = {*inputs, *options.inputs}
        needed = set(options.inputs) or {name for name, value in inputs.items() if not value.data}

        def fits(path: Path) -> bool:
            try:
                with zipfile.ZipFile(path) as archive:
                    return needed <= {name.removesuffix(".npy") for name in archive.namelist()} <= known
            except (OSError, zipfile.BadZipFile):  # Reading it will say what is wrong.
                return True

        learns = program.dialect.name == "onnx" and (options.is_lossy or options.fp16)
        lessons = [file for path in options.calibrate for file in npz_files(path)]
        return replace(
            options,
            sample=tuple(self._kept("sample", options.sample, fits)),
            calibrate=tuple(self._kept("calibrate", lessons, lambda path: learns and fits(path))),
        )
