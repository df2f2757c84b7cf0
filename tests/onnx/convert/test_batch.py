import re

import numpy as np
import onnx
import pytest

from progopt.exporter.options.fields import Options
from progopt.exporter.transform import transform
from progopt.optimizers.driver import History
from progopt.optimizers.errors import UsageError
from progopt.optimizers.ir.order import broken_links
from tests.onnx.harness import assert_valid, load, parse, serialize, session

# Each is written for any batch: B stands for its size, so the same text gives the source and the right answer.
# {k*B} is worked out, and ROWS(...) repeats its numbers for each row.
OPENS = {
    "reshape": "(float[B,3,4] x) => (y) <int64[2] s = {B,12}> { y = Reshape(x, s) }",
    "reshape with -1": "(float[B,3,4] x) => (y) <int64[2] s = {B,-1}> { y = Reshape(x, s) }",
    "sizes like the batch": "(float[B,2,2] x) => (y) <int64[3] s = {B,1,4}> { r = Reshape(x, s)  y = Softmax(r) }",
    "tokens as rows": """(float[B,5,4] x) => (y) <int64[2] s = {5*B,4}, float[4,3] w = {...}, int64[3] t = {B,5,3}>
        { r = Reshape(x, s)  m = Gemm(r, w)  y = Reshape(m, t) }""",
    "merged output": "(float[B,5,4] x) => (y) <int64[2] s = {5*B,4}> { y = Reshape(x, s) }",
    "steps first": """(float[B,5,4] x) => (y) <int64[2] s = {5*B,4}, float[4,3] w = {...}, int64[3] t = {5,B,3}>
        { p = Transpose<perm=[1,0,2]>(x)  r = Reshape(p, s)  m = MatMul(r, w)  y = Reshape(m, t) }""",
    "heads with a bias": """(float[B,2,3] x) => (y)
        <int64[2] s = {2*B,3}, float[2*B,1] c = {ROWS(1,2)}, int64[2] t = {B,6}>
        { r = Reshape(x, s)  a = Add(r, c)  y = Reshape(a, t) }""",
    "class token": "(float[B,3,2] x) => (y) <float[B,1,2] c = {ROWS(1,2)}> { y = Concat<axis=1>(c, x) }",
    "expanded token": """(float[B,3,2] x) => (y) <float[1,1,2] c = {1,2}, int64[3] s = {B,1,2}>
        { e = Expand(c, s)  y = Concat<axis=1>(e, x) }""",
    "tiled token": """(float[B,3,2] x) => (y) <float[1,1,2] c = {1,2}, int64[3] s = {B,1,1}>
        { e = Tile(c, s)  y = Concat<axis=1>(e, x) }""",
    "filled": "(float[B,3] x) => (y) <int64[2] s = {B,2}> { z = ConstantOfShape(s)  y = Concat<axis=1>(z, x) }",
    "new first axis": "(float[B,3] x) => (y) <int64[1] a = {0}> { y = Unsqueeze(x, a) }",
    "expand": "(float[B,1,2] x) => (y) <int64[3] s = {B,3,2}> { y = Expand(x, s) }",
    "tile": "(float[B,2] x) => (y) <int64[2] s = {1,3}> { y = Tile(x, s) }",
    "slice": "(float[B,4] x) => (y) <int64[2] a = {0,1}, int64[2] b = {B,3}> { y = Slice(x, a, b) }",
    "slice of int32": "(float[B,4] x) => (y) <int32[2] a = {0,1}, int32[2] b = {B,3}> { y = Slice(x, a, b) }",
    "resize": """(float[B,1,2,2] x) => (y) <int64[4] s = {B,1,4,4}> { y = Resize(x, "", "", s) }""",
    "state": """(float[B,5,2] x) => (y, h)
        <float[1,6,2] w = {...}, float[1,6,2] r = {...}, float[1,B,2] s = {ROWS(1,2)}>
        { t = Transpose<perm=[1,0,2]>(x)  y, h = GRU<hidden_size=2>(t, w, r, "", "", s) }""",
    "state as input": """(float[5,B,2] x, float[1,B,2] s) => (y, h) <float[1,6,2] w = {...}, float[1,6,2] r = {...}>
        { y, h = GRU<hidden_size=2>(x, w, r, "", "", s) }""",
    "computed sizes": """(float[B,3,4] x) => (y) <int64[1] m = {-1}>
        { b = Shape<end=1>(x)  s = Concat<axis=0>(b, m)  y = Reshape(x, s) }""",
    "open length": """(float[B,L,4] x) => (y) <int64[1] b = {B}, int64[2] h = {2,2}>
        { l = Shape<start=1,end=2>(x)  s = Concat<axis=0>(b, l, h)  y = Reshape(x, s) }""",
    "open length as rows": """(float[B,L,4] x) => (y) <int64[2] s = {-1,4}, float[4,4] w = {...}>
        { r = Reshape(x, s)  m = Gemm(r, w)  t = Shape(x)  y = Reshape(m, t) }""",
    "open image": """(float[B,2,H,W] x) => (y) <int64[3] s = {B,2,-1}>
        { r = Reshape(x, s)  m = Softmax(r)  t = Shape(x)  y = Reshape(m, t) }""",
    "einsum": """(float[B,2,3] x) => (y) { y = Einsum<equation="bik,bjk->bij">(x, x) }""",
    "shared setting": "(float[B,4] x, float[1] k) => (y) { s = ReduceSum<keepdims=0>(k)  y = Mul(x, s) }",
    "shared table": "(float[B,4] x, float[M,4] k) => (y) { y = Gemm<transB=1>(x, k) }",
    "function": """(float[B,3,4] x) => (y) { y = local.flat(x) }
        <domain: "local", opset_import: ["": 17]> flat (a) => (b)
        { s = Constant<value_ints=[B,12]>()  b = Reshape(a, s) }""",
    "index of each row": """(float[B,3] x) => (y) <int64[B,1,2] i = {EACH(2)}> { y = GatherND(x, i) }""",
    "assignment": """(float[B,3] x, float[B,1] u) => (y) <int64[B,1,2] i = {EACH(2)}> { y = ScatterND(x, i, u) }""",
}  # fmt: skip
# What a simplifier leaves of a model with one row, and the model for any batch.
SIMPLIFIED = {
    "transpose as reshape": (
        """(float[1,5,2] x) => (y) <int64[3] s = {5,1,2}, float[1,2,2] w = {...}, int64[3] t = {1,5,2}>
            { r = Reshape(x, s)  o = RNN<hidden_size=2>(r, w, w)  y = Reshape(o, t) }""",
        """(float[B,5,2] x) => (y) <float[1,2,2] w = {...}, int64[3] t = {B,5,2}>
            { r = Transpose<perm=[1,0,2]>(x)  o = RNN<hidden_size=2>(r, w, w)  p = Transpose<perm=[2,0,1,3]>(o)
              y = Reshape(p, t) }""",
    ),
    "mask without its expand": (
        """(float[1,2,3] x, float[1,3] m) => (y) <int64[2] s = {2,3}, int64[3] t = {1,2,3}>
            { r = Reshape(x, s)  a = Add(r, m)  y = Reshape(a, t) }""",
        "(float[B,2,3] x, float[B,3] m) => (y) <int64[1] a = {1}> { u = Unsqueeze(m, a)  y = Add(x, u) }",
    ),
    "flat index": (
        "(float[1,3] x) => (y) <int64[1] s = {3}, int64[1,2] i = {2,0}> { f = Reshape(x, s)  y = Gather(f, i) }",
        "(float[B,3] x) => (y) <int64[2] i = {2,0}> { y = Gather<axis=1>(x, i) }",
    ),
    "computed flat index": (
        """(float[1,3] x) => (y) <int64[1] s = {3}>
            { f = Reshape(x, s)  i = ArgMax<axis=1,keepdims=0>(x)  y = Gather(f, i) }""",
        "(float[B,3] x) => (y) { y = ReduceMax<axes=[1],keepdims=0>(x) }",
    ),
}
REFUSED = {
    "Softmax": "(float[B,3] x) => (y) { y = Softmax<axis=0>(x) }",
    "Softmax after a reshape": """(float[B,4] x) => (y) <int64[3] s = {B,1,4}>
        { r = Reshape(x, s)  y = Softmax<axis=0>(r) }""",
    "Softmax of merged rows": "(float[B,4] x) => (y) <int64[1] s = {-1}> { r = Reshape(x, s)  y = Softmax(r) }",
    "ReduceMean": "(float[B,3] x) => (y) { m = ReduceMean<axes=[0]>(x)  y = Sub(x, m) }",
    "ReduceMax of all": "(float[B,3] x) => (y) { m = ReduceMax(x)  y = Div(x, m) }",
    "CumSum": "(float[B,3] x) => (y) <int64 a = {0}> { y = CumSum(x, a) }",
    "MatMul of pairs": "(float[B,3] x) => (y) { t = Transpose(x)  y = MatMul(x, t) }",
    "MatMul over rows": "(float[B,3] x) => (y) { t = Transpose(x)  y = MatMul(t, x) }",
    "Add of pairs": "(float[B,1] x) => (y) { t = Transpose(x)  y = Add(x, t) }",
    "Concat": "(float[B,3] x) => (y) { y = Concat<axis=0>(x, x) }",
    "Concat after a reshape": """(float[B,3] x) => (y) <int64[3] s = {B,1,3}>
        { r = Reshape(x, s)  y = Concat<axis=0>(r, r) }""",
    "Gather": "(float[B,3] x) => (y) <int64 i = {0}> { y = Gather(x, i) }",
    "Gather of a matrix of rows": "(float[B,3] x) => (y) <int64[B,2] i = {ROWS(0,0)}> { y = Gather(x, i) }",
    "Slice backwards": """(float[B,3] x) => (y) <int64[1] a = {-1}, int64[1] b = {-9}, int64[1] z = {0}>
        { y = Slice(x, a, b, z, a) }""",
    "Pad": "(float[B,3] x) => (y) <int64[4] p = {1,0,0,0}> { y = Pad(x, p) }",
    "Tile": "(float[B,3] x) => (y) <int64[2] s = {2,1}> { y = Tile(x, s) }",
    "Conv with a weight of the batch": "(float[B,1,3] x) => (y) { y = Conv(x, x) }",
    "DynamicQuantizeLinear": """(float[B,3] x) => (y)
        { q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z) }""",
    "NonZero": "(float[B,3] x) => (y) { n = NonZero(x)  y = Cast<to=1>(n) }",
    "RandomNormal": "(float[B,3] x) => (y) { n = RandomNormal<shape=[B,3]>()  y = Add(x, n) }",
    "Shape": "(float[B,3] x) => (y, int64[2] s) { s = Shape(x)  y = Relu(x) }",
    "If": """(float[B,3] x, bool c) => (y) { y = If(c) <
        then_branch = a () => (float[] p) { p = Relu(x) }, else_branch = b () => (float[] q) { q = Neg(x) }> }""",
}  # fmt: skip
REFUSED_AT_ONE_SIZE = {
    "Add of another constant for each row": "(float[2,2] x) => (y) <float[2,2] c = {1,2,3,4}> { y = Add(x, c) }",
    "Add along the only row": "(float[1,2] x) => (y) <float[3,2] c = {...}> { y = Add(x, c) }",
    "Expand of the only row": "(float[1,2] x) => (y) <int64[2] s = {3,2}> { y = Expand(x, s) }",
    "Reshape across rows": "(float[2,3] x) => (y) <int64[2] s = {3,2}> { y = Reshape(x, s) }",
    "Reshape with two readings": "(float[1,6] x) => (y) <int64[3] s = {2,3,1}> { y = Reshape(x, s) }",
    "Squeeze": "(float[1,3] x) => (y) { y = Squeeze(x) }",
    "GatherND of another row": "(float[2,3] x) => (y) <int64[2,2] i = {1,0,0,0}> { y = GatherND(x, i) }",
    "Slice of some rows": "(float[2,3] x) => (y) <int64[1] a = {0}, int64[1] b = {1}> { y = Slice(x, a, b) }",
}


def model(text, size):
    text = re.sub(r"ROWS\((.*?)\)", lambda match: ",".join([match[1]] * size), text)
    text = re.sub(r"EACH\((.*?)\)", lambda match: ",".join(f"{row},{match[1]}" for row in range(size)), text)
    text = re.sub(r"(?:(\d+)\*)?\bB\b", lambda match: str(int(match[1] or 1) * size), text)
    return parse("g " + text.replace("=> (y", "=> (float[] y").replace("y, h)", "y, float[] h)"))


def convert(source, **options):
    program = load(source)
    transform(program, Options(**options), History())
    assert not broken_links(program)
    return onnx.ModelProto.FromString(serialize(program)), program


def sizes(entry):
    return [dim.dim_param or dim.dim_value for dim in entry.type.tensor_type.shape.dim]


def assert_like(result, wanted):
    assert_valid(result)
    rng = np.random.default_rng(0)
    shapes = {
        entry.name: [7 if isinstance(size, str) else size for size in sizes(entry)] for entry in wanted.graph.input
    }
    feed = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    for got, expected in zip(session(result).run(None, feed), session(wanted).run(None, feed), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("text", OPENS.values(), ids=list(OPENS))
def test_the_result_is_the_model_of_that_batch(text, size):
    assert_like(convert(model(text, size), batch=3, normalize_only=True)[0], model(text, 3))
    opened, program = convert(model(text, size), batch="n")
    assert not program.warnings
    for rows in (1, 5):
        assert_like(opened, model(text, rows))


@pytest.mark.parametrize("batch", [3, "n"])
@pytest.mark.parametrize(("source", "wanted"), SIMPLIFIED.values(), ids=list(SIMPLIFIED))
def test_what_one_row_made_needless_comes_back(source, wanted, batch):
    assert_like(convert(model(source, 1), batch=batch)[0], model(wanted, 3))


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("case", REFUSED | REFUSED_AT_ONE_SIZE)
def test_a_refusal_names_the_op(case, size):
    with pytest.raises(UsageError, match=f"cannot change the batch to 4: {case.split()[0]} that writes"):
        convert(model((REFUSED | REFUSED_AT_ONE_SIZE)[case], size), batch=4)


@pytest.mark.parametrize(("batch", "x", "y"), [(8, [8, 5, 4], [40, 4]), ("n", ["n", 5, 4], ["5*n", 4])])
def test_declarations_follow(batch, x, y):
    source = onnx.shape_inference.infer_shapes(model(OPENS["merged output"], 1))
    result, _ = convert(source, batch=batch)
    assert (sizes(result.graph.input[0]), sizes(result.graph.output[0])) == (x, y)


def test_a_name_that_is_taken_is_refused():
    with pytest.raises(UsageError, match="another size of 'x' has that name"):
        convert(model(OPENS["open length"], 1), batch="L")


@pytest.mark.parametrize("batch", [3, "rows"])
def test_an_open_batch_is_pinned_or_renamed(batch):
    result, _ = convert(parse("g (float[N,3] x) => (float[N,3] y) { y = Softmax<axis=0>(x) }"), batch=batch)
    assert sizes(result.graph.input[0]) == sizes(result.graph.output[0]) == [batch, 3]


@pytest.mark.parametrize("case", ["reshape", "class token", "state", "open length", "tokens as rows"])
def test_a_batch_that_only_seems_open_is_reported_and_opened(case):
    source = model(OPENS[case], 2)
    source.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"
    [warning] = convert(source)[1].warnings
    assert re.match(r"axis 0 of the input 'x' is declared open, but \w+ .* runs only if it is 2\.", warning)
    assert_like(convert(source, batch="N")[0], model(OPENS[case], 3))


def random_model(seed):
    """Ops on any axes, whatever they do to rows, after an input with one or two of them."""
    rng = np.random.default_rng(seed)
    shapes = {"x": np.empty([1 + seed % 2, *rng.choice([1, 2, 3], 2), 2]).shape}
    constants, lines = [], []

    def ints(numbers):
        constants.append(f"int64[{len(numbers)}] c{len(constants)} = {{{','.join(map(str, numbers))}}}")
        return f"c{len(constants) - 1}"

    for step in range(5):
        name, shape = list(shapes.items())[-1]
        axis, perm = rng.integers(len(shape)), rng.permutation(len(shape)).tolist()
        twin = rng.choice([other for other in shapes if shapes[other] == shape])
        merged = (*shape[:axis], int(np.prod(shape[axis : axis + 2])), *shape[axis + 2 :])
        turned, before, after = tuple(shape[each] for each in perm), shape[:axis], shape[axis + 1 :]
        choices = [
            (f"Transpose<perm={perm}>({name})", turned),
            (f"Reshape({name}, {ints(turned)})", turned),
            (f"Reshape({name}, {ints(merged)})", merged),
            (f"Reshape({name}, {ints([shapes['x'][0], -1])})", (shapes["x"][0], np.prod(shape) // shapes["x"][0])),
            (f"Unsqueeze({name}, {ints([axis])})", (*before, 1, *shape[axis:])),
            (f"Flatten<axis={axis}>({name})", (int(np.prod(before)), int(np.prod(shape[axis:])))),
            (f"Softmax<axis={axis}>({name})", shape),
            (f"Mul({name}, {twin})", shape),
            (f"Concat<axis={axis}>({name}, {twin})", (*before, 2 * shape[axis], *after)),
            (f"Add({name}, w{step})", shape),
        ]
        constants.append(f"float[{','.join(map(str, shape[axis:]))}] w{step} = {{...}}")
        text, shapes[f"v{step}"] = choices[rng.integers(len(choices))]
        lines.append(f"v{step} = {text}")
    header = f"g (float[{','.join(map(str, shapes['x']))}] x) => (float[] v4)"
    return parse(f"{header} <{', '.join(constants)}> {{ {' '.join(lines)} }}")


def test_whatever_is_not_refused_computes_each_row_as_the_source_does():
    changed = 0
    for seed in range(300):
        source = random_model(seed)
        program, (size, *rest) = load(source), sizes(source.graph.input[0])
        try:
            [rows] = program.dialect.change_batch(program, "n" if seed % 3 else 3 * size).outputs
        except UsageError:
            continue
        x = np.random.default_rng(seed).normal(size=(3, size, *rest)).astype(np.float32)
        result = session(onnx.ModelProto.FromString(serialize(program)))
        [got], original = result.run(None, {"x": x.reshape(-1, *rest)}), session(source)
        for index in range(3):
            [expected] = original.run(None, {"x": x[index]})
            apart = got.reshape(rows.runs(expected.shape), 3, -1)
            np.testing.assert_allclose(apart[:, index].ravel(), expected.ravel(), atol=1e-5, err_msg=f"seed {seed}")
        changed += 1
    assert 100 < changed < 300
