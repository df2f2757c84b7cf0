"""What is measured: the models, the tools and the runtimes."""

FLOAT_TRANSFORMERS = ["dinov2", "distilbert-dynamo", "distilgpt2", "minilm", "t5", "whisper"]
CORPUS = sorted([*FLOAT_TRANSFORMERS, "minilm-int8", "ocr-det", "ocr-rec", "piper", "resnet50", "silero-vad"])
ZOO = [
    "bart-past", "clip-dynamo", "conformer", "convnext", "deberta-v2", "detr", "gemma2-kv-dynamo", "gru-tagger",
    "llama-kv", "mobilenet-v2-nhwc", "resnet-qdq", "swin", "unet", "yolov8",
]  # fmt: skip

FLAGS = {
    "progopt": ["--no-verify"],
    "verified": ["--verify"],
    "fewest-ops": ["--no-verify", "--target", "fewest-ops"],
    "opset-23": ["--no-verify", "--target", "fewest-ops", "--opset", "23"],
}
PYTHON_PEERS = ["onnxsim", "onnxslim", "onnxscript"]
PEERS = [*PYTHON_PEERS, "onnxoptimizer", "ort-basic"]
TOOLS = [*FLAGS, *PEERS, "cp"]
TIMED = ["progopt", "verified", *PEERS, "cp"]
COUNTED = ["progopt", "fewest-ops", "opset-23", *PEERS]

RUNTIMES = ["openvino", "opencv", "opencv4", "ncnn", "tract"]
FIXED_SIZES = {"opencv4", "ncnn"}
RUNTIME_SECONDS = 90
REACHING = ["source", "onnxsim", "onnxslim", "progopt", "for-target"]

QUANTIZED_TRANSFORMERS = ["minilm", "distilbert-dynamo", "dinov2", "distilgpt2"]
QUANTIZERS = {model: ["int8", "int8-plain", "ort-int8", "int4", "ort-int4"] for model in QUANTIZED_TRANSFORMERS}
QUANTIZERS["resnet50"] = ["int8", "ort-static"]
