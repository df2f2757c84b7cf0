"""Encoders of pictures, text and sound."""

# mypy: disable-error-code="import-not-found, misc"

import tempfile
from pathlib import Path
from typing import Any

import transformers as hf
from onnxruntime import quantization
from torch import Tensor, nn

from benchmarks.workers.cases import Feeds, Reader
from benchmarks.workers.zoo.tracing import (
    BATCH,
    ENCODER,
    IMAGE,
    LAYERS,
    SEQ2SEQ,
    TEXT,
    TEXT_AXES,
    TOKENS,
    VOCABULARY,
    WIDTH,
    export,
    floats,
    images,
    named_outputs,
    plain,
    text,
    tokens,
)


def classifier(path: Path, config: Any, *, any_size: bool) -> list[Feeds]:
    feeds = images("pixel_values", (1, 3, 96, 128) if any_size else (1, 3, 64, 64), (2, 3, 64, 64))
    model = hf.AutoModelForImageClassification.from_config(config)
    return export(path, model, feeds, {"pixel_values": IMAGE if any_size else BATCH})


def swin(path: Path) -> list[Feeds]:
    config = hf.SwinConfig(image_size=64, embed_dim=32, depths=[2, 2], num_heads=[2, 4], window_size=4, num_labels=10)
    return classifier(path, config, any_size=False)


def convnext(path: Path) -> list[Feeds]:
    config = hf.ConvNextConfig(num_stages=2, hidden_sizes=[32, 64], depths=[2, 2], num_labels=10)
    return classifier(path, config, any_size=True)


def two_towers(path: Path, config_class: Any) -> list[Feeds]:
    config = config_class(
        text_config=ENCODER | TOKENS | {"max_position_embeddings": 32},
        vision_config=ENCODER | {"image_size": 32, "patch_size": 8},
    )
    feeds = [text(b, n) | {"pixel_values": floats(k, 3, 32, 32)} for b, n, k in [(1, 6, 1), (3, 12, 2)]]
    outputs = ("logits_per_image", "text_embeds", "image_embeds")
    axes = TEXT_AXES | {"pixel_values": {0: "images"}}
    return export(path, hf.AutoModel.from_config(config), feeds, axes, named_outputs(*outputs), outputs, dynamo=True)


def clip(path: Path) -> list[Feeds]:
    return two_towers(path, hf.CLIPConfig)


def object_detector(path: Path, config: Any, *, any_size: bool) -> list[Feeds]:
    feeds = images("pixel_values", (1, 3, 64, 96) if any_size else (1, 3, 128, 128), (2, 3, 128, 128))
    model, outputs = hf.AutoModelForObjectDetection.from_config(config), ("logits", "pred_boxes")
    return export(path, model, feeds, {"pixel_values": IMAGE if any_size else BATCH}, named_outputs(*outputs), outputs)


def detr(path: Path) -> list[Feeds]:
    backbone = hf.ResNetConfig(embedding_size=16, hidden_sizes=[32, 64], depths=[1, 1], out_features=["stage2"])
    config = hf.DetrConfig(**SEQ2SEQ, backbone_config=backbone, num_queries=10, num_labels=5)
    return object_detector(path, config, any_size=True)


def text_encoder(path: Path, config: Any) -> list[Feeds]:
    return export(path, hf.AutoModel.from_config(config), [text(1, 7), text(3, 20)], TEXT_AXES)


def deberta(path: Path) -> list[Feeds]:
    relative = {"relative_attention": True, "position_buckets": 16, "pos_att_type": ["p2c", "c2p"]}
    as_in_v3 = {"norm_rel_ebd": "layer_norm", "share_att_key": True, "position_biased_input": False}
    config = hf.DebertaV2Config(**ENCODER, **TOKENS, **relative, **as_in_v3, max_position_embeddings=64)
    return text_encoder(path, config)


def conformer(path: Path) -> list[Feeds]:
    front = {"conv_dim": [32, 32], "conv_stride": [5, 2], "conv_kernel": [10, 3], "conv_bias": True}
    config = hf.Wav2Vec2ConformerConfig(
        **ENCODER, **TOKENS, **front, feat_extract_norm="layer", hidden_act="swish", max_source_positions=256
    )
    feeds = images("input_values", (1, 200), (2, 480))
    return export(path, hf.AutoModelForCTC.from_config(config), feeds, {"input_values": TEXT})


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.tags = nn.Embedding(VOCABULARY, 32), nn.Linear(WIDTH, 9)
        self.rnn = nn.GRU(32, WIDTH // 2, LAYERS, batch_first=True, bidirectional=True)

    def forward(self, ids: Tensor) -> Tensor:
        return self.tags(self.rnn(self.embed(ids))[0]).log_softmax(-1)


def gru(path: Path) -> list[Feeds]:
    return export(path, Tagger(), [{"ids": tokens(1, 5)}, {"ids": tokens(3, 17)}], {"ids": TEXT}, plain)


def quantized_resnet(path: Path) -> list[Feeds]:
    """With the Quantize/Dequantize pairs of onnxruntime's static quantizer."""
    config = hf.ResNetConfig(embedding_size=16, hidden_sizes=[32, 64], depths=[2, 2], num_labels=10)
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "float.onnx")
        feeds = classifier(source, config, any_size=True)
        quantization.quantize_static(source, path, Reader(feeds), per_channel=True)
    return feeds
