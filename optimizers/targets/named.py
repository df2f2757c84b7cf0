"""The targets that have a name, in the order in which they are listed."""

from progopt.optimizers.targets.coreml import COREML
from progopt.optimizers.targets.fewest_ops import FEWEST_OPS
from progopt.optimizers.targets.ncnn import NCNN
from progopt.optimizers.targets.onnxruntime import ONNXRUNTIME, ONNXRUNTIME_GPU
from progopt.optimizers.targets.opencv import OPENCV, OPENCV4
from progopt.optimizers.targets.openvino import OPENVINO
from progopt.optimizers.targets.portable import PORTABLE
from progopt.optimizers.targets.tensorrt import TENSORRT
from progopt.optimizers.targets.tract import TRACT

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
