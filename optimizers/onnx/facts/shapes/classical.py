"""The ops of `ai.onnx.ml`, as scikit-learn conversions use them. onnx infers few of their shapes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from progopt.optimizers.ir import Op
from progopt.optimizers.ir.dims import product, unknown_size
from progopt.optimizers.onnx.facts.shapes.inference import Fact, infers
from progopt.optimizers.onnx.model.types import FLOAT32, INT64

if TYPE_CHECKING:
    from progopt.optimizers.onnx.facts.shapes.analysis import Analysis

_STRING = np.dtype(object)


@infers("ai.onnx.ml::Scaler", "ai.onnx.ml::Normalizer")
def rescaled(op: Op, analysis: Analysis) -> Fact:
    return Fact(FLOAT32, op.inputs[0].dims)


@infers("ai.onnx.ml::Imputer", "ai.onnx.ml::Binarizer")
def same_as_input(op: Op, analysis: Analysis) -> Fact:
    return Fact(op.inputs[0].dtype, op.inputs[0].dims)


@infers("ai.onnx.ml::ArrayFeatureExtractor")
def features(op: Op, analysis: Analysis) -> Fact:
    x, indices = op.inputs
    if not x.dims or len(x.dims) < 2 or indices.dims is None:  # For a vector, runtimes differ from the standard.
        return Fact(x.dtype)
    return Fact(x.dtype, (*x.dims[:-1], product(indices.dims)))


@infers("ai.onnx.ml::LinearRegressor", "ai.onnx.ml::TreeEnsembleRegressor")
def regressor(op: Op, analysis: Analysis) -> Fact:
    dims, targets = op.inputs[0].dims, op.attrs.get("n_targets", op.attrs.get("targets"))
    return Fact(FLOAT32, (dims[0], targets or unknown_size()) if dims and len(dims) == 2 else None)


@infers("ai.onnx.ml::LinearClassifier", "ai.onnx.ml::TreeEnsembleClassifier", "ai.onnx.ml::SVMClassifier")
def classifier(op: Op, analysis: Analysis) -> list[Fact]:
    dims, labels = op.inputs[0].dims, _STRING if op.attrs.get("classlabels_strings") else INT64
    if not dims or len(dims) != 2:
        return [Fact(labels), Fact(FLOAT32)]
    return [Fact(labels, dims[:1]), Fact(FLOAT32, (dims[0], unknown_size()))]
