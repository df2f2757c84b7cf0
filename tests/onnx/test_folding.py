"""The numpy kernels against onnxruntime, the limits of folding, and a child process that misbehaves."""

import gc
import os
import signal
import tempfile
import tracemalloc

import numpy as np
import pytest
from onnx import numpy_helper

import progopt
from progopt.optimizers import limits
from progopt.optimizers.ir import ArrayTensor, lazy, spill
from progopt.optimizers.onnx.folding import pieces, runtime
from progopt.optimizers.onnx.folding.kernels import KERNELS
from progopt.optimizers.onnx.folding.runtime import RuntimeFolder
from progopt.optimizers.rewriter import Rewriter, Settings
from tests.onnx.harness import assert_valid, load, op_types, optimize, parse, session

EDGES = [0, -0.0, 1, -1, 2.5, -3.5, 7, 1e-5, 300, np.inf, -np.inf, np.nan]
FLOATS = [np.array(EDGES, dtype) for dtype in ("float32", "float64", "float16")]
INTEGERS = [
    np.array([0, 1, 2, 7, -1, -7, np.iinfo(dtype).max, np.iinfo(dtype).min + 1]).astype(dtype)
    for dtype in ("int64", "int32", "int8", "uint8")
]
BOOLS = [np.array([True, False])]
CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
IMAGE = np.random.default_rng(0).standard_normal((2, 3, 7, 5), np.float32)
NONE = np.float32([])


def ints(*numbers):
    return np.array(numbers, np.int64)


def all_pairs(data):
    return np.repeat(data, len(data)), np.tile(data, len(data))


def each(op_types, operands):
    return [(op_type, given) for given in operands for op_type in op_types.split()]


CASTS = [(f"Cast<to={to}>", [data]) for data in FLOATS + INTEGERS + BOOLS for to in (1, 9, 11)]
CASTS += [(f"Cast<to={to}>", [data]) for data in (*INTEGERS, np.float32([0, 1.9, 2.5, 100])) for to in (2, 3, 6, 7, 10)]
HALVED = [IMAGE, NONE, NONE, ints(2, 3, 4, 3)]
RESIZES = [
    (f'Resize<mode="{mode}"{more}>', operands)
    for mode in ("linear", "cubic")
    for more in ("", ', coordinate_transformation_mode="pytorch_half_pixel"', ", cubic_coeff_a=-0.5")
    for operands in (
        HALVED,
        [IMAGE, NONE, NONE, ints(2, 3, 7, 23)],
        [IMAGE[..., :1], NONE, NONE, ints(2, 3, 2, 2)],
        [IMAGE, NONE, np.float32([1, 1, 0.625, 2.25])],
        [IMAGE, NONE, np.float32([1, 1, 1.125, 2])],
    )
]
KERNEL_CASES = [
    *RESIZES,
    *each("Shape Shape<start=-2> Shape<start=1,end=-1> Shape<start=-9,end=9> Shape<start=2,end=1>", [[CUBE]]),
    *each("Add Sub Mul Min Max Equal Less LessOrEqual Greater GreaterOrEqual", map(all_pairs, FLOATS + INTEGERS)),
    *each("Div", [*map(all_pairs, FLOATS), *(all_pairs(data[1:]) for data in INTEGERS)]),
    *each("Pow", map(all_pairs, FLOATS)),
    *each("Neg Abs Sqrt Floor Ceil Reciprocal Exp Log Sin Cos Tanh", [[data] for data in FLOATS]),
    *each("Neg Abs", [[data] for data in INTEGERS[:3]]),
    *each("And Or Xor", map(all_pairs, BOOLS)),
    *CASTS,
    ("Not", BOOLS),
    ("Add", [CUBE, CUBE[0, :, :1]]),
    ("Max", [CUBE, CUBE[::-1], np.float32(9)]),
    ("Where", [CUBE > 5, CUBE, np.float32(-1)]),
    ("Reshape", [CUBE, ints(0, -1)]),
    ("Flatten<axis=-1>", [CUBE]),
    ("Squeeze", [CUBE[:1]]),
    ("Unsqueeze", [CUBE, ints(-1, 0)]),
    ("Transpose", [CUBE]),
    ("Transpose<perm=[1,2,0]>", [CUBE]),
    ("Concat<axis=-2>", [CUBE, CUBE[:, :0], CUBE[:, :1]]),
    ("Slice", [CUBE, ints(1, -3), ints(99, -1), ints(0, 2)]),
    ("Slice", [CUBE, ints(-1), ints(-99), ints(2), ints(-3)]),
    ("Slice", [CUBE, ints(2), ints(1), ints(1)]),
    ("Split<axis=2>", [CUBE, ints(4)]),
    ("Gather<axis=1>", [CUBE, ints(-1, 0).reshape(1, 2)]),
    ("Gather", [ints(4, 5), np.int64(-1)]),
    ("Expand", [CUBE[0, :, :1], ints(2, 1, 2)]),
    ("ConstantOfShape", [ints(2, 0)]),
    ("ConstantOfShape<value=int32[1] {7}>", [ints(3)]),
    ("Range", [np.int32(5), np.int32(-2), np.int32(-3)]),
]

# The standard leaves these open, or the op fails: they are for the runtime to decide when the model runs.
FAILING_CASES = {
    "integer division by zero": ("Div", [ints(1), ints(0)]),
    "index out of range":       ("Gather", [ints(4, 5), ints(2)]),
    "shapes do not broadcast":  ("Add", [ints(1, 2), ints(1, 2, 3)]),
    "text that is no number":   ("Cast<to=1>", [np.array(["one"], object)]),
    "random":                   ("RandomUniformLike", [CUBE]),
    "larger than the file may grow": ("Tile", [CUBE, ints(100, 10, 1)]),
    "larger than memory":       ("ConstantOfShape", [ints(1 << 20, 1 << 20)]),
}  # fmt: skip


def model_of(op, operands):
    names = [f"x{index}" for index in range(len(operands))]
    model = parse(f"g () => (y) {{ y = {op}({', '.join(names)}) }}", 19)
    model.graph.initializer.extend(map(numpy_helper.from_array, map(np.asarray, operands), names))
    return model


def folded(model):
    result, _ = optimize(model, "constants")
    return None if op_types(result) else numpy_helper.to_array(result.graph.node[0].attribute[0].t)


def test_every_kernel_has_a_case():
    assert {op.partition("<")[0] for op, _ in KERNEL_CASES} == KERNELS.keys()


@pytest.mark.parametrize(
    ("op", "operands"), KERNEL_CASES, ids=lambda part: part if isinstance(part, str) else part[0].dtype.name
)
def test_kernel_agrees_with_onnxruntime(op, operands, monkeypatch):
    monkeypatch.setattr(RuntimeFolder, "run", lambda *_: None)
    monkeypatch.setattr(limits, "GROWTH_BYTES", 1 << 20)
    model = model_of(op, operands)
    [want], got = session(model).run(None, {}), folded(model)
    if op.startswith("Resize"):
        np.testing.assert_allclose(got, want, atol=3e-6, strict=True)
    elif op in ("Pow", "Exp", "Log", "Sin", "Cos", "Tanh"):
        np.testing.assert_allclose(got, want, rtol=max(4 * np.finfo(want.dtype).eps, 1e-12), strict=True)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize(
    ("op", "operands"),
    [
        ("Softmax", [CUBE]),
        ("Range", [np.float32(0), np.float32(1), np.float32(0.1)]),
        ("Cast<to=8>", [ints(12, -3)]),
        ("Cast<to=6>", [np.float32([1e20, np.nan])]),
        ("NonZero", [ints(0, 3, 0, 1)]),
        ("Resize", HALVED),
        ('Resize<mode="linear", antialias=1>', HALVED),
        ('Resize<mode="cubic", exclude_outside=1>', HALVED),
        ('Resize<mode="linear", coordinate_transformation_mode="asymmetric">', HALVED),
        ('Resize<mode="linear", axes=[0,1,3,2]>', HALVED),
        ('Resize<mode="linear">', [CUBE, NONE, NONE, ints(2, 2, 2)]),
        ('Resize<mode="linear">', [IMAGE, NONE, NONE, ints(2, 2, 4, 5)]),
        ('Resize<mode="linear">', [IMAGE, NONE, np.float32([1, 1, 1.125, 1.125])]),
        ('Resize<mode="linear">', [(IMAGE * 9).astype(np.int32), *HALVED[1:]]),
        ('Resize<mode="cubic">', [np.where(IMAGE > 1, np.inf, IMAGE), *HALVED[1:]]),
        ('Resize<mode="linear", coordinate_transformation_mode="pytorch_half_pixel">', [*HALVED[:3], ints(2, 3, 1, 2)]),
    ],
)
def test_other_ops_fold_in_onnxruntime(op, operands):
    model = model_of(op, operands)
    np.testing.assert_array_equal(folded(model), session(model).run(None, {})[0], strict=True)


@pytest.mark.parametrize(
    ("base", "exponent", "folds"), [(1369, 0.5, True), (1370, 0.5, False), (1369.5, 0.5, False), (1369, 0.25, False)]
)
def test_only_an_exact_root_needs_no_runtime_where_rounding_matters(base, exponent, folds, monkeypatch):
    monkeypatch.setattr(RuntimeFolder, "run", lambda *_: None)
    model = parse(f"g () => (y) <float b = {{{base}}}, float e = {{{exponent}}}> {{ r = Pow(b, e) y = Floor(r) }}", 19)
    assert folded(model) == (37 if folds else None)


@pytest.mark.parametrize(("op", "operands"), FAILING_CASES.values(), ids=list(FAILING_CASES))
def test_op_stays(op, operands):
    assert folded(model_of(op, operands)) is None


@pytest.mark.parametrize(("limit", "value"), [("FOLD_BYTES", CUBE.nbytes - 1), ("FOLD_SECONDS", 0)])
def test_op_past_a_limit_stays(limit, value, monkeypatch):
    monkeypatch.setattr(limits, limit, value)
    assert folded(model_of("Softmax", [CUBE])) is None


@pytest.mark.parametrize(("op", "starts"), [("Softmax", True), ("Neg", False), ("RandomUniformLike", False)])
def test_runtime_starts_before_the_rules_only_where_a_fold_needs_it(op, starts):
    program = load(model_of(op, [CUBE]))
    program.dialect.analyze(program)
    program.dialect.anticipate(Rewriter(program, Settings()))
    assert bool(program.dialect.folder) == starts
    program.dialect.close()


def test_output_that_no_constant_can_hold_stays():
    result, _ = optimize(parse("g () => (bool[1] y) <bool[1] x = {1}> { y = Not(x) }", 8), "constants")
    assert op_types(result) == ["Not"]
    assert_valid(result)


@pytest.fixture
def child():
    """A folder whose child is running, that child, and a function that folds an op with it."""
    [op] = load(model_of("Sign", [ints(-5)])).main.ops
    folder = RuntimeFolder({"": 19})

    def fold():
        results = folder.run(op, {op.inputs[0]: op.inputs[0].constant})
        return results and results[0].item()

    assert fold() == -1
    yield folder, folder._child.process, fold
    folder.close()


def test_crashed_child_costs_one_fold(child):
    _, process, fold = child
    process.kill()
    process.wait()
    assert fold() is None
    assert fold() == -1


def test_hanging_child_is_ended(child):
    folder, process, fold = child
    os.kill(process.pid, signal.SIGSTOP)
    folder._seconds_left = 0.05
    assert fold() is None
    assert process.poll() is not None
    assert fold() is None  # The time for folding is used up.


def noise(*shape, dtype="float32"):
    return np.random.default_rng(shape).integers(-9, 9, shape).astype(dtype) / np.array(4, dtype)


LARGE_CASES = {
    "pointwise": ("Erf", [noise(3, 50, 40)]),
    "with scalars": ("Clip", [noise(3, 50, 40), np.float32(-1), np.float32(1)]),
    "broadcast": ("Sum", [noise(3, 50, 40), noise(50, 1), noise(40)]),
    "to another width": ("IsNaN", [noise(3, 50, 40, dtype="float64")]),
    "float16": ("Relu", [noise(150, 40, dtype="float16")]),
    "batched product": ("MatMul", [noise(3, 1, 40, 20), noise(2, 20, 10)]),
    "product with long rows": ("MatMul", [noise(2, 3), noise(3, 1500)]),
    "gemm": ("Gemm<transA=1, alpha=2.0>", [noise(4, 60), noise(4, 50), noise(60, 50)]),
    "gemm with a row": ("Gemm<transB=1>", [noise(60, 70), noise(50, 70), noise(50)]),
    "held whole": ("CumSum", [noise(60, 50), np.int64(0)]),
}


@pytest.mark.parametrize(("op", "operands"), LARGE_CASES.values(), ids=list(LARGE_CASES))
def test_a_large_op_folds_in_pieces(op, operands, monkeypatch):
    for module in (pieces, runtime):
        monkeypatch.setattr(module, "PIECE_BYTES", 4096)
    monkeypatch.setattr(spill, "_IN_MEMORY_BYTES", 1)
    monkeypatch.setattr(limits, "FOLD_BYTES", 1 << 20 if op.startswith(("CumSum", "Gemm<transB")) else 16384)
    model = model_of(op, operands)
    np.testing.assert_array_equal(folded(model), session(model).run(None, {})[0], strict=True)


def test_an_op_that_fails_in_a_late_piece_stays(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 4096)
    answers = iter([[ArrayTensor(np.zeros(1024, np.float32))], None])
    monkeypatch.setattr(RuntimeFolder, "run", lambda *_: next(answers))
    assert folded(model_of("Erf", [noise(2048)])) is None


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("shape", [(), (300,), (7, 9)])
def test_a_gathered_weight_reads_as_numpy_takes_it(axis, shape, monkeypatch):
    monkeypatch.setattr(lazy, "_WINDOW_BYTES", 4096)
    monkeypatch.setattr(lazy, "_GAP_BYTES", 16)
    source, indices = noise(40, 40, 40), np.random.default_rng(0).integers(-40, 40, shape)
    tensor = lazy.gathered(ArrayTensor(source), ArrayTensor(indices), axis)
    assert b"".join(tensor.read(box).tobytes() for box in tensor.boxes(1 << 14)) == source.take(indices, axis).tobytes()


def many_weights(tmp_path, op):
    """40 MB of weights, each of which goes through `op`."""
    lines = [f"v{i} = {op.format(f'w{i}')} x{i + 1} = MatMul(x{i}, v{i})" for i in range(10)]
    model = parse(f"g (float[1,1024] x0) => (float[1,1024] x10) {{ {' '.join(lines)} }}", 19)
    weights = {f"w{i}": noise(1024, 1024) + i for i in range(10)} | {"order": np.arange(1024)[::-1]}
    model.graph.initializer.extend(map(numpy_helper.from_array, weights.values(), weights))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    return tmp_path / "m.onnx"


@pytest.mark.parametrize("op", ["Erf({})", "Softmax({})", "Gather({}, order)"])
def test_folded_weights_do_not_stay_in_memory(tmp_path, op):
    source = many_weights(tmp_path, op)
    tracemalloc.start()
    try:
        report = progopt.export(source, verify=False)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert report.after.ops == 10
    assert peak < 30 << 20


def test_no_temporary_folder_is_named(tmp_path, monkeypatch):
    gc.collect()  # Closes the files of earlier tests.
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(progopt.WriteError, match="TMPDIR"):
        progopt.export(many_weights(tmp_path, "Erf({})"), verify=False)
