"""ONNX's own node tests, in a form that onnxruntime runs and that results can be judged by."""

import ctypes
import functools
import warnings
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case import node

from progopt.optimizers.onnx.convert.signatures import newest_runtime_opset
from progopt.optimizers.onnx.model.types import PACKED_BITS
from tests.onnx.harness import onnxruntime, session

_RANDOM = ("Random", "Bernoulli", "Multinomial")


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    feed: dict
    expected: list  # As onnxruntime computes it, which is not always as the case says.

    def frozen(self):
        """The model with its inputs as initializers, or None if that is not a valid model."""
        if not all(isinstance(data, np.ndarray) for data in self.feed.values()):
            return None
        model = onnx.ModelProto.FromString(self.model.SerializeToString())
        model.ir_version = max(model.ir_version, 4)
        del model.graph.input[:]
        model.graph.initializer.extend(numpy_helper.from_array(data, name) for name, data in self.feed.items())
        try:
            onnx.checker.check_model(model, full_check=True)
        except onnx.shape_inference.InferenceError:  # It reads only some of the types that an op takes.
            return None
        return model


@functools.cache
def definitions():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        np.random.seed(0)
        return {case.name: case for case in node.collect_testcases("")}


def runnable(name):
    """The case, or None if onnxruntime cannot run it or its outputs are random."""
    definition = definitions()[name]
    model = onnx.ModelProto.FromString(definition.model.SerializeToString())
    if "training_dropout" in name or any(each.op_type.startswith(_RANDOM) for each in model.graph.node):
        return None
    for entry in model.opset_import:
        entry.version = entry.version if entry.domain else min(entry.version, newest_runtime_opset())
    feed = {
        entry.name: _plain(data) for entry, data in zip(model.graph.input, definition.data_sets[0][0], strict=False)
    }
    try:
        onnx.checker.check_model(model, full_check=True)
        return Case(name, model, feed, run(model, feed))
    except Exception:  # onnxruntime's errors have no closer base class.
        return None


def _plain(data):
    if isinstance(data, TensorProto):
        return numpy_helper.to_array(data)
    return np.asarray(data) if isinstance(data, np.generic | int | float) else data


def _is_exotic(dtype):
    return dtype.type.__module__ == "ml_dtypes"


def run(model, feed):
    """As `InferenceSession.run`, but also for the types that numpy does not have."""
    codes = [entry.type.tensor_type.elem_type for entry in (*model.graph.input, *model.graph.output)]
    if not any(code and _is_exotic(helper.tensor_dtype_to_np_dtype(code)) for code in codes):
        return session(model).run(None, feed)
    values = {name: _to_runtime(data) for name, data in feed.items()}
    return [_from_runtime(value) for value in session(model).run_with_ort_values(None, values)]


def _to_runtime(data):
    proto = numpy_helper.from_array(data)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(data.shape), proto.data_type)
    assert value.tensor_size_in_bytes() == len(proto.raw_data) or proto.data_type in PACKED_BITS
    ctypes.memmove(value.data_ptr(), proto.raw_data, min(len(proto.raw_data), value.tensor_size_in_bytes()))
    return value


def _from_runtime(value):
    size = value.tensor_size_in_bytes()
    data = ctypes.string_at(value.data_ptr(), size) if size else b""
    return numpy_helper.to_array(TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=data))


def assert_close(got, want, rtol=1e-3):
    if isinstance(want, list):
        assert len(got) == len(want)
        for pair in zip(got, want, strict=True):
            assert_close(*pair, rtol)
    elif not isinstance(want, np.ndarray):
        assert got == want
    elif want.dtype.kind == "f" or _is_exotic(want.dtype):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        rtol = max(rtol, {"float16": 4e-3, "bfloat16": 2e-2}.get(want.dtype.name, 0))
        got, want = got.astype(np.float64), want.astype(np.float64)
        np.testing.assert_allclose(got, want, rtol, rtol / 100 * np.abs(want[np.isfinite(want)]).max(initial=0))
    else:
        np.testing.assert_array_equal(got, want, strict=True)
