"""The peers that have no command of their own, each with its defaults: `python peers.py NAME SRC DST`."""

# mypy: disable-error-code="import-not-found"

import sys

peer, source, result = sys.argv[1:]
if peer == "onnxscript":
    import onnx_ir
    import onnxscript.optimizer

    onnx_ir.save(onnxscript.optimizer.optimize(onnx_ir.load(source)), result)
elif peer == "onnxoptimizer":
    import onnx
    import onnxoptimizer

    onnx.save(onnxoptimizer.optimize(onnx.load(source)), result)
elif peer == "ort-basic":
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.optimized_model_filepath = result
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    onnxruntime.InferenceSession(source, settings)
else:
    sys.exit(f"unknown peer: {peer}")
