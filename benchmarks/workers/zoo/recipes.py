"""The zoo's models by name."""

# mypy: disable-error-code="import-not-found"

import torch

from benchmarks.workers import cases
from benchmarks.workers.zoo import decoders, diffusion, encoders, keras, yolo

RECIPES = {
    "bart-past": decoders.bart,
    "clip-dynamo": encoders.clip,
    "conformer": encoders.conformer,
    "convnext": encoders.convnext,
    "deberta-v2": encoders.deberta,
    "detr": encoders.detr,
    "gemma2-kv-dynamo": decoders.gemma2,
    "gru-tagger": encoders.gru,
    "llama-kv": decoders.llama,
    "mobilenet-v2-nhwc": keras.mobilenet_v2,
    "resnet-qdq": encoders.quantized_resnet,
    "swin": encoders.swin,
    "unet": diffusion.unet,
    "yolov8": yolo.yolov8,
}


def build(names: list[str], folder: str) -> None:
    for name in names:
        torch.manual_seed(0)
        cases.write(folder, name, RECIPES[name])
