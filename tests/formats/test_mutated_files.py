"""A damaged file is exported or refused, and never crashes progopt. PROGOPT_MUTATIONS sets the length of a run."""

import os
import random
from pathlib import Path

import onnx
import pytest
from google.protobuf import text_format
from google.protobuf.message import Message

import progopt
from tests.files.helpers import names, put
from tests.formats import models
from tests.graphengine.dumps import text, training_step

MUTATIONS = int(os.environ.get("PROGOPT_MUTATIONS", "40"))
NUMBERS = [0, 1, 2, 3, 5, 7, 8, 9, 22, 100, -1, -2, 2**31 - 1]


def change_bytes(rng, content, _):
    data = bytearray(content)
    letters = [index for index in range(len(data) - 3) if data[index : index + 3].isascii()]  # Mostly not weights.
    for _ in range(rng.randint(1, 3)):
        start = min(rng.choice(letters), len(data))
        other = rng.choice(letters)
        span = rng.choice([1, 1, 1, 1, 0, 8, len(data)])
        data[start : start + span] = rng.choice(
            [rng.randbytes(1), data[other : other + 1], data[other : other + 8], b""]
        )
    return bytes(data)


def filled_fields(message):
    for field, content in message.ListFields():
        yield message, field, content
        if field.message_type:
            for inner in [content] if isinstance(content, Message) else content:
                yield from filled_fields(inner)


def change_field(rng, model):
    fields = list(filled_fields(model))
    message, field, content = rng.choice(fields)
    texts = ["", *(found for *_, found in fields if isinstance(found, str))]
    scalars = {field.CPPTYPE_STRING: texts if field.type == field.TYPE_STRING else [b"", b"\xff" * 8]}
    value = rng.choice([0, 1] if field.enum_type else scalars.get(field.cpp_type, NUMBERS))
    if isinstance(content, Message) or rng.random() < 0.2:
        message.ClearField(field.name)
    elif isinstance(content, int | float | str | bytes):
        setattr(message, field.name, value)
    elif rng.random() < 0.3:
        del content[rng.randrange(len(content))]
    elif field.message_type or rng.random() < 0.3:
        content.append(rng.choice(content))
    else:
        content[rng.randrange(len(content))] = abs(value) if field.type == field.TYPE_UINT64 else value


def change_fields(rng, content, is_text):
    """The file still parses, so the damage reaches the reader's checks and the rules."""
    model = text_format.Parse(content, onnx.ModelProto()) if is_text else onnx.load_from_string(content)
    for _ in range(rng.randint(1, 2)):
        change_field(rng, model)
    return text_format.MessageToString(model).encode() if is_text else model.SerializeToString()


def write_source(name, folder):
    if name == "dump":
        (folder / "m.pbtxt").write_text(text(training_step()))
        return folder / "m.pbtxt"
    if name in ("classifier", "branches"):
        return put(folder / "m.onnx", onnx.load(Path(__file__).parents[2] / "samples" / f"{name}.onnx"))
    return put(folder / "m.onnx", getattr(models, name)(), "m.data" if name == "in_subgraphs" else None)


SOURCES = ["dump", "classifier", "branches", "in_subgraphs", "in_function", "in_float_data", "with_sparse_weight"]


@pytest.mark.parametrize("mutate", [change_bytes, change_fields])
@pytest.mark.parametrize("name", SOURCES)
def test_a_mutated_file_is_exported_or_refused(tmp_path, name, mutate):
    source = write_source(name, tmp_path)
    original, refused = source.read_bytes(), 0
    for seed in range(MUTATIONS):
        source.write_bytes(mutate(random.Random(seed), original, name == "dump"))
        before = names(tmp_path)
        try:
            progopt.export(source, f"{tmp_path}/out/", verify=False)
        except progopt.ModelError:
            refused += 1
            assert names(tmp_path) == before, f"seed {seed}"
        else:
            assert progopt.load(tmp_path / "out" / source.name).main.ops, f"seed {seed}"
    assert refused
