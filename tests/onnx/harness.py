"""Runs rules on small models written in ONNX text, and judges the results in onnxruntime."""

import os
import re
import tempfile
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

from progopt.exporter import formats
from progopt.exporter.formats.base import Layout
from progopt.optimizers import driver, registry
from progopt.optimizers.ir.history import History
from progopt.optimizers.ir.order import broken_links
from progopt.optimizers.rewriter import Settings

KEEPS = None  # In place of the op types that a rule leaves: it must not fire.
OPAQUE = "Opaque"  # In the domain "local": an op that progopt does not know, and that runs as an Identity.
SIZES = ((2, 3, 5, 4), (3, 7, 2, 6), (1, 1, 1, 1), (0, 2, 3, 1), (2, 0, 1, 3), (0, 0, 0, 0))  # Of the named dims.


def parse(text, opset=17, ir_version=10):
    """A model from its graph's text. An initializer written `float[3,4] w = {...}` gets seeded random data."""
    rng = np.random.default_rng(0)

    def fill(match):
        count = int(np.prod([int(size) for size in match[2].split(",")]))
        numbers = rng.uniform(0.5, 1.5, count) * (1 if match[4] == "+" else rng.choice([-1, 1], count))
        return f"{match[1]}[{match[2]}] {match[3]} = {{{', '.join(f'{number:.4f}' for number in numbers)}}}"

    text = re.sub(r"(float|double)\[([\d,]+)\] (\w+) = \{(\+?)\.\.\.\}", fill, text)
    header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}, "local" : 1]>'
    return onnx.parser.parse_model(text if text.lstrip().startswith("<") else f"{header} {text}")


def serialize(program):
    [file] = formats.get("onnx").plan(program, Layout("model.onnx", external_data=False))
    return b"".join(bytes(piece) for piece in file.stream())


def load(model):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(model.SerializeToString())
        return formats.load(path)  # It keeps the file open.


def optimize(model, *names, settings=None):
    """Run the named rules, passes or families, or by default all. Returns the result and the names that fired."""
    program, history = load(model), History()
    steps = [step for name in names for step in registry.find("onnx", name)] or registry.select("onnx")
    driver.run(program, steps, settings or Settings(), history)
    assert not broken_links(program)
    assert not any("settle" in warning for warning in program.warnings)
    return onnx.ModelProto.FromString(serialize(program)), history.edits


def _walk(nodes):
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _walk(attribute.g.node)


def op_types(model):
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    return [node.op_type for node in _walk(nodes) if node.op_type != "Constant"]


def constants_of(model):
    """The constant operands of the last node."""
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor).tolist() for tensor in model.graph.initializer}
    return [stored[name] for name in model.graph.node[-1].input if name in stored]


def session(model):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for node in _walk(model.graph.node):
        if node.op_type == OPAQUE:
            node.op_type, node.domain = "Identity", ""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def feeds(model):
    """Inputs at several sizes, 0 and 1 among them, and once more with a NaN and infinities."""
    rng = np.random.default_rng(1)
    defaults = {tensor.name for tensor in model.graph.initializer}
    for round_, sizes in enumerate((*SIZES, SIZES[0])):
        named, feed = {}, {}
        for entry in (entry for entry in model.graph.input if entry.name not in defaults):
            tensor = entry.type.tensor_type
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            shape = [
                dim.dim_value
                if dim.HasField("dim_value")
                else named.setdefault(dim.dim_param or (entry.name, axis), sizes[len(named) % len(sizes)])
                for axis, dim in enumerate(tensor.shape.dim)
            ]
            if dtype.kind == "b":
                data = rng.random(shape) < 0.5 if shape else np.array(round_ % 2 == 0)
            else:
                data = np.asarray(rng.standard_normal(shape) * 2 if dtype.kind == "f" else rng.integers(0, 3, shape))
            if dtype.kind == "f" and round_ == len(SIZES) and data.size >= 3:
                data.flat[[0, data.size // 2, -1]] = np.inf, np.nan, -np.inf
            feed[entry.name] = np.asarray(data, dtype)
        yield feed


def assert_same_outputs(source, result, inputs=None, exact=False):
    """On every input that the source accepts, of which there must be at least two."""
    reference, candidate, accepted = session(source), session(result), 0
    assert [output.name for output in source.graph.output] == [output.name for output in result.graph.output]
    for feed in inputs or feeds(source):
        try:
            expected = reference.run(None, feed)
        except Exception:  # onnxruntime's errors have no closer base class.
            continue
        accepted += 1
        for want, got in zip(expected, candidate.run(None, feed), strict=True):
            if isinstance(want, np.ndarray) and want.dtype.kind == "f" and not exact:
                tolerance = 1e-2 if want.dtype == np.float16 else 1e-4
                scale = np.abs(want[np.isfinite(want)]).max(initial=0)
                np.testing.assert_allclose(got, want, tolerance, tolerance / 10 * scale, strict=True)
            else:
                np.testing.assert_array_equal(got, want, strict=True)
    assert accepted >= min(2, len(inputs or SIZES))


def assert_valid(model):
    """Test models may leave out their outputs' shapes, which the checker insists on."""
    onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    shaped = onnx.ModelProto.FromString(model.SerializeToString())
    for entry in (*shaped.graph.input, *shaped.graph.output):
        if entry.type.HasField("tensor_type"):
            entry.type.tensor_type.shape.SetInParent()
    onnx.checker.check_model(shaped)


def check_rule(names, model, expected, *, opset=17, inputs=None, settings=None):
    """Run a rule alone (or the rules in a list). `expected` is the op types that it leaves, as in "Relu Add", or KEEPS.

    If it fires, the result must be valid, compute the same, and not change on a second run.
    """
    names = [names] if isinstance(names, str) else names
    source = parse(model, opset) if isinstance(model, str) else model
    result, fired = optimize(source, *names, settings=settings)
    if expected is KEEPS:
        assert not fired
        assert result == source
        session(source)
        return result
    assert fired
    assert sorted(op_types(result)) == sorted(expected.split())
    assert_valid(result)
    is_exact = all(step.is_exact for name in names for step in registry.find("onnx", name))
    assert_same_outputs(source, result, inputs, exact=is_exact and not any("fold-constant" in name for name in fired))
    assert not optimize(result, *names, settings=settings)[1]
    return result
