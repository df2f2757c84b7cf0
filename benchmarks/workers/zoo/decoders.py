"""Decoders with a cache of keys and values."""

# mypy: disable-error-code="import-not-found, misc"

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import transformers as hf
from torch import Tensor

from benchmarks.workers.cases import Feeds
from benchmarks.workers.zoo.tracing import (
    BATCH,
    ENCODER,
    HEADS,
    LAYERS,
    SEQ2SEQ,
    TEXT,
    TOKENS,
    WIDTH,
    export,
    floats,
    text,
    tokens,
)


def cache_names(prefix: str, *parts: str) -> list[str]:
    return [f"{prefix}.{i}.{part}{kind}" for i in range(LAYERS) for part in parts for kind in ("key", "value")]


def filled_cache(values: dict[str, Tensor], part: str = "") -> Any:
    cache = hf.DynamicCache()
    for i in range(LAYERS):
        layer = hf.cache_utils.DynamicLayer()
        key, value = (values[f"past_key_values.{i}.{part}{kind}"] for kind in ("key", "value"))
        layer.lazy_initialization(key, value)
        layer.keys, layer.values = key, value
        cache.layers.append(layer)
    return cache


def cache_contents(cache: Any) -> list[Tensor]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def causal_lm(path: Path, config: Any, attention: str, *, dynamo: bool) -> list[Feeds]:
    """The interface that optimum gives a decoder: ids, mask, positions, and the cache in and out."""
    past = cache_names("past_key_values", "")

    def step(batch: int, length: int, seen: int) -> Feeds:
        return {
            "input_ids": tokens(batch, length),
            "attention_mask": text(batch, seen + length)["attention_mask"],
            "position_ids": np.tile(np.arange(seen, seen + length), (batch, 1)),
        } | {name: floats(batch, config.num_key_value_heads, seen, WIDTH // HEADS) for name in past}

    def call(model: Any, values: dict[str, Tensor]) -> Sequence[Tensor]:
        rest = {name: value for name, value in values.items() if name not in past}
        result = model(**rest, past_key_values=filled_cache(values), use_cache=True)
        return [result.logits, *cache_contents(result.past_key_values)]

    axes = {"input_ids": TEXT, "attention_mask": {0: "batch", 1: "total"}, "position_ids": TEXT}
    axes |= {name: {0: "batch", 2: "past"} for name in past}
    model = hf.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    outputs = ["logits", *cache_names("present", "")]
    return export(path, model, [step(1, 1, 9), step(3, 5, 7)], axes, call, outputs, dynamo=dynamo)


def decoder_with_past(path: Path, model: Any, source: tuple[int, int], *, masked: bool) -> list[Feeds]:
    """One step of a seq2seq decoder, which reads the keys and values of both attentions from the cache."""
    past = cache_names("past_key_values", "decoder.", "encoder.")

    def step(batch: int, seen: int, encoded: int) -> Feeds:
        feeds = {"input_ids": tokens(batch, 1), "encoder_hidden_states": floats(batch, encoded, WIDTH)}
        if masked:
            feeds["encoder_attention_mask"] = text(batch, encoded)["attention_mask"]
        return feeds | {n: floats(batch, HEADS, seen if "decoder" in n else encoded, WIDTH // HEADS) for n in past}

    def call(model: Any, values: dict[str, Tensor]) -> Sequence[Tensor]:
        cache = hf.EncoderDecoderCache(filled_cache(values, "decoder."), filled_cache(values, "encoder."))
        rest = {name: value for name, value in values.items() if name not in past}
        hidden = model.get_decoder()(**rest, past_key_values=cache, use_cache=True)[0]
        return [model.get_output_embeddings()(hidden), *cache_contents(cache.self_attention_cache)]

    encoded = {0: "batch", 1: "source"}
    axes = {"input_ids": BATCH, "encoder_hidden_states": encoded, "encoder_attention_mask": encoded}
    axes |= {name: {0: "batch", 2: "past" if "decoder" in name else "source"} for name in past}
    outputs = ["logits", *cache_names("present", "decoder.")]
    feeds = export(path, model, [step(1, 2, source[0]), step(3, 6, source[1])], axes, call, outputs)
    read = {value.name for value in onnx.load(path).graph.input}
    return [{name: value for name, value in one.items() if name in read} for one in feeds]


def llama(path: Path) -> list[Feeds]:
    return causal_lm(path, hf.LlamaConfig(**ENCODER, **TOKENS, num_key_value_heads=2), "sdpa", dynamo=False)


def gemma2(path: Path) -> list[Feeds]:
    sizes = {"num_key_value_heads": 2, "head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window": 8}
    return causal_lm(path, hf.Gemma2Config(**ENCODER, **TOKENS, **sizes), "eager", dynamo=True)


def bart(path: Path) -> list[Feeds]:
    config = hf.BartConfig(**SEQ2SEQ, **TOKENS, max_position_embeddings=64)
    model = hf.AutoModelForSeq2SeqLM.from_config(config, attn_implementation="eager")
    return decoder_with_past(path, model, (5, 11), masked=True)
