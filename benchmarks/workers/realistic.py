"""Real inputs for judging quantization: prose from Python's reference manual, and scikit-image's photographs."""

# mypy: disable-error-code="import-not-found"

from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from benchmarks.workers import cases
from benchmarks.workers.cases import Array, Feeds

SETS, BATCH, LENGTH, SIDE = 4, 2, 64, 224
IMAGENET_MEAN, IMAGENET_SPREAD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
TOKENIZERS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert-dynamo": "distilbert/distilbert-base-uncased",
    "distilgpt2": "distilbert/distilgpt2",
}


def write(sources: list[str]) -> None:
    """Calibration sets, which a quantizer may see, and test sets, which it may not."""
    for source in sources:
        case, names = Path(source).parent, cases.load(source, "inputs")[0]
        offered = _passages(TOKENIZERS[case.name]) if case.name in TOKENIZERS else _photographs()
        input_sets = [{name: feeds[name] for name in names} for feeds in offered]
        cases.save(case, "calibration", input_sets[:SETS])
        cases.save(case, "test", input_sets[SETS:])


def _passages(repository: str) -> list[Feeds]:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    paragraphs = {" ".join(part.split()) for topic in topics.values() for part in topic.split("\n\n")}
    prose = sorted(text for text in paragraphs if len(text.split()) > LENGTH and ">>>" not in text)
    chosen = np.random.default_rng(0).permutation(prose)[: 2 * SETS * BATCH].tolist()
    tokens = np.array(tokenizer(chosen, truncation=True, max_length=LENGTH)["input_ids"], np.int64)
    return [
        {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        for ids in tokens.reshape(-1, BATCH, LENGTH)
    ]


def _photographs() -> list[Feeds]:
    from skimage import data

    random = np.random.default_rng(0)
    photos = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]

    def crop(index: int) -> Array:
        photo = photos[index % len(photos)]
        top, left = (random.integers(size - SIDE) for size in photo.shape[:2])
        pixels = (photo[top : top + SIDE, left : left + SIDE] / 255 - IMAGENET_MEAN) / IMAGENET_SPREAD
        return np.asarray(pixels.transpose(2, 0, 1), np.float32)

    return [{"pixel_values": np.stack([crop(first + row) for row in range(BATCH)])} for first in range(2 * SETS)]
