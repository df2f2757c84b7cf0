"""Compares every inferred shape and size with what onnxruntime computes."""

import functools
import math

import numpy as np
import onnx

from progopt.optimizers.ir import dims as algebra
from tests.onnx.harness import feeds, load, session

FUNCTIONS = {
    "floor": lambda top, divisor: top // divisor,
    "min": min,
    "max": max,
    "broadcast": lambda *sizes: functools.reduce(lambda a, b: b if a == 1 else a, sizes),
    "nonzero_or": lambda size, copied: size or copied,
}


def evaluate(dim, known):
    """The dim's value, or None while one of its atoms has none."""

    def of_atom(atom):
        if atom not in known and atom.kind in FUNCTIONS:
            args = [evaluate(arg, known) for arg in atom.args]
            return None if None in args else FUNCTIONS[atom.kind](*args)
        return known.get(atom)

    terms = [[factor, *map(of_atom, monomial)] for monomial, factor in algebra.terms_of(dim).items()]
    return None if any(None in term for term in terms) else sum(map(math.prod, terms))


def assert_claim(dim, actual, known, name):
    """An atom that the algebra cannot work out takes the first value that it is seen with."""
    claimed = evaluate(dim, known)
    if claimed is None and dim.atom:
        claimed = known[dim.atom] = actual
    low, high = algebra.bounds(dim)
    assert claimed in (None, actual), f"{name}: {dim} is {claimed}, but the runtime has {actual}"
    assert low <= actual <= high, f"{name}: {dim} is {actual}, outside its bounds"


def assert_inferred_as_run(model, inputs=None):
    """Returns the analyzed program."""
    program = load(model)
    program.dialect.analyze(program)
    values = [value for op in program.main.ops for value in op.outputs if value.dims is not None and value.uses]
    probed = onnx.ModelProto.FromString(model.SerializeToString())
    outputs = {output.name for output in model.graph.output}
    probed.graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in values if value.name not in outputs)
    runtime, accepted = session(probed), 0
    for feed in inputs or feeds(model):
        try:
            results = dict(zip((each.name for each in probed.graph.output), runtime.run(None, feed), strict=True))
        except Exception:  # onnxruntime's errors have no closer base class.
            continue
        accepted += 1
        known = {}
        for value in [*(value for value in program.main.inputs if value.name in feed), *values]:
            actual = np.asarray((feed | results)[value.name])
            assert (len(value.dims), value.dtype) == (actual.ndim, actual.dtype), value.name
            for dim, size in zip(value.dims, actual.shape, strict=True):
                assert_claim(dim, size, known, value.name)
            for dim, element in zip(() if value.content is None else value.content.flat, actual.flat, strict=False):
                assert_claim(dim, int(element), known, value.name)
    assert accepted >= min(2, len(inputs or "ab"))
    return program
