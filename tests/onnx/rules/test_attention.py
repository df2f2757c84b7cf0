import numpy as np
import pytest

from progopt.optimizers import driver, registry
from progopt.optimizers.rewriter import Settings
from progopt.optimizers.targets import FEWEST_OPS, Form
from tests.onnx.harness import KEEPS, check_rule, feeds, load, parse
from tests.onnx.rules.spelling import graph, table

RAISED = Settings(target=FEWEST_OPS.wanting(Form.FUSED_ATTENTION))
COLUMNS = ("expected", "inputs", "body")
LOWEST = np.finfo(np.float32).min
LOW = "#-3.4028234664e38"
QKV = "float[B,4,S,2] q, float[B,4,T,2] k, float[B,4,T,3] v"
GROUPED = "float[B,4,S,2] q, float[B,2,T,2] k0, float[B,2,T,3] v0"
BOOLS, FLOATS = f"{QKV}, bool[B,1,S,T] keep", f"{QKV}, float[B,1,S,T] m"
NAN_TO_ZERO = "r = Softmax(s) n = IsNaN(r) p = Where(n, #0, r)"
NAN_ROWS = "ReduceMax Sub Add"
PATCH = "ReduceSum Sub IsNaN Where"


def hard_feeds(model):
    """No empty inputs. Masks close whole rows in each way, and each float input in turn is not finite."""
    plain = [feed for feed in feeds(model) if all(array.size for array in feed.values())]
    yield from plain
    for name, array in plain[0].items():
        if name in ("m", "keep"):
            for fill in (0, LOWEST, -np.inf) if name == "m" else (0,):
                closed = array.copy()
                closed[0] = closed[..., 0] = fill
                yield plain[0] | {name: closed}
        for number in (np.nan, np.inf) if array.dtype.kind == "f" else ():
            spoiled = array.copy()
            spoiled.flat[0] = number
            yield plain[0] | {name: spoiled}


def check(names, inputs, body, expected, constants="", opset=23, settings=RAISED, dtype="float"):
    model = parse(graph(inputs, body, constants, dtype), opset)
    check_rule(names, model, expected, inputs=list(hard_feeds(model)), settings=settings)


def attend(scores="s = Mul(qk, #0.5)", weights="p = Softmax(s)", keys="kt = Transpose<perm=[0,1,3,2]>(k)", q="q"):
    return f"{keys} qk = MatMul({q}, kt) {scores} {weights} y = MatMul(p, v)"


def repeated(axis=2, copies="1,1,2,1,1"):
    return " ".join(
        f"{x}1 = Unsqueeze({x}0, @[{axis}]) {x}2 = Expand({x}1, @[{copies}]) {x} = Reshape({x}2, @[0,4,-1,{size}])"
        for x, size in (("k", 2), ("v", 3))
    )


def by_batch(target="-1,5,2"):
    return f"a = Reshape(k, @[{target}]) b = Transpose<perm=[0,2,1]>(a) kt = Reshape(b, @[2,4,2,5])"


STATIC = "float[2,4,S,2] q, float[2,4,5,2] k, float[2,4,5,3] v"


@table({
    "scaled scores":   ("Attention", QKV, attend()),
    "divided":         ("Attention", QKV, attend("s = Div(qk, #3)")),
    "scaled keys":     ("Attention", QKV, attend(keys="t = Transpose<perm=[0,1,3,2]>(k) kt = Mul(t, #2)")),
    "one head":        ("Attention", "float[B,S,2] q, float[B,T,2] k, float[B,T,3] v",
                        attend(keys="kt = Transpose<perm=[0,2,1]>(k)")),
    "one key head":    ("Attention", "float[B,4,S,2] q, float[B,1,T,2] k, float[B,1,T,3] v", attend()),
    "grouped heads":   ("Attention", GROUPED, f"{repeated()} {attend()}"),
    "tiled heads":     ("Unsqueeze Expand Reshape " * 2 + "Attention", GROUPED,
                        f"{repeated(1, '1,2,1,1,1')} {attend()}"),
    "keys as a batch": ("Attention", STATIC, attend(keys=by_batch())),
    "keys scrambled":  ("Reshape Transpose Reshape Transpose Attention", STATIC, attend(keys=by_batch("-1,2,5"))),
    "NaN to zero":     (f"Attention {PATCH}", QKV, attend(weights=NAN_TO_ZERO)),
    "and grouped":     (f"Attention {PATCH} Gather", GROUPED, f"{repeated()} {attend(weights=NAN_TO_ZERO)}"),
    "NaN to one":      (KEEPS, QKV, attend(weights=NAN_TO_ZERO.replace("#0", "#1"))),
    "other axis":      (KEEPS, QKV, attend(weights="p = Softmax<axis=2>(s)")),
    "negative scale":  (KEEPS, QKV, attend("s = Mul(qk, #-0.5)")),
    "weights shared":  (KEEPS, QKV, attend(weights="p = Softmax(s) unread = Neg(p)")),
    "one query head":  (KEEPS, QKV.replace("B,4,S", "B,1,S"), attend()),
    "one query batch": (KEEPS, QKV.replace("B,4,S", "1,4,S"), attend()),
    "one value head":  (KEEPS, QKV.replace("B,4,T,3", "B,1,T,3"), attend()),
}, COLUMNS)  # fmt: skip
def test_fuse_attention(expected, inputs, body):
    check("fuse-attention", inputs, body, expected)


def masked(fill, **options):
    return attend(f"m = Where(keep, #0, {fill}) s = Add(qk, m)", **options)


SQUARE = QKV.replace("S", "2").replace("T", "2")
ADDED = attend("s = Add(m, qk)")


@table({
    "lowest":          ("Where Attention", BOOLS, masked(LOW)),
    "minus 10000":     ("Where Attention", BOOLS, masked("#-10000")),
    "minus infinity":  (f"Where {NAN_ROWS} Attention", BOOLS, masked("#-inf")),
    "zeroed rows":     (f"Where Attention {PATCH}", BOOLS, masked("#-inf", weights=NAN_TO_ZERO)),
    "bool times low":  ("Cast Mul Mul Attention", BOOLS,
                        attend(f"f = Cast<to=1>(keep) m = Mul(f, {LOW}) s = Add(qk, m)")),
    "two masks":       (f"Where Where Add Mul {NAN_ROWS} Attention", BOOLS,
                        attend(f"m = Where(keep, #0, {LOW}) t = Add(qk, m) s = Add(t, m)")),
    "position bias":   ("Where Add Attention", BOOLS,
                        attend(f"m = Where(keep, #0, {LOW}) t = Add(qk, bias) s = Add(t, m)")),
    "any floats":      (f"Mul {NAN_ROWS} Attention", FLOATS, ADDED),
    "any, zeroed":     (f"Mul Attention {PATCH}", FLOATS, attend("s = Add(m, qk)", NAN_TO_ZERO)),
    "padding only":    ("Where Shape Concat Expand Attention", f"{QKV}, bool[B,1,1,T] keep", masked(LOW)),
    "a vector":        ("Where Shape Concat Expand Attention", f"{QKV}, bool[T] keep", masked(LOW)),
    "one head":        ("Where Unsqueeze Attention", "float[B,S,2] q, float[B,T,2] k, float[B,T,3] v, bool[B,S,T] keep",
                        masked(LOW, keys="kt = Transpose<perm=[0,2,1]>(k)")),
    "stored, causal":  ("Attention", SQUARE, attend("s = Add(qk, causal)")),
    "stored, closed":  (f"{NAN_ROWS} Attention", SQUARE, attend("s = Add(qk, closed)")),
    "mask adds rows":  (KEEPS, FLOATS.replace("B,4,S", "B,4,1"), ADDED),
    "hides a NaN":     (KEEPS, BOOLS, attend(f"s = Where(keep, qk, {LOW})")),
}, COLUMNS)  # fmt: skip
def test_masks(expected, inputs, body):
    stored = "float[4,1,1] bias = {...}, float[2,2] causal = {0, -inf, 0, 0}, float[2,2] closed = {-inf, -inf, 0, 0}"
    check("fuse-attention", inputs, body, expected, stored)


WEIGHTS = ", ".join(f"float[6,8] w{x} = {{...}}" for x in "qkv") + ", float[6] g = {...}"
TOKENS = "float[B,S,6] x, float[B,S,6] z, bool[B,1,1,S] keep"
PROJECTIONS = "RMSNormalization " + "MatMul Reshape Transpose " * 3 + "Shape Concat Expand Where Attention"


def projected(q="h", k="h", v="h", before=""):
    return f"h = RMSNormalization(x, g) {before} " + " ".join(
        f"{x}1 = MatMul({source}, w{x}) {x}2 = Reshape({x}1, @[0,0,4,2]) {x} = Transpose<perm=[0,2,1,3]>({x}2)"
        for x, source in zip("qkv", (q, k, v), strict=True)
    )


REVERSED = "back = Slice(h, @[-1], @[-9999999999], @[0], @[-1])"
ZEROED = masked("#-inf", weights=NAN_TO_ZERO)


@table({
    "NaN to zero":     (PROJECTIONS, f"{projected()} {ZEROED}"),
    "cross-attention": (f"{PROJECTIONS} {PATCH}", f"{projected(q='z')} {ZEROED}"),
    "other values":    (f"{PROJECTIONS} {PATCH}", f"{projected(v='z')} {ZEROED}"),
    "other batch":     (f"{PROJECTIONS} Slice {PATCH}", f"{projected(q='back', before=REVERSED)} {ZEROED}"),
    "masked fill":     (PROJECTIONS, projected() + " " + attend(f"s = Where(keep, {LOW}, qk)")),
    "small fill":      (KEEPS, projected() + " " + attend("s = Where(keep, qk, #-10000)")),
    "fill, no norm":   (KEEPS, projected("z", "z", "z") + " " + attend(f"s = Where(keep, qk, {LOW})")),
}, ("expected", "body"))  # fmt: skip
def test_self_attention_needs_no_patch(expected, body):
    check("fuse-attention", TOKENS, body, expected, WEIGHTS)


@pytest.mark.parametrize("change", [{"settings": Settings()}, {"opset": 22}, {"dtype": "double"}], ids=str)
def test_only_on_request_and_in_float32(change):
    check("fuse-attention", QKV.replace("float", change.get("dtype", "float")), attend(), KEEPS, **change)


def test_warns_once_of_empty_inputs():
    first = "t = Transpose<perm=[0,1,3,2]>(k) a = MatMul(q, t) w = Softmax(a) mixed = MatMul(w, k)"
    program = load(parse(graph(QKV, f"{first} {attend(q='mixed')}"), 23))
    driver.run(program, registry.find("onnx", "attention"), RAISED, driver.History())
    assert program.op_counts() == {"Attention": 2}
    [warning] = program.warnings
    assert "empty" in warning


@table({
    "both":           ("Attention", "a = Mul(q, #0.7) b = Div(k, #2) y = Attention<scale=0.5>(a, b, v)"),
    "default scale":  (KEEPS,       "a = Mul(q, #0.7) y = Attention(a, k, v)"),
    "negative":       (KEEPS,       "a = Mul(q, #-0.7) y = Attention<scale=0.5>(a, k, v)"),
    "values":         (KEEPS,       "a = Mul(v, #0.7) y = Attention<scale=0.5>(q, k, a)"),
    "keys go to a cache": (KEEPS,   "b = Div(k, #2) y, pk, pv = Attention<scale=0.5>(q, b, v, , k, v)"),
}, ("expected", "body"))  # fmt: skip
def test_absorb_attention_scale(expected, body):
    check("absorb-attention-scale", QKV, body, expected)


def split_heads(perm="0,2,1,3", back="0,2,1,3", rotary=False):
    turns = " ".join(f"{x}t = Transpose<perm=[{perm}]>({x})" for x in "qkv")
    rotated = "qr = RotaryEmbedding(qt, c, c) a = Attention(qr, kt, vt)" if rotary else "a = Attention(qt, kt, vt)"
    return f"{turns} {rotated} y = Transpose<perm=[{back}]>(a)"


UNSPLIT = "float[B,S,4,2] q, float[B,T,2,2] k, float[B,T,2,3] v"
MERGED = "Reshape " * 4 + "Attention Transpose Transpose"


@table({
    "grouped":       (MERGED, UNSPLIT, split_heads()),
    "rotary":        (f"{MERGED} RotaryEmbedding", f"{UNSPLIT}, float[B,S,1] c", split_heads(rotary=True)),
    "not merged":    (KEEPS, UNSPLIT, split_heads(back="0,1,3,2")),
    "length first":  (KEEPS, UNSPLIT.replace("B,S", "S,B").replace("B,T", "T,B"), split_heads("1,2,0,3")),
    "dynamic heads": (KEEPS, "float[B,S,H,2] q, float[B,T,H,2] k, float[B,T,H,3] v", split_heads()),
}, COLUMNS)  # fmt: skip
def test_absorb_head_split(expected, inputs, body):
    check("absorb-head-split", inputs, body, expected)


def cached(axis=2, attention="Attention(q, keys, values)", result="y = Identity(a)"):
    joined = f"keys = Concat<axis={axis}>(pk, k) values = Concat<axis={axis}>(pv, v)"
    return f"{joined} a = {attention} {result}"


CACHE_OF_7 = "float[B,4,7,2] pk, float[B,4,7,3] pv"
CACHE = f"{QKV.replace('T', 'S')}, float[B,4,P,2] pk, float[B,4,P,3] pv"


@table({
    "plain":         ("Attention Identity", CACHE, cached()),
    "masked":        ("Attention Identity", f"{SQUARE}, {CACHE_OF_7}, float[2,9] m",
                      cached(attention="Attention(q, keys, values, m)")),
    "causal":        (KEEPS, CACHE, cached(attention="Attention<is_causal=1>(q, keys, values)")),
    "joins heads":   (KEEPS, CACHE.replace("P", "S").replace("B,4", "B,2").replace("B,2", "B,4", 1), cached(axis=1)),
    "read earlier":  (KEEPS, CACHE, cached().replace(" a =", " unread = Neg(keys) a =")),
    "uneven pasts":  (KEEPS, CACHE.replace("S,3] v", "P,3] v").replace("P,3] pv", "S,3] pv"), cached()),
    "fewer queries": (KEEPS, CACHE.replace("S", "1", 1), cached()),
}, COLUMNS)  # fmt: skip
def test_absorb_key_value_cache(expected, inputs, body):
    model = parse(graph(inputs, body).replace("(float[] y)", "(float[] y, float[] keys, float[] values)"), 23)
    given = list(hard_feeds(model))
    if inputs == CACHE:
        given.append(given[0] | {name: given[0][name][:, :, :0] for name in ("pk", "pv")})
    check_rule("absorb-key-value-cache", model, expected, inputs=given)


def test_a_layer_becomes_one_op():
    merge = "t = Transpose<perm=[0,2,1,3]>(o) y = Reshape(t, @[0,0,8])"
    body = f"{projected()} {masked(LOW).replace('y =', 'o =')} {merge}"
    expected = "RMSNormalization MatMul MatMul MatMul Where Shape Concat Expand Attention"
    check(["attention", "layout"], TOKENS, body, expected, WEIGHTS)
