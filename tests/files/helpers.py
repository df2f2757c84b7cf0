"""Small models on disk, and a plain way to write a program and to see what a folder holds."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from progopt.exporter import formats
from progopt.exporter.output.destination import resolve
from progopt.exporter.output.staging import staged


def weight(name="w", seed=0, size=32):
    return numpy_helper.from_array(np.random.default_rng(seed).normal(size=(size, size)).astype(np.float32), name)


def matrix(name):
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [32, 32])


def model_of(nodes, weights=(), inputs=("x",), outputs=("y",), **fields):
    graph = helper.make_graph(nodes, "g", [*map(matrix, inputs)], [*map(matrix, outputs)], weights)
    return helper.make_model(graph, **{"ir_version": 10, "opset_imports": [helper.make_opsetid("", 18)], **fields})


def linear(seed=0):
    """The graph and the weight both tell the seed, so a mix of two models shows."""
    return model_of([helper.make_node("MatMul", ["x", "w"], ["y"], f"seed{seed}")], [weight("w", seed)])


def put(path, model=None, data=None):
    """Save a model, with its weights in the file `data` if one is named."""
    path.parent.mkdir(parents=True, exist_ok=True)
    external = {"save_as_external_data": True, "location": data, "convert_attribute": True} if data else {}
    onnx.save(linear() if model is None else model, path, "protobuf", **external)
    return path


def seed_of(path):
    """Which `linear` model this is, or None if it does not load."""
    try:
        model = onnx.load(path)
    except (OSError, onnx.checker.ValidationError):
        return None
    seed = int(model.graph.node[0].name.removeprefix("seed"))
    assert model.graph.initializer[0].raw_data == weight("w", seed).raw_data, "one model's graph, another's weights"
    return seed


def prepare(source, target, external_data=None):
    program = formats.load(source)
    destination = resolve(program, target, external_data=external_data)
    return destination, formats.get(program.format).plan(program, destination.layout)


def copy(source, target, external_data=None):
    """Read a model and write it, with no pass run. Returns the paths written."""
    destination, files = prepare(source, target, external_data)
    with staged(destination) as staging:
        staging.write(files)
        return staging.commit()


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def names(folder):
    return sorted(contents(folder))


def download_cache(root):
    """A model and its data as links into a store of blobs, as the Hugging Face cache keeps them."""
    model = put(root / "snapshot" / "model.onnx", data="model.onnx_data")
    (root / "blobs").mkdir()
    for index, path in enumerate(sorted(model.parent.iterdir())):
        path.rename(root / "blobs" / f"hash{index}")
        path.symlink_to(f"../blobs/hash{index}")
    return model
