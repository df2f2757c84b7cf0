"""One small declaration for each place where a model may run. A rule never names a runtime; it asks the target."""

from pathlib import Path

from progopt.optimizers.errors import UsageError, suggest
from progopt.optimizers.targets.coreml import COREML
from progopt.optimizers.targets.custom import read_target
from progopt.optimizers.targets.fewest_ops import FEWEST_OPS
from progopt.optimizers.targets.forms import Form
from progopt.optimizers.targets.ncnn import NCNN
from progopt.optimizers.targets.onnxruntime import ONNXRUNTIME, ONNXRUNTIME_GPU
from progopt.optimizers.targets.opencv import OPENCV, OPENCV4
from progopt.optimizers.targets.openvino import OPENVINO
from progopt.optimizers.targets.portable import PORTABLE
from progopt.optimizers.targets.target import Kernel, Target
from progopt.optimizers.targets.tensorrt import TENSORRT
from progopt.optimizers.targets.tract import TRACT

__all__ = ["FEWEST_OPS", "NAMED", "PORTABLE", "Form", "Kernel", "Target", "find"]

NAMED = {
    target.name: target
    for target in (
        PORTABLE,
        FEWEST_OPS,
        ONNXRUNTIME,
        ONNXRUNTIME_GPU,
        OPENVINO,
        OPENCV,
        OPENCV4,
        NCNN,
        TRACT,
        TENSORRT,
        COREML,
    )
}


def find(name: str | None) -> Target:
    if name is None:
        return PORTABLE
    if name.lower().endswith(".toml"):
        return read_target(Path(name), NAMED)
    if name not in NAMED:
        raise UsageError(f"unknown target '{name}'", suggest(name, NAMED), "`progopt targets` lists them all.")
    return NAMED[name]
