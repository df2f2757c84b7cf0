import re

import pytest

from progopt.optimizers.ir.dims import atoms_of
from progopt.optimizers.onnx.facts.shapes.control import taken_branch
from tests.onnx.harness import load, parse
from tests.onnx.inferred import assert_inferred_as_run
from tests.onnx.tables import model_text

X, IMAGE = "float[N,M,4] x", "float[N,2,M] x"
FILTER = "float[3,2,3] w = {...}"
SIZES = "s = Shape(x)  n = Gather(s, [0])  m = Gather(s, [1])"
LOOP = "y = Loop(#2, , x) <body = b (int64 i, bool c, float[] a) => (bool d, float[] e) {{ d = Identity(c)  e = {} }}>"
IF = "y = If(c) <then_branch = t () => (float[] p) {{ p = Relu(x) }}, else_branch = e () => (float[] q) {{ q = {} }}>"

# The shape of y, with `?` for a size that is not a formula of the inputs' sizes; then the model.
CASES = {
    "broadcast": ("N,M,4", "float[N,1,4] x, float[M,1] z", "", "y = Add(x, z)"),
    "broadcast of two sizes": ("broadcast(N,M)", "float[N] x, float[M] z", "", "t = Add(x, z)  y = Add(t, x)"),
    "reshape with -1": ("N,M,2,2", X, "", "y = Reshape(x, [0, 0, -1, 2])"),
    "reshape to rows": ("N*M,4", X, "", "y = Reshape(x, [-1, 4])"),
    "an empty size copies": (
        "nonzero_or(M,N),nonzero_or(N,M),K", "float[N,M,K] x", "",
        "s = Shape(x)  t = Gather(s, [1, 0, 2])  y = Reshape(x, t)"
    ),
    "flatten": ("N,4*M", X, "", "y = Flatten(x)"),
    "squeeze without axes": ("2,3", "float[2,1,3] x", "", "y = Squeeze(x)"),
    "tile": ("2*N,M,4", X, "", "y = Tile(x, [2, 1, 1])"),
    "concat": ("N,2*M,4", X, "", "y = Concat<axis=1>(x, x)"),
    "uneven split": ("N,M,1", "float[N,M,5] x", "", "a, b, y = Split<axis=2,num_outputs=3>(x)", 18),
    "slice to a number": ("N,min(2,M),4", X, "", "y = Slice(x, [0], [2], [1])"),
    "slice off the end": ("N,max(0,M-1),4", X, "", "y = Slice(x, [0], [-1], [1])"),
    "slice with a step": ("N,floor(M+1,2),4", X, "", "y = Slice(x, [0], [END], [1], [2])"),
    "slice backwards": ("N,M,4", X, "", "y = Slice(x, [-1], [-END], [1], [-1])"),
    "pad by a size": ("N,M+N+1,4", X, "", f"{SIZES}  p = Concat<axis=0>([0], n, [0, 0, 1, 0])  y = Pad(x, p)"),
    "range": ("floor(M+1,2)", X, "", "s = Shape(x)  m = Gather(s, #1)  r = Range(#0, m, #2)  y = Cast<to=1>(r)"),
    "size arithmetic": (
        "M-2*floor(M,2),max(N,M)", X, "",
        f"{SIZES}  a = Mod(m, [2])  b = Max(n, m)  t = Concat<axis=0>(a, b)  y = ConstantOfShape(t)"
    ),
    "through int32": ("N,M,4", X, "", "s = Shape(x)  a = Cast<to=6>(s)  t = Cast<to=7>(a)  y = ConstantOfShape(t)"),
    "gather": ("N,2,4", X, "", "y = Gather<axis=1>(x, [0, 0])"),
    "data-dependent": ("3,?", X, "", "t = NonZero(x)  y = Cast<to=1>(t)"),
    "matmul by a vector": ("N,M", X, "float[4] w = {...}", "y = MatMul(x, w)"),
    "gemm": ("M,N", "float[4,M] x, float[N,4] z", "", "y = Gemm<transA=1,transB=1>(x, z)"),
    "conv": ("N,3,floor(M+1,2)", IMAGE, FILTER, "y = Conv<strides=[2],pads=[1,1]>(x, w)"),
    "dilated conv": ("N,3,M", IMAGE, FILTER, "y = Conv<dilations=[2],pads=[2,2]>(x, w)"),
    "same conv": ("N,3,floor(M+2,3)", IMAGE, FILTER, 'y = Conv<strides=[3],auto_pad="SAME_UPPER">(x, w)'),
    "transposed conv": ("N,3,2*M+1", IMAGE, "float[2,3,3] w = {...}", "y = ConvTranspose<strides=[2]>(x, w)"),
    "pool that may not fit": ("N,2,?", IMAGE, "", "y = MaxPool<kernel_shape=[3],strides=[2]>(x)"),
    "pool that rounds up": ("N,2,3", "float[N,2,6] x", "", "y = MaxPool<kernel_shape=[3],strides=[2],ceil_mode=1>(x)"),
    "global pool": ("N,2,1", IMAGE, "", "y = GlobalAveragePool(x)"),
    "reduce": ("N,4", X, "", "y = ReduceSum<keepdims=0>(x, [-2])"),
    "reduce nothing": ("N,M,4", X, "", "y = ReduceSum<noop_with_empty_axes=1>(x)"),
    "resize": ("N,64,2*M", "float[N,64,M] x", "float[3] f = {1, 1, 2}", "y = Resize(x, , f)"),
    "resize of an axis too long for float32": ("N,2,?", IMAGE, "float[3] f = {1, 1, 2}", "y = Resize(x, , f)"),
    "resize by a rounded factor": ("N,2,?", IMAGE, "float[3] f = {1, 1, 1.7}", "y = Resize(x, , f)"),
    "lstm": ("3,1,5,2", "float[3,5,4] x", "float[1,8,4] w = {...}, float[1,8,2] r = {...}",
        "y = LSTM<hidden_size=2>(x, w, r)"),
    "by onnx's inference": ("N,1,4,4", "float[N,4,2,2] x", "", "y = DepthToSpace<blocksize=2>(x)"),
    "branches that agree": ("N,M,4", f"{X}, bool c", "", IF.format("Neg(x)")),
    "branches that differ": ("?,M,4", f"{X}, bool c", "", IF.format("Concat<axis=0>(x, x)")),
    "loop that keeps its shape": ("N,M,4", X, "", LOOP.format("Neg(a)")),
    "loop that grows": ("?,M,4", X, "", LOOP.format("Concat<axis=0>(a, x)")),
}  # fmt: skip


def shown(dims):
    formulas = ("input", "floor", "min", "max", "broadcast", "nonzero_or")
    return ",".join(str(dim) if all(atom.kind in formulas for atom in atoms_of(dim)) else "?" for dim in dims)


@pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))
def test_inferred_shape(case):
    expected, inputs, constants, ops, *opset = case
    program = assert_inferred_as_run(parse(model_text(inputs, constants, ops), *opset))
    assert sorted(re.findall(r"\w+|\?", shown(program.main.outputs[0].dims))) == sorted(re.findall(r"\w+|\?", expected))


CLASSICAL = {
    "Scaler<offset=[1.0],scale=[2.0]>(x)": "N,4",
    "Normalizer(x)": "N,4",
    "Binarizer(x)": "N,4",
    "Imputer<imputed_value_floats=[1.0]>(x)": "N,4",
    "ArrayFeatureExtractor(x, [0, 2, 2])": "N,3",
    "LinearRegressor<coefficients=[1.0,2.0,3.0,4.0],intercepts=[0.0],targets=1>(x)": "N,1",
    "LinearClassifier<coefficients=[1.0,2.0,3.0,4.0],intercepts=[0.0],classlabels_ints=[0,1]>(x)": "N,?",
}


@pytest.mark.parametrize(("op", "expected"), CLASSICAL.items())
def test_shapes_of_classical_ops(op, expected):
    text = model_text("float[N,4] x", "", f"{'label, ' * ('Classifier' in op)}y = ai.onnx.ml.{op}")
    program = assert_inferred_as_run(parse(f'<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 3]> {text}'))
    assert shown(program.main.outputs[0].dims) == expected


def test_shapes_pass_through_functions_with_their_attributes():
    program = assert_inferred_as_run(
        parse("""
        g (float[N,M] x) => (float[] y, float[] z) { y = local.Twice<on=0>(x)  z = local.Twice<on=1>(x) }
        <domain: "local", opset_import: ["" : 17]> Twice <on> (a) => (b) { b = Concat<axis: int = @on>(a, a) }
        """)
    )
    assert [shown(value.dims) for value in program.main.outputs] == ["2*N,M", "N,2*M"]


def test_a_constant_in_a_function_has_the_shape_that_the_call_gives():
    program = assert_inferred_as_run(
        parse("""
        g (float[N,1] x) => (float[] y) { y = local.Times<by=[1.0, 2.0]>(x) }
        <domain: "local", opset_import: ["" : 17]>
        Times <by> (a) => (b) { c = Constant<value_floats: floats = @by>()  b = Mul(a, c) }
        """)
    )
    assert shown(program.main.outputs[0].dims) == "N,2"


def test_a_branch_that_cannot_run_is_not_taken():
    program = assert_inferred_as_run(parse(model_text("float[N,2] x, bool c", "", IF.format("Gather<axis=1>(x, [5])"))))
    [branch] = program.main.ops
    assert taken_branch(branch) is branch.attrs["then_branch"]


def test_stale_value_info_is_not_believed():
    program = assert_inferred_as_run(parse("g (float[N] x) => (float[] y) <float[1] t> { t = Neg(x)  y = Relu(t) }"))
    assert shown(program.main.outputs[0].dims) == "N"


def test_nested_loops_do_not_take_exponential_effort():
    body = "e0 = Concat<axis=0>(a0, a0)"
    for n in range(20):
        graph = f"b{n} (int64 i{n}, bool c{n}, float[] a{n}) => (bool d{n}, float[] e{n})"
        body = f"e{n + 1} = Loop(m, , a{n + 1}) <body = {graph} {{ d{n} = Identity(c{n})  {body} }}>"
    program = load(parse(f"g (float[N,M] a20, int64 m) => (float[] e20) {{ {body} }}"))
    program.dialect.analyze(program)
    assert program.dialect.analysis.is_exhausted
    assert program.main.outputs[0].dims is None


def test_sizes_that_square_again_and_again_stay_small():
    steps = "  ".join(f"w{i} = Mul(v{i}, v{i})  u{i} = Max(w{i}, n)  v{i + 1} = Sub(u{i}, m)" for i in range(40))
    program = load(parse(model_text(X, "", f"{SIZES}  v0 = Add(n, m)  {steps}  y = ConstantOfShape(v40)")))
    program.dialect.analyze(program)
    assert len(str(program.main.outputs[0].dims)) < 10_000


FAILURES = {
    "broadcast": ("do not broadcast", "float[2] x, float[3] z", "", "y = Add(x, z)"),
    "reshape": ("cannot be reshaped", "float[2,3] x", "", "y = Reshape(x, [4, -1])"),
    "matmul": ("inner sizes", "float[N,3] x", "float[4,2] w = {...}", "y = MatMul(x, w)"),
    "conv": ("smaller than its kernel", "float[N,2,2] x", FILTER, "y = Conv(x, w)"),
    "gather": ("do not fit", "float[2] x", "", "y = Gather(x, [2])"),
    "squeeze": ("do not have size 1", "float[N,2] x", "", "y = Squeeze(x, [1])"),
}


@pytest.mark.parametrize(("reason", "inputs", "constants", "ops"), FAILURES.values(), ids=list(FAILURES))
def test_an_op_that_cannot_run_is_named(reason, inputs, constants, ops):
    program = load(parse(model_text(inputs, constants, ops)))
    program.dialect.analyze(program)
    op, said = program.dialect.analysis.failure
    assert op is program.main.ops[-1]
    assert reason in said


@pytest.mark.parametrize(
    ("ops", "dtypes"),
    [
        ("q = QuantizeLinear(x, s)  y = DequantizeLinear(q, s)", "uint8 float32"),
        ("q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, h, z)", "int8 float16"),
        ("q = QuantizeLinear<output_dtype=5>(x, s)  y = DequantizeLinear<output_dtype=10>(q, h)", "int16 float16"),
    ],
)
def test_types_of_quantized_values(ops, dtypes):
    model = parse(f"g (float[N,4] x) => (y) <float s = {{0.5}}, float16 h = {{14336}}, int8 z = {{1}}> {{ {ops} }}", 23)
    program = assert_inferred_as_run(model)
    assert [op.output.dtype.name for op in program.main.ops] == dtypes.split()
    assert program.main.outputs[0].dims == program.main.inputs[0].dims
