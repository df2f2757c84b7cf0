"""Generated inputs: the source must run on them with no help, and they must reach what matters."""

import numpy as np
import pytest

from tests.verify.models import reference_of, save, verify_edit, weights

TEXT_MODEL = """g (int64[batch,n] ids, int64[batch,n] keep) => (float[] y) {
    flat = Identity(ids)  e = Gather(table, flat)  m = Cast<to=1>(keep)  s = ReduceSum<keepdims=0>(e, last)
    t = Mul(s, m)  y = Softmax(t) }"""
TEXT_ARRAYS = {"table": weights(50, 4), "last": np.array([-1])}


def feeds_of(tmp_path, text, seed=0, **arrays):
    reference = reference_of(save(tmp_path / "m.onnx", text, **arrays), seed=seed)
    assert reference.obstacle == ""
    return [case.feed for case in reference.cases]


def test_indices_span_their_table(tmp_path):
    ids = np.concatenate([feed["ids"].ravel() for feed in feeds_of(tmp_path, TEXT_MODEL, **TEXT_ARRAYS)])
    assert 0 <= ids.min() < 10
    assert 40 <= ids.max() < 50


def test_masks_are_padded_on_each_side_and_in_full(tmp_path):
    rows = [row for feed in feeds_of(tmp_path, TEXT_MODEL, **TEXT_ARRAYS) for row in feed["keep"]]
    assert {(row[0], row[-1], row.any()) for row in rows} == {(1, 0, True), (0, 1, True), (1, 1, True), (0, 0, False)}


def test_masks_take_every_padding_with_a_fixed_batch(tmp_path):
    feeds = feeds_of(tmp_path, TEXT_MODEL.replace("batch", "1"), **TEXT_ARRAYS)
    assert len({(feed["keep"][0, 0], feed["keep"][0, -1]) for feed in feeds}) == 4


def test_two_sizes_and_shared_dims(tmp_path):
    first, second, *rest = feeds_of(tmp_path, TEXT_MODEL, **TEXT_ARRAYS)
    assert first["ids"].shape[0] == 1 < second["ids"].shape[0]
    assert first["ids"].shape[1] != second["ids"].shape[1]
    assert all(feed["ids"].shape == feed["keep"].shape for feed in [first, second, *rest])


def test_a_dim_that_is_a_formula_follows_its_terms(tmp_path):
    text = """g (float[2,past] a, float[2,length] b, float[2,"past + 2*length"] c) => (float[2,all] y) {
        t = Concat<axis=1>(a, b, b)  y = Mul(t, c) }"""
    shapes = [[feed[name].shape[1] for name in "abc"] for feed in feeds_of(tmp_path, text)]
    assert sum(past > 1 and total == past + 2 * length for past, length, total in shapes) >= 2


def test_the_seed_decides_the_inputs(tmp_path):
    first, again, other = (feeds_of(tmp_path, TEXT_MODEL, seed, **TEXT_ARRAYS)[0]["ids"] for seed in (1, 1, -2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_lengths_fit_their_tensor(tmp_path):
    text = """g (float[N,T] x, int64[N] counts) => (float[] y) <int64 zero = {0}, int64 one = {1}, int64[1] at = {1}> {
        s = Shape(x)  t = Gather(s, one)  r = Range(zero, t, one)  c = Unsqueeze(counts, at)
        inside = Less(r, c)  m = Cast<to=1>(inside)  y = Mul(x, m) }"""
    feeds = feeds_of(tmp_path, text)
    assert all(feed["counts"].max() == feed["x"].shape[1] and feed["counts"].min() >= 1 for feed in feeds)
    assert any(feed["counts"].min() < feed["x"].shape[1] for feed in feeds)


SIZES = {
    "fixed reshape": ("float[N,M] x", "<int64[3] s = {0, 7, 11}> { y = Reshape(x, s) }", {}),
    "width of a weight": ("float[N,M] x", "{ y = MatMul(x, w) }", {"w": weights(37, 2)}),
    "open channels": ("float[N,C,H,W] x", "{ y = Conv(x, w) }", {"w": weights(2, 5, 3, 3)}),
    "long kernel": ("float[N,1,T] x", "{ y = Conv(x, w) }", {"w": weights(2, 1, 400)}),
    "added positions": ("float[N,T,2] x", "{ y = Add(x, w) }", {"w": weights(1, 77, 2)}),
    "stride of 32": ("float[N,32,H,W] x", "{ y = SpaceToDepth<blocksize=32>(x) }", {}),
    "unnamed dims that must agree": ("float[?,?] x, float[?,?] z", "{ y = Add(x, z) }", {}),
    "state with an inner batch": (
        "float[?,?] x, float[2,?,3] h",
        "<int64[1] a = {0}> { s = ReduceSum<keepdims=0>(h, a)  y = Concat<axis=1>(x, s) }",
        {},
    ),
    "mask over past and present": (
        "int64[batch,n] ids, int64[batch,total] attention_mask, float[batch,past] cache",
        "{ e = Gather(w, ids)  k = Concat<axis=1>(cache, e)  m = Cast<to=1>(attention_mask)  y = Mul(k, m) }",
        {"w": weights(9)},
    ),
    "unknown rank": ("float[] x", "{ y = Transpose<perm=[2,0,1]>(x) }", {}),
    "fed target": ("float[N,3] x, int64[2] s", "{ y = Reshape(x, s) }", {}),
    "fed count": ("float[N,3] x, int64[1] k", "{ y, i = TopK(x, k) }", {}),
    "divisor": ("int64[N] x, int64[N] z", "{ q = Div(x, z)  y = Cast<to=1>(q) }", {}),
}


@pytest.mark.parametrize(("inputs", "body", "arrays"), SIZES.values(), ids=list(SIZES))
def test_finds_sizes_that_run(tmp_path, inputs, body, arrays):
    feeds = feeds_of(tmp_path, f"g ({inputs}) => (float[] y) {body}", **arrays)
    assert max(len(next(iter(feed.values()))) for feed in feeds) > 1


BRANCHES = {
    "flag": ("bool c", ""),
    "compared integer": ("int64 rate", "k = Constant<value=int64 {16000}>()  c = Equal(rate, k)"),
    "compared float": ("float level", "k = Constant<value=float {250}>()  c = Greater(level, k)"),
    "sign of the data": (
        "float unused",
        "k = Constant<value=float {0}>()  s = ReduceMin<keepdims=0>(x)  c = Less(s, k)",
    ),
    "size": ("float unused", "k = Constant<value=int64 {60}>()  s = Size(x)  c = Less(s, k)"),
}


@pytest.mark.parametrize("broken", ["Sin", "Cos"])
@pytest.mark.parametrize(("scalar", "condition"), BRANCHES.values(), ids=list(BRANCHES))
def test_each_branch_is_taken(tmp_path, scalar, condition, broken):
    text = f"""g (float[N,M] x, {scalar}) => (float[] y) {{ {condition}
        y = If(c) <then_branch = a () => (float[] p) {{ p = Sin(x) }},
                   else_branch = b () => (float[] q) {{ q = Cos(x) }}> }}"""
    verdict = verify_edit(tmp_path, text, broken, "Abs")
    assert (verdict.status, len(verdict.branches_taken), verdict.branch_count) == ("failed", 2, 2)


KINDS = {
    "sequence": ("seq(float[N]) x", "{ t = ConcatFromSequence<axis=0>(x)  y = Sin(t) }"),
    "optional": (
        "float[2] z, optional(float[2]) x",
        """{ c = OptionalHasElement(x)  y = If(c) <else_branch = b () => (float[] q) { q = Abs(z) },
            then_branch = a () => (float[] p) { t = OptionalGetElement(x)  p = Sin(t) }> }""",
    ),
    "string": (
        "string[N] x",
        '{ t = ai.onnx.ml.LabelEncoder<keys_strings=["a","b"], values_floats=[1.0,2.0]>(x)  y = Sin(t) }',
    ),
    "default": ("float[2] z, float[2] x = {0, 0}", "{ t = Sin(x)  y = Add(t, z) }"),
}


@pytest.mark.parametrize(("inputs", "body"), KINDS.values(), ids=list(KINDS))
def test_other_kinds_of_input(tmp_path, inputs, body):
    text = f"g ({inputs}) => (float[] y) {body}"
    assert verify_edit(tmp_path, text, "Sin", "Sin").status == "passed"
    assert verify_edit(tmp_path, text, "Sin", "Tan").status == "failed"


def test_a_source_that_never_runs_is_not_verified(tmp_path):
    text = "g (float[N,3] x) => (float[] y) <int64[2] s = {5, 0}> { y = Reshape<allowzero=1>(x, s) }"
    verdict = verify_edit(tmp_path, text, "g", "g")
    assert verdict.status == "unavailable"
    assert "--sample" in verdict.reason
    assert "Reshape" in verdict.reason
