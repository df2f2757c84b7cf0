"""How large a model's float32 values get on the user's samples. `--fp16` goes by that.

A run of the float16 model would not show it: onnxruntime's CPU provider computes most of its ops in float32.
"""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from progopt.exporter import formats
from progopt.exporter.formats.base import Layout
from progopt.exporter.options.fields import Options
from progopt.exporter.verify.budget import Budget
from progopt.exporter.verify.inputs.samples import read_sample
from progopt.exporter.verify.runtimes import runtime_for
from progopt.exporter.verify.runtimes.base import CannotRun, Setup
from progopt.optimizers import limits
from progopt.optimizers.errors import UsageError
from progopt.optimizers.host.child import Child, ChildDied, scratch_folder
from progopt.optimizers.ir import ArrayTensor, Program
from progopt.optimizers.onnx.convert.magnitudes import measure
from progopt.optimizers.onnx.model.types import FLOAT32, same_dtype

Ranges = dict[str, tuple[float, float]]  # By name: the root mean square, and the largest finite magnitude.


def ranges_on_samples(program: Program, options: Options) -> Ranges:
    """Empty without samples, and with a warning where the program cannot be run on them."""
    if not options.sample or program.format != "onnx":
        return {}
    program.dialect.analyze(program)
    names = [name for name, v in program.main.vars.items() if same_dtype(v.dtype, FLOAT32) and v.writers and not v.data]
    try:
        with (
            tempfile.TemporaryDirectory(prefix="progopt-", ignore_cleanup_errors=True) as folder,
            Child(f"{__name__}:Observer", options) as child,
        ):
            for file in formats.get(program.format).plan(program, Layout("model.onnx")):
                with Path(folder, file.name).open("wb") as stream:
                    stream.writelines(file.stream())
            answer: Ranges | str = child.call("observe", Path(folder, "model.onnx"), names)
    except ChildDied as death:
        answer = f"onnxruntime {death}"
    except MemoryError:
        answer = "that takes too much memory"
    except OSError as error:
        answer = f"a temporary copy cannot be written ({error.strerror or error})"
    except UsageError as error:
        if not (options.inputs or options.outputs):  # Else the samples may be for the whole model.
            raise
        answer = error.message
    if isinstance(answer, str):
        program.warnings.append(f"--fp16 goes by estimates, as the samples' ranges cannot be measured: {answer}")
    return {} if isinstance(answer, str) else dict(answer)


class Observer:
    """The child's side."""

    def __init__(self, options: Options) -> None:
        np.seterr(all="ignore")
        self._options = options

    def observe(self, model: Path, names: Sequence[str]) -> Ranges | str:
        """The ranges, or why there are none."""
        program, samples = formats.load(model), [Path(sample) for sample in self._options.sample]
        runtime = runtime_for(program)
        feeds = [read_sample(sample, runtime.ports(program)) for sample in samples]
        file_bytes = sum(file.stat().st_size for file in [*program.files, *samples])
        budget = Budget(file_bytes, limits.VERIFY_SECONDS, limits.VERIFY_BYTES)
        budget.limit_memory()
        program.main.exit.set_inputs(dict.fromkeys([*program.main.outputs, *map(program.main.var, names)]))
        ranges: Ranges = {}
        try:
            session = runtime.open(program, Setup(budget, scratch_folder(), self._options.seed, is_edited=True))
            for feed in feeds:
                results = zip((value.name for value in program.main.outputs), session.run(feed).outputs, strict=True)
                for name, array in (feed | dict(results)).items():
                    if isinstance(array, np.ndarray) and array.dtype == FLOAT32 and array.size:
                        found, before = measure(ArrayTensor(array)), ranges.get(name, (0, 0))
                        ranges[name] = max(found.typical, before[0]), max(found.peak, before[1])
        except CannotRun as error:
            return str(error)
        return ranges
