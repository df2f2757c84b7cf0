"""onnxruntime's own quantizers."""

import onnx
from onnxruntime import quantization

from benchmarks.workers import cases


def int8(source: str, result: str) -> None:
    """Per channel, which is more exact than its default and as fast."""
    quantization.quantize_dynamic(source, result, op_types_to_quantize=["MatMul", "Gather"], per_channel=True)


def int4(source: str, result: str) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    quantizer.model.save_model_to_file(result)


def static(source: str, result: str) -> None:
    reader = cases.Reader(cases.load(source, "calibration"))
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(source, result, reader, per_channel=True, activation_type=unsigned)
