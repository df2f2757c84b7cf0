"""ONNX's own node tests as a test of progopt. A seeded sample runs, or all with PROGOPT_ALL_OPERATOR_CASES=1."""

import os
import random

import numpy as np
import onnx
import pytest

from progopt.optimizers.errors import UsageError
from progopt.optimizers.ir.order import broken_links
from progopt.optimizers.onnx.convert.signatures import newest_runtime_opset
from tests.onnx.harness import load, op_types, optimize, serialize
from tests.onnx.operator_cases import assert_close, definitions, run, runnable

SAMPLE_SIZE = 60
OPSETS = (7, 10, 12, 17, 21, newest_runtime_opset())


@pytest.fixture(scope="module")
def cases():
    names = sorted(definitions())
    if not os.environ.get("PROGOPT_ALL_OPERATOR_CASES"):
        names = random.Random(0).sample(names, SAMPLE_SIZE)
    found = [case for name in names if (case := runnable(name))]
    assert len(found) > len(names) / 2
    return found


def for_each(cases, check):
    """The results of `check`. Every case is tried before a failure is reported."""
    results, failures = [], []
    for case in cases:
        try:
            results.append(check(case))
        except Exception as error:
            error.add_note(f"in {case.name}")
            failures.append(error)
    if failures:
        raise ExceptionGroup(f"{len(failures)} operator cases failed", failures)
    return results


def assert_computes(model, feed, expected):
    onnx.checker.check_model(model, full_check=True)
    assert_close(run(model, feed), expected)


def check_optimized(case):
    assert_computes(optimize(case.model)[0], case.feed, case.expected)


def check_frozen(case):
    """Whether it folds to constants; None if it cannot be frozen."""
    if (model := case.frozen()) is None:
        return None
    result, _ = optimize(model)
    assert_computes(result, {}, case.expected)
    return not op_types(result)


def check_shapes(case):
    """How many dims are proved: with the inputs' sizes, with those sizes as symbols, and with their values."""
    symbolic = onnx.ModelProto.FromString(case.model.SerializeToString())
    sizes = {}
    for entry in symbolic.graph.input:
        for axis, dim in enumerate(entry.type.tensor_type.shape.dim):
            if dim.HasField("dim_value"):
                sizes[name := f"{entry.name}_{axis}"] = dim.dim_value
                dim.dim_param = name
    proved = 0
    for model in filter(None, (case.model, symbolic, case.frozen())):
        program = load(model)
        program.dialect.analyze(program)
        assert not program.dialect.analysis.failure
        for value, actual in zip(program.main.outputs, case.expected, strict=True):
            if not isinstance(actual, np.ndarray):
                continue
            assert value.dtype is None or value.dtype == actual.dtype
            for dim, size in () if value.dims is None else zip(value.dims, actual.shape, strict=True):
                if (number := _evaluated(dim, sizes)) is not None:
                    assert number == size
                    proved += 1
    return proved


def _evaluated(dim, sizes):
    if isinstance(dim, int):
        return dim
    total = 0
    for atoms, factor in dim.terms.items():
        for atom in atoms:
            if (number := _evaluated_atom(atom, sizes)) is None:
                return None
            factor *= number
        total += factor
    return total


def _evaluated_atom(atom, sizes):
    if atom.kind == "input":
        return sizes.get(atom.args[0])
    functions = {"min": min, "max": max, "floor": lambda a, b: a // b, "broadcast": lambda *n: min(n) and max(n)}
    numbers = [_evaluated(arg, sizes) for arg in atom.args] if atom.kind in functions else [None]
    return None if None in numbers else functions[atom.kind](*numbers)


def converted(model, opset):
    program = load(model)
    try:
        program.dialect.convert_opset(program, opset)
    except UsageError as error:
        assert str(error).startswith("cannot convert ")  # noqa: PT017  A refusal is allowed, not required.
        return None
    assert not broken_links(program)
    return onnx.ModelProto.FromString(serialize(program))


def check_conversions(case):
    """Down to each opset and up again. Returns how many conversions were made."""
    model, feed = (frozen, {}) if (frozen := case.frozen()) else (case.model, case.feed)
    made = 0
    for opset in OPSETS:
        if (result := converted(model, opset)) is None:
            continue
        onnx.checker.check_model(result, full_check=True)
        try:
            assert_close(run(result, feed), case.expected)
        except Exception as error:  # onnxruntime has fewer types for the old versions of an op.
            if "NOT_IMPLEMENTED" not in str(error) or opset > case.model.opset_import[0].version:
                raise
        if (raised := converted(result, OPSETS[-1])) is not None:
            assert_computes(raised, feed, case.expected)
        made += 1
    return made


def check_fp16(case):
    """Whether anything was converted."""
    program = load(case.model)
    program.dialect.convert_to_fp16(program)
    if program.notes:
        result = onnx.ModelProto.FromString(serialize(program))
        onnx.checker.check_model(result, full_check=True)
        assert_close(run(result, case.feed), case.expected, rtol=0.2)  # Within 2e-3 of the largest, near zero.
    return bool(program.notes)


def test_optimized_cases_compute_the_same(cases):
    for_each(cases, check_optimized)


def test_frozen_cases_fold_to_their_outputs(cases):
    folded = [result for result in for_each(cases, check_frozen) if result is not None]
    assert sum(folded) >= 0.8 * len(folded)


def test_inferred_shapes_are_those_of_the_runtime(cases):
    assert sum(for_each(cases, check_shapes)) > len(cases)


def test_converted_cases_compute_the_same(cases):
    assert sum(for_each(cases, check_conversions)) > len(cases)


def test_float16_cases_compute_nearly_the_same(cases):
    assert any(for_each(cases, check_fp16))
