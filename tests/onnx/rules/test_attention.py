from dataclasses import replace

from progopt.optimizers import driver, registry
from progopt.optimizers.ir.history import History
from progopt.optimizers.rewriter import Settings
from progopt.optimizers.targets import FEWEST_OPS, Form
from tests.onnx.attention_graphs import (
    ADDED,
    BOOLS,
    CAPPED,
    FLOATS,
    GROUPED,
    LOW,
    NAN_TO_ZERO,
    QKV,
    TOKENS,
    WEIGHTS,
    attend,
    hard_feeds,
    masked,
    projected,
    repeated,
)
from tests.onnx.harness import KEEPS, load, parse
from tests.onnx.tables import Graph, Row, model_text, repeat, table

FUSING = FEWEST_OPS.wanting(Form.FUSED_ATTENTION)
CLOSED = f"m = Where(keep, #0.0, {LOW}) s = Add(c, m)"
NAN_ROWS = "ReduceMax Sub Add"
PATCH = "ReduceSum Sub IsNaN Where"


def by_batch(target="-1,5,2"):
    return f"a = Reshape(k, [{target}]) b = Transpose<perm=[0,2,1]>(a) kt = Reshape(b, [2,4,2,5])"


STATIC = "float[2,4,S,2] q, float[2,4,5,2] k, float[2,4,5,3] v"

BY_SIZES = (
    "n = Shape<start=2, end=3>(k) t = Concat<axis=0>([8], n, [2]) u = Concat<axis=0>([2,4,2], n) "
    "a = Reshape(k, t) b = Transpose<perm=[0,2,1]>(a) kt = Reshape(b, u)"
)
FILLED = Graph(
    "float[4,4,4] x, bool[4,1,4] keep",
    "float[4] g = {...}, float[4,4] a = {...}, float[4,4] c = {...}",
    "h = RMSNormalization(x, g) q = MatMul(h, a) k = Neg(h) v = MatMul(h, c) "
    + attend(f"s = Where(keep, qk, {LOW})", keys="kt = Transpose<perm=[0,2,1]>(k)"),
)
BACKWARDS = "[-1], [-9], [0], [-1]"


FUSE_ATTENTION_ROWS = {
    "scaled scores": Row("Attention", attend()),
    "divided": Row("Attention", attend("s = Div(qk, #3.0)")),
    "scaled keys": Row("Attention", attend(keys="t = Transpose<perm=[0,1,3,2]>(k) kt = Mul(t, #2.0)")),
    "one head": Row(
        "Attention",
        attend(keys="kt = Transpose<perm=[0,2,1]>(k)"),
        inputs="float[B,S,2] q, float[B,T,2] k, float[B,T,3] v",
    ),
    "one key head": Row("Attention", attend(), inputs="float[B,4,S,2] q, float[B,1,T,2] k, float[B,1,T,3] v"),
    "grouped heads": Row("Attention", f"{repeated()} {attend()}", inputs=GROUPED),
    "tiled heads": Row(
        "Unsqueeze Expand Reshape " * 2 + "Attention", f"{repeated(1, '1,2,1,1,1')} {attend()}", inputs=GROUPED
    ),
    "keys as a batch": Row("Attention", attend(keys=by_batch()), inputs=STATIC),
    "keys scrambled": Row(
        "Reshape Transpose Reshape Transpose Attention", attend(keys=by_batch("-1,2,5")), inputs=STATIC
    ),
    "NaN to zero": Row(f"Attention {PATCH}", attend(weights=NAN_TO_ZERO)),
    "and grouped": Row(f"Attention {PATCH} Gather", f"{repeated()} {attend(weights=NAN_TO_ZERO)}", inputs=GROUPED),
    "soft cap": Row("Attention", attend(CAPPED)),
    "cap, then mask": Row("Where Attention", attend(f"{CAPPED.replace('s =', 'c =')} {CLOSED}"), inputs=BOOLS),
    "negative cap": Row("Attention", attend(CAPPED.replace("#", "#-"))),
    "mask, then cap": Row(KEEPS, attend(f"c = Add(qk, m) {CAPPED.replace('qk', 'c')}"), inputs=FLOATS),
    "NaN to one": Row(KEEPS, attend(weights=NAN_TO_ZERO.replace("#0.0", "#1.0"))),
    "other axis": Row(KEEPS, attend(weights="p = Softmax<axis=2>(s)")),
    "negative scale": Row(KEEPS, attend("s = Mul(qk, #-0.5)")),
    "weights shared": Row(KEEPS, attend(weights="p = Softmax(s) unread = Neg(p)")),
    "one query head": Row(KEEPS, attend(), inputs=QKV.replace("B,4,S", "B,1,S")),
    "one query batch": Row(KEEPS, attend(), inputs=QKV.replace("B,4,S", "1,4,S")),
    "one value head": Row(KEEPS, attend(), inputs=QKV.replace("B,4,T,3", "B,1,T,3")),
    "the weights are read a third time": Row(
        KEEPS,
        "kt = Transpose<perm=[0,1,3,2]>(k)  qk = MatMul(q, kt)  s = Mul(qk, #0.5)  r = Softmax(s)  "
        "n = IsNaN(r)  p = Where(n, #0.0, r)  y = MatMul(p, v)  y2 = Neg(r)",
        inputs="float[B,4,S,2] q, float[B,4,T,2] k, float[B,4,T,3] v",
    ),
    "values of a lower rank": Row(
        KEEPS,
        "kt = Transpose<perm=[0,1,3,2]>(k)  qk = MatMul(q, kt)  s = Mul(qk, #0.5)  p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[B,4,S,2] q, float[B,4,5,2] k, float[5,3] v",
    ),
    "the scale underflows": Row(
        KEEPS,
        "kt = Transpose<perm=[0,1,3,2]>(k)  qk = MatMul(q, kt)  t = Mul(qk, #1e-30)  s = Mul(t, #1e-30)  "
        "p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[B,4,S,2] q, float[B,4,T,2] k, float[B,4,T,3] v",
    ),
    "the cap underflows": Row(
        KEEPS,
        "kt = Transpose<perm=[0,1,3,2]>(k)  qk = MatMul(q, kt)  u = Mul(qk, #1e30)  c = Tanh(u)  "
        "t = Mul(c, #1e-30)  s = Mul(t, #1e-10)  p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[B,4,S,2] q, float[B,4,T,2] k, float[B,4,T,3] v",
    ),
    "a cap on something else": Row(
        KEEPS, "s = Tanh(q)  p = Softmax(s)  y = MatMul(p, v)", inputs="float[B,4,S,T] q, float[B,4,T,3] v"
    ),
    "the scores are reshaped": Row(
        KEEPS,
        "kt = Transpose<perm=[0,1,3,2]>(k)  qk = MatMul(q, kt)  s = Reshape(qk, [2, 4, 3, 3])  "
        "p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[2,4,3,2] q, float[2,4,3,2] k, float[2,4,3,3] v",
    ),
    "four masks": Row(
        KEEPS,
        "kt = Transpose<perm=[0,1,3,2]>(k)  qk = MatMul(q, kt)  a = Add(qk, m)  b = Add(a, m)  "
        "c = Add(b, m)  s = Add(c, m)  p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[B,4,S,2] q, float[B,4,T,2] k, float[B,4,T,3] v, float[B,1,S,T] m",
    ),
    "a mask of any shape": Row(
        KEEPS,
        "kt = Transpose<perm=[0,1,3,2]>(k)  qk = MatMul(q, kt)  s = Add(qk, m)  p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[2,4,3,2] q, float[2,4,3,2] k, float[2,4,3,3] v, float[3,3] m",
        shapeless="m",
    ),
    "keys transposed another way": Row(
        "Transpose Transpose Attention",
        "kt = Transpose<perm=[0,2,3,1]>(k)  s = MatMul(q, kt)  p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[B,4,S,2] q, float[B,T,4,2] k, float[B,4,T,3] v",
    ),
    "keys reshaped without a Transpose": Row(
        "Reshape Transpose Attention",
        "kt = Reshape(k, [2, 4, 2, 5])  s = MatMul(q, kt)  p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[2,4,S,2] q, float[2,4,5,2] k, float[2,4,5,3] v",
    ),
    "keys as a batch in another order": Row(
        "Reshape Transpose Reshape Transpose Attention",
        "a = Reshape(k, [8, 5, 2])  b = Transpose<perm=[1,0,2]>(a)  kt = Reshape(b, [2, 4, 2, 5])  "
        "s = MatMul(q, kt)  p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[2,4,S,2] q, float[2,4,5,2] k, float[2,4,5,3] v",
    ),
    "keys that come flat": Row(
        "Reshape Transpose Reshape Transpose Attention",
        "a = Reshape(k, [8, 5, 2])  b = Transpose<perm=[0,2,1]>(a)  kt = Reshape(b, [2, 4, 2, 5])  "
        "s = MatMul(q, kt)  p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[2,4,S,2] q, float[80] k, float[2,4,5,3] v",
    ),
    "keys whose batch and heads swap": Row(
        "Reshape Transpose Reshape Transpose Attention",
        "a = Reshape(k, [8, 5, 2])  b = Transpose<perm=[0,2,1]>(a)  kt = Reshape(b, [4, 2, 2, 5])  "
        "s = MatMul(q, kt)  p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[4,2,S,2] q, float[2,4,5,2] k, float[4,2,5,3] v",
    ),
    "groups of two sizes": Row(
        "Expand Reshape Expand Reshape Attention",
        "e = Expand(j, [1, 1, 2, 1, 1])  k = Reshape(e, [2, 4, 5, 2])  f = Expand(w, [1, 1, 4, 1, 1])  "
        "v = Reshape(f, [2, 4, 5, 3])  kt = Transpose<perm=[0,1,3,2]>(k)  qk = MatMul(q, kt)  "
        "s = Mul(qk, #0.5)  p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[2,4,S,2] q, float[2,2,1,5,2] j, float[2,1,1,5,3] w",
    ),
    "groups that come with their own axis": Row(
        "Reshape Squeeze Squeeze Attention",
        "e = Expand(j, [1, 1, 2, 1, 1])  k = Reshape(e, [2, 4, 5, 2])  u = Reshape(w, [2, 2, 1, 5, 2])  "
        "f = Expand(u, [1, 1, 2, 1, 1])  v = Reshape(f, [2, 4, 5, 2])  "
        "kt = Transpose<perm=[0,1,3,2]>(k)  qk = MatMul(q, kt)  s = Mul(qk, #0.5)  p = Softmax(s)  "
        "y = MatMul(p, v)",
        inputs="float[2,4,S,2] q, float[2,2,1,5,2] j, float[2,20] w",
    ),
    "copies merged with the length": Row(
        "Expand Reshape Reshape Attention",
        "e = Expand(j, [1, 1, 2, 1, 1])  k = Reshape(e, [2, 2, 10, 2])  v = Reshape(e, [2, 2, 10, 2])  "
        "kt = Transpose<perm=[0,1,3,2]>(k)  qk = MatMul(q, kt)  s = Mul(qk, #0.5)  p = Softmax(s)  "
        "y = MatMul(p, v)",
        inputs="float[2,2,S,2] q, float[2,2,1,5,2] j",
    ),
    "copies on four axes": Row(
        "Expand Reshape Reshape Attention",
        "e = Expand(j, [1, 1, 2, 1])  k = Reshape(e, [2, 4, 5, 2])  v = Reshape(e, [2, 4, 5, 2])  "
        "kt = Transpose<perm=[0,1,3,2]>(k)  qk = MatMul(q, kt)  s = Mul(qk, #0.5)  p = Softmax(s)  "
        "y = MatMul(p, v)",
        inputs="float[2,4,S,2] q, float[2,2,1,10] j",
    ),
    "one key head, NaN to zero": Row(
        "Attention IsNaN ReduceSum Sub Where",
        "kt = Transpose<perm=[0,1,3,2]>(k)  qk = MatMul(q, kt)  s = Mul(qk, #0.5)  r = Softmax(s)  "
        "n = IsNaN(r)  p = Where(n, #0.0, r)  y = MatMul(p, v)",
        inputs="float[B,4,S,2] q, float[B,1,T,2] k, float[B,1,T,3] v",
    ),
    "one head, NaN to zero": Row(
        "Transpose Attention IsNaN ReduceSum Sub Where",
        "s = MatMul(q, k)  r = Softmax(s)  n = IsNaN(r)  p = Where(n, #0.0, r)  y = MatMul(p, v)",
        inputs="float[B,3,2] q, float[B,2,5] k, float[B,5,3] v",
    ),
    "a mask with infinity": Row(
        "Where Mul ReduceMax Sub Add Attention",
        "kt = Transpose<perm=[0,1,3,2]>(k)  qk = MatMul(q, kt)  m = Where(keep, #0.0, #inf)  "
        "s = Add(qk, m)  p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[B,4,S,2] q, float[B,4,T,2] k, float[B,4,T,3] v, bool[B,1,S,T] keep",
    ),
    "a mask cast from integers": Row(
        "Cast Mul ReduceMax Sub Add Attention",
        "kt = Transpose<perm=[0,1,3,2]>(k)  qk = MatMul(q, kt)  m = Cast<to=1>(ids)  s = Add(qk, m)  "
        "p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[B,4,S,2] q, float[B,4,T,2] k, float[B,4,T,3] v, int64[B,1,S,T] ids",
    ),
    "a mask of bools and floats": Row(
        "Where Mul ReduceMax Sub Add Attention",
        "kt = Transpose<perm=[0,1,3,2]>(k)  qk = MatMul(q, kt)  m = Where(keep, #0.0, z)  "
        "s = Add(qk, m)  p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[B,4,S,2] q, float[B,4,T,2] k, float[B,4,T,3] v, bool[B,1,S,T] keep, float[B,1,S,T] z",
    ),
    "a mask from far away": Row(
        "Where Mul Mul Mul Mul Mul Mul Mul Mul Mul Mul ReduceMax Sub Add Attention",
        "kt = Transpose<perm=[0,1,3,2]>(k)  qk = MatMul(q, kt)  m0 = Where(keep, #0.0, #-5.0)  "
        + repeat(9, "m{m} = Mul(m{n}, #1.0)")
        + "  s = Add(qk, m9)  p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[B,4,S,2] q, float[B,4,T,2] k, float[B,4,T,3] v, bool[B,1,S,T] keep",
    ),
    "a filled mask": Row(
        "Shape ConstantOfShape Attention",
        "kt = Transpose<perm=[0,1,3,2]>(k)  qk = MatMul(q, kt)  z = Shape(keep)  m = ConstantOfShape(z)  "
        "s = Add(qk, m)  p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[B,4,S,2] q, float[B,4,T,2] k, float[B,4,T,3] v, bool[B,1,S,T] keep",
    ),
    "a fill on one head": Row(
        "RMSNormalization MatMul MatMul MatMul Where Shape Concat Expand Unsqueeze Attention",
        "h = RMSNormalization(x, g)  q = MatMul(h, a)  k = MatMul(h, b)  v = MatMul(h, c)  "
        "kt = Transpose<perm=[0,2,1]>(k)  qk = MatMul(q, kt)  s = Where(keep, qk, #-3.4028234664e38)  "
        "p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[B,S,4] x, float[B,S,4] z, bool[B,1,S] keep",
        constants="float[4] g = {...}, float[4,4] a = {...}, float[4,4] b = {...}, float[4,4] c = {...}",
    ),
    "a fill, with biases": Row(
        "LayerNormalization Mul Add MatMul MatMul MatMul Add Where Shape Concat Expand Unsqueeze Attention",
        "n = LayerNormalization(x, g)  o = Mul(n, g)  h = Add(o, g)  q = MatMul(h, a)  k = MatMul(h, b)  "
        "w = MatMul(h, c)  v = Add(g, w)  kt = Transpose<perm=[0,2,1]>(k)  qk = MatMul(q, kt)  "
        "s = Where(keep, qk, #-3.4028234664e38)  p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[B,S,4] x, float[B,S,4] z, bool[B,1,S] keep",
        constants="float[4] g = {...}, float[4,4] a = {...}, float[4,4] b = {...}, float[4,4] c = {...}",
    ),
    "a fill, after a Relu": Row(
        KEEPS,
        "h = Relu(x)  q = MatMul(h, a)  k = MatMul(h, b)  v = MatMul(h, c)  "
        "kt = Transpose<perm=[0,2,1]>(k)  qk = MatMul(q, kt)  s = Where(keep, qk, #-3.4028234664e38)  "
        "p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[B,S,4] x, float[B,S,4] z, bool[B,1,S] keep",
        constants="float[4] g = {...}, float[4,4] a = {...}, float[4,4] b = {...}, float[4,4] c = {...}",
    ),
    "a fill, after a norm and a sum": Row(
        KEEPS,
        "n = RMSNormalization(x, g)  h = Add(n, z)  q = MatMul(h, a)  k = MatMul(h, b)  "
        "v = MatMul(h, c)  kt = Transpose<perm=[0,2,1]>(k)  qk = MatMul(q, kt)  "
        "s = Where(keep, qk, #-3.4028234664e38)  p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[B,S,4] x, float[B,S,4] z, bool[B,1,S] keep",
        constants="float[4] g = {...}, float[4,4] a = {...}, float[4,4] b = {...}, float[4,4] c = {...}",
    ),
    "a fill, with values through a Relu": Row(
        KEEPS,
        "h = RMSNormalization(x, g)  q = MatMul(h, a)  k = MatMul(h, b)  w = MatMul(h, c)  v = Relu(w)  "
        "kt = Transpose<perm=[0,2,1]>(k)  qk = MatMul(q, kt)  s = Where(keep, qk, #-3.4028234664e38)  "
        "p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[B,S,4] x, float[B,S,4] z, bool[B,1,S] keep",
        constants="float[4] g = {...}, float[4,4] a = {...}, float[4,4] b = {...}, float[4,4] c = {...}",
    ),
    "a fill, with values of other tokens": Row(
        KEEPS,
        "h = RMSNormalization(x, g)  q = MatMul(h, a)  k = MatMul(h, b)  w = MatMul(h, c)  "
        "v = Transpose<perm=[0,2,1]>(w)  kt = Transpose<perm=[0,2,1]>(k)  qk = MatMul(q, kt)  "
        "s = Where(keep, qk, #-3.4028234664e38)  p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[B,4,4] x, bool[B,1,4] keep",
        constants="float[4] g = {...}, float[4,4] a = {...}, float[4,4] b = {...}, float[4,4] c = {...}",
    ),
    "a fill, with keys of another batch": Row(
        KEEPS,
        "h = RMSNormalization(x, g)  q = MatMul(h, a)  k = Transpose<perm=[1,0,2]>(h)  v = MatMul(h, c)  "
        "kt = Transpose<perm=[0,2,1]>(k)  qk = MatMul(q, kt)  s = Where(keep, qk, #-3.4028234664e38)  "
        "p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[4,4,4] x, bool[4,1,4] keep",
        constants="float[4] g = {...}, float[4,4] a = {...}, float[4,4] b = {...}, float[4,4] c = {...}",
    ),
    "a fill, with gathered keys": Row(
        KEEPS,
        "h = RMSNormalization(x, g)  q = MatMul(h, a)  k = Gather(h, [1, 0])  v = MatMul(h, c)  "
        "kt = Transpose<perm=[0,2,1]>(k)  qk = MatMul(q, kt)  s = Where(keep, qk, #-3.4028234664e38)  "
        "p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[2,4,4] x, bool[2,1,4] keep",
        constants="float[4] g = {...}, float[4,4] a = {...}, float[4,4] b = {...}, float[4,4] c = {...}",
    ),
    "a fill, with keys that may overflow": Row(
        KEEPS,
        "h = RMSNormalization(x, g)  q = MatMul(h, a)  k = Exp(h)  v = MatMul(h, c)  "
        "kt = Transpose<perm=[0,2,1]>(k)  qk = MatMul(q, kt)  s = Where(keep, qk, #-3.4028234664e38)  "
        "p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[B,S,4] x, float[B,S,4] z, bool[B,1,S] keep",
        constants="float[4] g = {...}, float[4,4] a = {...}, float[4,4] b = {...}, float[4,4] c = {...}",
    ),
    "a fill, with divided keys": Row(
        "RMSNormalization MatMul Div MatMul Where Shape Concat Expand Unsqueeze Attention",
        "h = RMSNormalization(x, g)  q = MatMul(h, a)  k = Div(h, #2.0)  v = MatMul(h, c)  "
        "kt = Transpose<perm=[0,2,1]>(k)  qk = MatMul(q, kt)  s = Where(keep, qk, #-3.4028234664e38)  "
        "p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[B,S,4] x, float[B,S,4] z, bool[B,1,S] keep",
        constants="float[4] g = {...}, float[4,4] a = {...}, float[4,4] b = {...}, float[4,4] c = {...}",
    ),
    "a fill, with keys normalized without epsilon": Row(
        KEEPS,
        "h = RMSNormalization(x, g)  q = MatMul(h, a)  k = RMSNormalization<epsilon=0.0>(h, g)  "
        "v = MatMul(h, c)  kt = Transpose<perm=[0,2,1]>(k)  qk = MatMul(q, kt)  "
        "s = Where(keep, qk, #-3.4028234664e38)  p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[B,S,4] x, float[B,S,4] z, bool[B,1,S] keep",
        constants="float[4] g = {...}, float[4,4] a = {...}, float[4,4] b = {...}, float[4,4] c = {...}",
    ),
    "a fill, with keys from far away": Row(
        KEEPS,
        "h = RMSNormalization(x, g)  q = MatMul(h, a)  k0 = Neg(h)  "
        + repeat(101, "k{m} = Neg(k{n})")
        + "  k = Neg(k101)  v = MatMul(h, c)  kt = Transpose<perm=[0,2,1]>(k)  qk = MatMul(q, kt)  "
        "s = Where(keep, qk, #-3.4028234664e38)  p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[B,S,4] x, float[B,S,4] z, bool[B,1,S] keep",
        constants="float[4] g = {...}, float[4,4] a = {...}, float[4,4] b = {...}, float[4,4] c = {...}",
    ),
    "a fill, with fewer values": Row(
        KEEPS,
        "h = RMSNormalization(x, g)  q = MatMul(h, a)  k = Slice(h, [0], [2], [1])  w = MatMul(h, c)  "
        "v = Slice(w, [0], [2], [1])  kt = Transpose<perm=[0,2,1]>(k)  qk = MatMul(q, kt)  "
        "s = Where(keep, qk, #-3.4028234664e38)  p = Softmax(s)  y = MatMul(p, v)",
        inputs="float[2,4,4] x, bool[2,1,2] keep",
        constants="float[4] g = {...}, float[4,4] a = {...}, float[4,4] b = {...}, float[4,4] c = {...}",
    ),
    "a fill that varies": Row(
        KEEPS,
        "h = RMSNormalization(x, g)  q = MatMul(h, a)  k = MatMul(h, b)  v = MatMul(h, c)  "
        "kt = Transpose<perm=[0,2,1]>(k)  qk = MatMul(q, kt)  s = Where(keep, qk, z)  p = Softmax(s)  "
        "y = MatMul(p, v)",
        inputs="float[B,S,4] x, float[B,1,S] z, bool[B,1,S] keep",
        constants="float[4] g = {...}, float[4,4] a = {...}, float[4,4] b = {...}, float[4,4] c = {...}",
    ),
    "g is fed": Row(KEEPS, like="a fill, with biases", fed="g"),
    "five axes": Row(KEEPS, attend(keys="kt = Transpose<perm=[0,1,2,4,3]>(k)"), inputs=QKV.replace("B,", "B,1,")),
    "no queries": Row(KEEPS, attend(), inputs=QKV.replace("S", "0"), broken=True),
    "only the keys repeat": Row(
        "Unsqueeze Expand Reshape Unsqueeze Expand Reshape Attention",
        {"v = Reshape": "unread = Reshape", "v0)": "v0, float[B,4,T,3] v)"},
        like="grouped heads",
    ),
    "only the values repeat": Row(
        "Unsqueeze Expand Reshape Unsqueeze Expand Reshape Attention",
        {"k = Reshape": "unread = Reshape", "v0)": "v0, float[B,4,T,2] k)"},
        like="grouped heads",
    ),
    "any number of groups": Row(
        "Expand Reshape Attention",
        f"e = Expand(j, [1,1,2,1,1]) k = Reshape(e, [2,-1,5,2]) {attend(q='k').replace('p, v', 'p, k')}",
        inputs="float[2,G,1,5,2] j",
    ),
    "a batch that copies its length": Row(
        "Attention", attend(keys=by_batch("8,0,2").replace("5]", "4]")), inputs=STATIC.replace("5", "4")
    ),
    "a batch of computed sizes": Row("Attention", attend(keys=BY_SIZES), inputs=STATIC.replace("5", "T")),
    "a batch that loses an axis": Row(
        "Reshape Transpose Reshape Transpose Attention",
        attend(keys=by_batch().replace("2,4,2,5", "8,2,5")),
        inputs="float[8,S,2] q, float[2,4,5,2] k, float[8,5,3] v",
    ),
    "one key as a batch": Row(
        "Reshape Transpose Reshape Transpose Attention",
        attend(keys=by_batch("1,1,1").replace("2,4,2,5", "1,1,1")),
        inputs="float[1,S,1] q, float[1,1,1,1] k, float[1,1,3] v",
    ),
}


@table(Graph(QKV), FUSE_ATTENTION_ROWS, opset=23, target=FUSING)
def test_fuse_attention(row):
    row.check("fuse-attention", hard_feeds)


A_FILL_MUST_HIDE_NO_NAN_ROWS = {
    "one source": Row("RMSNormalization MatMul Neg MatMul Where Expand Unsqueeze Attention"),
    "a norm without a shift": Row(
        "RMSNormalization MatMul LayerNormalization MatMul Where Expand Unsqueeze Attention",
        {"Neg(h)": 'LayerNormalization(h, g, "")'},
    ),
    "stored values": Row(KEEPS, {"MatMul(h, c)": f"Constant<value = float[4,4,1] {{{'1, ' * 15} 1}}>()"}),
    "values mixed across tokens": Row(KEEPS, {"(h, c)": "(c, h)"}),
    "values of another batch": Row(KEEPS, {"v = MatMul(h, c)": f"w = MatMul(h, c) v = Slice(w, {BACKWARDS})"}),
    "keys of another batch": Row(KEEPS, {"k = Neg(h)": f"n = Neg(h) k = Slice(n, {BACKWARDS})"}),
    "keys leave their batch": Row(KEEPS, {"k = Neg(h)": "n = Reshape(h, [8,2,4]) k = Reshape(n, [4,4,4])"}),
    "keys pass through any shape": Row(
        KEEPS, {"k = Neg(h)": "n = Reshape(h, sizes) k = Reshape(n, [4,4,4])", "keep)": "keep, int64[R] sizes)"}
    ),
    "heads projected apart": Row(
        KEEPS,
        {"v = MatMul(h, c)": "w = MatMul(h, c) v = Transpose<perm=[0,2,1,3]>(w)", "[0,2,1]>": "[0,1,3,2]>"},
        inputs="float[4,4,4,4] x, bool[4,1,1,4] keep",
    ),
    "many paths to the keys": Row(
        "RMSNormalization MatMul Neg MatMul Where Expand Unsqueeze Attention Mul" + " Sub" * 40,
        {"k = Neg(h)": f"k0 = Neg(h) {repeat(40, 'k{m} = Sub(k{n}, k{n})')} k = Mul(k40, h)"},
    ),
}


@table(FILLED, A_FILL_MUST_HIDE_NO_NAN_ROWS, opset=23, target=FUSING)
def test_a_fill_must_hide_no_nan(row):
    row.check("fuse-attention", hard_feeds)


SQUARE = QKV.replace("S", "2").replace("T", "2")


STORED = "float[4,1,1] bias = {...}, float[2,2] causal = {0, -inf, 0, 0}, float[2,2] closed = {-inf, -inf, 0, 0}"
MASKS_ROWS = {
    "lowest": Row("Where Attention", masked(LOW)),
    "minus 10000": Row("Where Attention", masked("#-10000.0")),
    "minus infinity": Row(f"Where {NAN_ROWS} Attention", masked("#-inf")),
    "zeroed rows": Row(f"Where Attention {PATCH}", masked("#-inf", weights=NAN_TO_ZERO)),
    "bool times low": Row("Cast Mul Mul Attention", attend(f"f = Cast<to=1>(keep) m = Mul(f, {LOW}) s = Add(qk, m)")),
    "two masks": Row(
        f"Where Where Add Mul {NAN_ROWS} Attention",
        attend(f"m = Where(keep, #0.0, {LOW}) t = Add(qk, m) s = Add(t, m)"),
    ),
    "position bias": Row(
        "Where Add Attention", attend(f"m = Where(keep, #0.0, {LOW}) t = Add(qk, bias) s = Add(t, m)")
    ),
    "any floats": Row(f"Mul {NAN_ROWS} Attention", ADDED, inputs=FLOATS),
    "any, zeroed": Row(f"Mul Attention {PATCH}", attend("s = Add(m, qk)", NAN_TO_ZERO), inputs=FLOATS),
    "padding only": Row("Where Shape Concat Expand Attention", masked(LOW), inputs=f"{QKV}, bool[B,1,1,T] keep"),
    "a vector": Row("Where Shape Concat Expand Attention", masked(LOW), inputs=f"{QKV}, bool[T] keep"),
    "one head": Row(
        "Where Unsqueeze Attention",
        masked(LOW, keys="kt = Transpose<perm=[0,2,1]>(k)"),
        inputs="float[B,S,2] q, float[B,T,2] k, float[B,T,3] v, bool[B,S,T] keep",
    ),
    "stored, causal": Row("Attention", attend("s = Add(qk, causal)"), inputs=SQUARE),
    "stored, closed": Row(f"{NAN_ROWS} Attention", attend("s = Add(qk, closed)"), inputs=SQUARE),
    "mask adds rows": Row(KEEPS, ADDED, inputs=FLOATS.replace("B,4,S", "B,4,1")),
    "hides a NaN": Row(KEEPS, attend(f"s = Where(keep, qk, {LOW})")),
    "lowest twice, spelled two ways": Row(
        "Cast Mul Where Add Mul ReduceMax Sub Add Attention",
        attend(f"f = Cast<to=1>(keep) w = Mul(f, {LOW}) t = Add(qk, w) m = Where(keep, #0.0, {LOW}) s = Add(t, m)"),
    ),
    "a vector for one query": Row(
        "Where Expand Attention", masked(LOW), inputs=f"{QKV.replace('S', '1')}, bool[T] keep"
    ),
    "the mask is the first input": Row(
        "Where Shape Concat Expand Attention", masked(LOW), inputs=f"bool[B,1,1,T] keep, {QKV}"
    ),
    "a length that no input has": Row(
        "Concat Where Shape Concat Expand Attention",
        "j = Concat<axis=2>(q, q) " + masked(LOW, q="j"),
        inputs=f"{QKV}, bool[T] keep",
    ),
}


@table(Graph(BOOLS, STORED), MASKS_ROWS, opset=23, target=FUSING)
def test_masks(row):
    row.check("fuse-attention", hard_feeds)


PROJECTIONS = "RMSNormalization " + "MatMul Reshape Transpose " * 3 + "Shape Concat Expand Where Attention"


REVERSED = "back = Slice(h, [-1], [-9999999999], [0], [-1])"
ZEROED = masked("#-inf", weights=NAN_TO_ZERO)


SELF_ATTENTION_NEEDS_NO_PATCH_ROWS = {
    "NaN to zero": Row(PROJECTIONS, f"{projected()} {ZEROED}"),
    "cross-attention": Row(f"{PROJECTIONS} {PATCH}", f"{projected(q='z')} {ZEROED}"),
    "other values": Row(f"{PROJECTIONS} {PATCH}", f"{projected(v='z')} {ZEROED}"),
    "other batch": Row(f"{PROJECTIONS} Slice {PATCH}", f"{projected(q='back', before=REVERSED)} {ZEROED}"),
    "masked fill": Row(PROJECTIONS, projected() + " " + attend(f"s = Where(keep, {LOW}, qk)")),
    "small fill": Row(KEEPS, projected() + " " + attend("s = Where(keep, qk, #-10000.0)")),
    "fill, no norm": Row(KEEPS, projected("z", "z", "z") + " " + attend(f"s = Where(keep, qk, {LOW})")),
    "-inf is fed": Row(
        "RMSNormalization MatMul Reshape Transpose MatMul Reshape Transpose MatMul Reshape "
        "Transpose Where Mul Shape Concat Expand Attention IsNaN ReduceSum Sub Where",
        like="NaN to zero",
        fed="#-inf",
    ),
    "the shape of g is unknown": Row(
        "Opaque Cast RMSNormalization MatMul Reshape Transpose MatMul Reshape Transpose MatMul "
        "Reshape Transpose Where Shape Concat Expand Attention IsNaN ReduceSum Sub Where",
        like="other values",
        shapeless="g",
    ),
    "no mask": Row(
        "RMSNormalization MatMul Reshape Transpose MatMul Reshape Transpose MatMul Reshape Transpose Attention",
        f"{projected()} {attend(weights=NAN_TO_ZERO)}",
    ),
    "a bias, then a fill": Row(
        "RMSNormalization MatMul Reshape Transpose MatMul Reshape Transpose MatMul Reshape "
        "Transpose Where Mul Attention",
        projected() + " " + attend(f"t = Add(qk, bias) s = Where(keep, t, {LOW})"),
        inputs=TOKENS.replace("B,S", "B,3").replace("1,S", "1,3"),
        constants=WEIGHTS + ", float[3,3] bias = {...}",
    ),
}


@table(Graph(TOKENS, WEIGHTS), SELF_ATTENTION_NEEDS_NO_PATCH_ROWS, opset=23, target=FUSING)
def test_self_attention_needs_no_patch(row):
    row.check("fuse-attention", hard_feeds)


ON_REQUEST_ROWS = {
    "not asked for": Row(KEEPS, target=FEWEST_OPS),
    "old opset": Row(KEEPS, opset=22),
    "float64": Row(KEEPS, inputs=QKV.replace("float", "double"), dtype="double"),
}


@table(Graph(QKV, ops=attend()), ON_REQUEST_ROWS, opset=23, target=FUSING)
def test_only_on_request_and_in_float32(row):
    row.check("fuse-attention", hard_feeds)


def test_warns_once_of_empty_inputs():
    first = "t = Transpose<perm=[0,1,3,2]>(k) a = MatMul(q, t) w = Softmax(a) mixed = MatMul(w, k)"
    program = load(parse(model_text(QKV, "", f"{first} {attend(q='mixed')}"), 23))
    driver.run(program, registry.find("onnx", "attention"), Settings(target=FUSING), History())
    assert program.op_counts() == {"Attention": 2}
    [warning] = program.warnings
    assert "empty" in warning


ABSORB_ATTENTION_SCALE_ROWS = {
    "both": Row("Attention", "a = Mul(q, #0.7) b = Div(k, #2.0) y = Attention<scale=0.5>(a, b, v)"),
    "default scale": Row(KEEPS, "a = Mul(q, #0.7) y = Attention(a, k, v)"),
    "negative": Row(KEEPS, "a = Mul(q, #-0.7) y = Attention<scale=0.5>(a, k, v)"),
    "values": Row(KEEPS, "a = Mul(v, #0.7) y = Attention<scale=0.5>(q, k, a)"),
    "keys go to a cache": Row(KEEPS, "b = Div(k, #2.0) y, pk, pv = Attention<scale=0.5>(q, b, v, , k, v)"),
    "the scale underflows": Row(
        KEEPS,
        "a = Mul(q, #1e-30)  y = Attention<scale=1e-30>(a, k, v)",
        inputs="float[B,4,S,2] q, float[B,4,T,2] k, float[B,4,T,3] v",
    ),
    "float16": Row(
        KEEPS,
        "a = Mul(q, #0.5)  y = Attention<scale=0.5>(a, k, v)",
        inputs="float[B,4,S,2] q, float[B,4,T,2] k, float[B,4,T,3] v",
        half=True,
    ),
    "a past that is not returned": Row(
        KEEPS,
        "a = Mul(k, #0.5)  y = Attention<scale=0.5>(q, a, v, , k, v)",
        inputs="float[B,4,S,2] q, float[B,4,T,2] k, float[B,4,T,3] v",
        broken=True,
    ),
    "it gives the scores too": Row(KEEPS, "a = Mul(q, #0.5) y, , , s = Attention<scale=0.5>(a, k, v)"),
}


@table(Graph(QKV), ABSORB_ATTENTION_SCALE_ROWS, opset=23, target=FUSING)
def test_absorb_attention_scale(row):
    row.check("absorb-attention-scale", hard_feeds)


def split_heads(perm="0,2,1,3", back="0,2,1,3", rotary=False):
    turns = " ".join(f"{x}t = Transpose<perm=[{perm}]>({x})" for x in "qkv")
    rotated = "qr = RotaryEmbedding(qt, c, c) a = Attention(qr, kt, vt)" if rotary else "a = Attention(qt, kt, vt)"
    return f"{turns} {rotated} y = Transpose<perm=[{back}]>(a)"


UNSPLIT = "float[B,S,4,2] q, float[B,T,2,2] k, float[B,T,2,3] v"
MERGED = "Reshape " * 4 + "Attention Transpose Transpose"


ABSORB_HEAD_SPLIT_ROWS = {
    "grouped": Row(MERGED, split_heads()),
    "rotary": Row(f"{MERGED} RotaryEmbedding", split_heads(rotary=True), inputs=f"{UNSPLIT}, float[B,S,1] c"),
    "not merged": Row(KEEPS, split_heads(back="0,1,3,2")),
    "length first": Row(KEEPS, split_heads("1,2,0,3"), inputs=UNSPLIT.replace("B,S", "S,B").replace("B,T", "T,B")),
    "dynamic heads": Row(KEEPS, split_heads(), inputs="float[B,S,H,2] q, float[B,T,H,2] k, float[B,T,H,3] v"),
    "the result has two readers": Row(
        KEEPS,
        "a = Transpose<perm=[0,2,1,3]>(q)  b = Transpose<perm=[0,2,1,3]>(k)  "
        "c = Transpose<perm=[0,2,1,3]>(v)  y2 = Attention(a, b, c)  y = Transpose<perm=[0,2,1,3]>(y2)",
        inputs="float[B,S,4,2] q, float[B,T,2,2] k, float[B,T,2,3] v",
    ),
    "the values come split": Row(
        KEEPS,
        "a = Transpose<perm=[0,2,1,3]>(q)  b = Transpose<perm=[0,2,1,3]>(k)  o = Attention(a, b, c)  "
        "y = Transpose<perm=[0,2,1,3]>(o)",
        inputs="float[B,S,4,2] q, float[B,T,2,2] k, float[B,2,T,3] c",
    ),
    "the scores are an output": Row(
        KEEPS,
        "a = Transpose<perm=[0,2,1,3]>(q)  b = Transpose<perm=[0,2,1,3]>(k)  "
        "c = Transpose<perm=[0,2,1,3]>(v)  o, , , y2 = Attention(a, b, c)  "
        "y = Transpose<perm=[0,2,1,3]>(o)",
        inputs="float[B,S,4,2] q, float[B,T,2,2] k, float[B,T,2,3] v",
    ),
    "portable": Row(
        "Reshape RotaryEmbedding Reshape Reshape Attention Reshape Transpose Transpose",
        like="rotary",
        target="portable",
    ),
    "an unknown op has the perm": Row(KEEPS, split_heads().replace("y = Transpose", "y = local.Opaque"), broken=True),
    "values come split, with a mask": Row(
        KEEPS, split_heads().replace("vt)", "c, m)"), inputs=f"{UNSPLIT}, float[B,2,T,3] c, float[S,T] m"
    ),
    "length first, in a cube": Row(
        KEEPS, split_heads("1,2,0,3"), inputs=", ".join(f"float[3,3,3,2] {x}" for x in "qkv")
    ),
    "only the heads are dynamic": Row(KEEPS, split_heads(), inputs=", ".join(f"float[2,3,H,2] {x}" for x in "qkv")),
}


@table(Graph(UNSPLIT), ABSORB_HEAD_SPLIT_ROWS, opset=23, target=FUSING)
def test_absorb_head_split(row):
    row.check("absorb-head-split", hard_feeds)


def cached(axis=2, attention="Attention(q, keys, values)", result="y = Identity(a)"):
    joined = f"keys = Concat<axis={axis}>(pk, k) values = Concat<axis={axis}>(pv, v)"
    return f"{joined} a = {attention} {result}"


CACHE_OF_7 = "float[B,4,7,2] pk, float[B,4,7,3] pv"
CACHE = f"{QKV.replace('T', 'S')}, float[B,4,P,2] pk, float[B,4,P,3] pv"


ABSORB_KEY_VALUE_CACHE_ROWS = {
    "plain": Row("Attention Identity", cached()),
    "masked": Row(
        "Attention Identity",
        cached(attention="Attention(q, keys, values, m)"),
        inputs=f"{SQUARE}, {CACHE_OF_7}, float[2,9] m",
    ),
    "causal": Row(KEEPS, cached(attention="Attention<is_causal=1>(q, keys, values)")),
    "joins heads": Row(
        KEEPS, cached(axis=1), inputs=CACHE.replace("P", "S").replace("B,4", "B,2").replace("B,2", "B,4", 1)
    ),
    "read earlier": Row(KEEPS, cached().replace(" a =", " unread = Neg(keys) a =")),
    "uneven pasts": Row(KEEPS, cached(), inputs=CACHE.replace("S,3] v", "P,3] v").replace("P,3] pv", "S,3] pv")),
    "fewer queries": Row(KEEPS, cached(), inputs=CACHE.replace("S", "1", 1)),
    "only the keys are returned": Row("Attention Identity", cached(), output="keys"),
    "it has a cache": Row(KEEPS, cached(attention="Attention(q, keys, values, , pk, pv)"), broken=True),
    "three parts": Row(KEEPS, cached().replace("(pk, k)", "(pk, pk, k)").replace("(pv, v)", "(pv, pv, v)")),
    "joined outside the branch": Row(KEEPS, cached(), nested=2),
    "the result is not read": Row(KEEPS, cached(result="y = Identity(q)")),
    "the shape of q is unknown": Row(KEEPS, cached(), shapeless="q"),
    "the shape of k is unknown": Row(KEEPS, cached(), shapeless="k"),
    "the shape of v is unknown": Row(KEEPS, cached(), shapeless="v"),
}


@table(Graph(CACHE), ABSORB_KEY_VALUE_CACHE_ROWS, opset=23)
def test_absorb_key_value_cache(row):
    def with_an_empty_cache(model):
        given = list(hard_feeds(model))
        empty = given[0] | {name: given[0][name][:, :, :0] for name in ("pk", "pv")}
        return given if row.inputs else [*given, empty]

    replace(row, output=row.output or "keys values").check("absorb-key-value-cache", with_an_empty_cache)


def test_a_layer_becomes_one_op():
    merge = "t = Transpose<perm=[0,2,1,3]>(o) y = Reshape(t, [0,0,8])"
    body = f"{projected()} {masked(LOW).replace('y =', 'o =')} {merge}"
    expected = "RMSNormalization MatMul MatMul MatMul Where Shape Concat Expand Attention"
    Row(expected, base=Graph(TOKENS, WEIGHTS, body), opset=23, target=FUSING).check(["attention", "layout"], hard_feeds)
