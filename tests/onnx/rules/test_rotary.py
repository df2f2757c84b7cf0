from tests.onnx.harness import KEEPS, check_rule
from tests.onnx.tables import Graph, Row, model_text, repeat, table

ROTARY = "RotaryEmbedding"
INPUTS = "float[B,2,S,4] x, float[B,1,S,2] f"
SLICED = "a = Slice(x, [0], [2], [3]) b = Slice(x, [2], [99], [-1])"
SPLIT = "a, b = Split<axis=-1, num_outputs=2>(x)"
ANGLES = "e = Concat<axis=-1>(f, f) c = Cos(e) s = Sin(e)"
TABLES = "float[3,4] twice = {1, 2, 1, 2, 3, 4, 3, 4, 5, 6, 5, 6}, float[3,4] once = {...}"


def whole(parts=SLICED, tables=ANGLES, negated="b", turned="n, a", x="x"):
    return (
        f"{parts} {tables} n = Neg({negated}) r = Concat<axis=3>({turned}) p = Mul({x}, c) q = Mul(s, r) y = Add(p, q)"
    )


def halves(last="s"):
    products = f"ac = Mul(a, c) bs = Mul(s, b) bc = Mul(b, c) as = Mul(a, {last})"
    return f"{SPLIT} c = Cos(f) s = Sin(f) {products} re = Sub(ac, bs) im = Add(as, bc) y = Concat<axis=-1>(re, im)"


def looked_up(name):
    return f"g = Gather({name}, i) c = Unsqueeze(g, [1]) s = Mul(c, #0.5)"


FUSE_ROTARY_EMBEDDING_ROWS = {
    "slices": Row(f"Cos Sin Squeeze Squeeze {ROTARY}", whole()),
    "split": Row(f"Cos Sin Squeeze Squeeze {ROTARY}", whole(SPLIT)),
    "by halves": Row(f"Cos Sin Squeeze Squeeze {ROTARY}", halves()),
    "shared angles": Row(
        f"Cos Sin Shape Shape Concat Concat Expand Expand {ROTARY}", whole(), inputs="float[B,2,S,4] x, float[1,S,2] f"
    ),
    "heads last": Row(
        f"Cos Sin Squeeze Squeeze Reshape {ROTARY} Reshape", whole(), inputs="float[B,S,3,4] x, float[B,S,1,2] f"
    ),
    "stored table": Row(
        f"Slice Slice Gather Gather Unsqueeze Mul Squeeze {ROTARY}",
        whole(tables=looked_up("twice")),
        inputs="float[B,2,S,4] x, int64[B,S] i",
    ),
    "halves differ": Row(KEEPS, whole(tables=looked_up("once")), inputs="float[B,2,S,4] x, int64[B,S] i"),
    "angles differ": Row(KEEPS, whole(tables=ANGLES.replace("f, f", "f, h")), inputs=f"{INPUTS}, float[B,1,S,2] h"),
    "per head": Row(KEEPS, whole(), inputs="float[B,2,S,4] x, float[B,2,S,2] f"),
    "larger batch": Row(KEEPS, whole(), inputs="float[1,2,S,4] x, float[B,1,S,2] f"),
    "turns back": Row(KEEPS, whole(turned="a, n")),
    "parts swapped": Row(KEEPS, whole(negated="a", turned="n, b")),
    "uneven parts": Row(KEEPS, whole("a, b = Split<axis=3>(x, [1,3])")),
    "adds another": Row(KEEPS, whole(x="z"), inputs=f"{INPUTS}, float[B,2,S,4] z"),
    "cos twice": Row(KEEPS, halves(last="c")),
    "halves joined on another axis": Row(
        KEEPS,
        "a, b = Split<axis=-1, num_outputs=2>(x)  ac = Mul(a, c)  bs = Mul(s, b)  bc = Mul(b, c)  "
        "as = Mul(a, s)  re = Sub(ac, bs)  im = Add(as, bc)  y = Concat<axis=1>(re, im)",
        inputs="float[B,2,S,4] x, float[B,1,S,2] c, float[B,1,S,2] s",
        constants="",
    ),
    "turned on another axis": Row(
        KEEPS,
        "a, b = Split<axis=-1, num_outputs=2>(x)  e = Concat<axis=3>(f, f)  c = Cos(e)  s = Sin(e)  "
        "n = Neg(b)  r = Concat<axis=1>(n, a)  p = Mul(x, c)  q = Mul(s, r)  y = Add(p, q)",
        inputs="float[B,1,S,2] x, float[B,1,S,1] f",
        constants="",
    ),
    "three axes": Row(
        KEEPS,
        "a, b = Split<axis=-1, num_outputs=2>(x)  ac = Mul(a, c)  bs = Mul(s, b)  bc = Mul(b, c)  "
        "as = Mul(a, s)  re = Sub(ac, bs)  im = Add(as, bc)  y = Concat<axis=-1>(re, im)",
        inputs="float[B,S,4] x, float[B,S,2] c, float[B,S,2] s",
        constants="",
    ),
    "tables of two shapes": Row(
        KEEPS,
        "a, b = Split<axis=-1, num_outputs=2>(x)  ac = Mul(a, c)  bs = Mul(s, b)  bc = Mul(b, c)  "
        "as = Mul(a, s)  re = Sub(ac, bs)  im = Add(as, bc)  y = Concat<axis=-1>(re, im)",
        inputs="float[B,2,S,4] x, float[B,1,S,2] c, float[1,1,S,2] s",
        constants="",
    ),
    "one angle for each token": Row(
        KEEPS,
        "a, b = Split<axis=-1, num_outputs=2>(x)  ac = Mul(a, c)  bs = Mul(s, b)  bc = Mul(b, c)  "
        "as = Mul(a, s)  re = Sub(ac, bs)  im = Add(as, bc)  y = Concat<axis=-1>(re, im)",
        inputs="float[B,2,S,4] x, float[B,1,S,1] c, float[B,1,S,1] s",
        constants="",
    ),
    "only the cosines repeat": Row(
        KEEPS,
        "a, b = Split<axis=-1, num_outputs=2>(x)  e = Concat<axis=3>(f, f)  c = Cos(e)  n = Neg(b)  "
        "r = Concat<axis=3>(n, a)  p = Mul(x, c)  q = Mul(s, r)  y = Add(p, q)",
        inputs="float[B,2,S,4] x, float[B,1,S,2] f, float[B,1,S,4] s",
        constants="",
    ),
    "any number of heads last": Row(
        KEEPS,
        "a, b = Split<axis=-1, num_outputs=2>(x)  e = Concat<axis=3>(f, f)  c = Cos(e)  s = Sin(e)  "
        "n = Neg(b)  r = Concat<axis=3>(n, a)  p = Mul(x, c)  q = Mul(s, r)  y = Add(p, q)",
        inputs="float[B,S,H,4] x, float[B,S,1,2] f",
        constants="",
    ),
    "tables that gain their axis": Row(
        "RotaryEmbedding",
        "a, b = Split<axis=-1, num_outputs=2>(x)  c = Unsqueeze(g, [1])  s = Unsqueeze(h, [1])  "
        "ac = Mul(a, c)  bs = Mul(s, b)  bc = Mul(b, c)  as = Mul(a, s)  re = Sub(ac, bs)  "
        "im = Add(as, bc)  y = Concat<axis=-1>(re, im)",
        inputs="float[B,2,S,4] x, float[B,S,2] g, float[B,S,2] h",
        constants="",
    ),
    "tables that are reshaped": Row(
        "Reshape Reshape Squeeze Squeeze RotaryEmbedding",
        "a, b = Split<axis=-1, num_outputs=2>(x)  c = Reshape(g, [2, 1, 3, 2])  "
        "s = Reshape(h, [2, 1, 3, 2])  ac = Mul(a, c)  bs = Mul(s, b)  bc = Mul(b, c)  as = Mul(a, s)  "
        "re = Sub(ac, bs)  im = Add(as, bc)  y = Concat<axis=-1>(re, im)",
        inputs="float[2,2,3,4] x, float[12] g, float[12] h",
        constants="",
    ),
    "every other element": Row(
        KEEPS,
        "a = Slice(x, [0], [4], [3], [2])  b = Slice(x, [1], [4], [3], [2])  ac = Mul(a, c)  "
        "bs = Mul(s, b)  bc = Mul(b, c)  as = Mul(a, s)  re = Sub(ac, bs)  im = Add(as, bc)  "
        "y = Concat<axis=-1>(re, im)",
        inputs="float[B,2,S,4] x, float[B,1,S,2] c, float[B,1,S,2] s",
        constants="",
    ),
    "the second half is computed": Row(
        KEEPS,
        "a = Slice(x, [0], [2], [3])  b = Relu(a)  ac = Mul(a, c)  bs = Mul(s, b)  bc = Mul(b, c)  "
        "as = Mul(a, s)  re = Sub(ac, bs)  im = Add(as, bc)  y = Concat<axis=-1>(re, im)",
        inputs="float[B,2,S,4] x, float[B,1,S,2] c, float[B,1,S,2] s",
        constants="",
    ),
    "halves of two tensors": Row(
        KEEPS,
        "a = Slice(x, [0], [2], [3])  b = Slice(z, [2], [4], [3])  ac = Mul(a, c)  bs = Mul(s, b)  "
        "bc = Mul(b, c)  as = Mul(a, s)  re = Sub(ac, bs)  im = Add(as, bc)  y = Concat<axis=-1>(re, im)",
        inputs="float[B,2,S,4] x, float[B,2,S,4] z, float[B,1,S,2] c, float[B,1,S,2] s",
        constants="",
    ),
    "halves of any width": Row(
        KEEPS,
        "a, b = Split<axis=-1, num_outputs=2>(x)  ac = Mul(a, c)  bs = Mul(s, b)  bc = Mul(b, c)  "
        "as = Mul(a, s)  re = Sub(ac, bs)  im = Add(as, bc)  y = Concat<axis=-1>(re, im)",
        inputs="float[B,2,S,D] x, float[B,1,S,2] c, float[B,1,S,2] s",
        constants="",
    ),
    "empty halves": Row(
        KEEPS,
        "a, b = Split<axis=3>(x, [0, 0])  ac = Mul(a, c)  bs = Mul(s, b)  bc = Mul(b, c)  "
        "as = Mul(a, s)  re = Sub(ac, bs)  im = Add(as, bc)  y = Concat<axis=-1>(re, im)",
        inputs="float[B,2,S,0] x, float[B,1,S,0] c, float[B,1,S,0] s",
        constants="",
    ),
    "tables of any width": Row(
        KEEPS,
        "a, b = Split<axis=-1, num_outputs=2>(x)  c = Cos(e)  s = Sin(e)  n = Neg(b)  "
        "r = Concat<axis=3>(n, a)  p = Mul(x, c)  q = Mul(s, r)  y = Add(p, q)",
        inputs="float[B,2,S,4] x, float[B,1,S,D] e",
        constants="",
    ),
    "angles summed along the head": Row(
        KEEPS,
        "a, b = Split<axis=-1, num_outputs=2>(x)  d = Concat<axis=3>(f, f)  e = CumSum(d, #3)  "
        "c = Cos(e)  s = Sin(e)  n = Neg(b)  r = Concat<axis=3>(n, a)  p = Mul(x, c)  q = Mul(s, r)  "
        "y = Add(p, q)",
        inputs="float[B,2,S,4] x, float[B,1,S,2] f",
        constants="",
    ),
    "angles reshaped from longer rows": Row(
        KEEPS,
        "a, b = Split<axis=-1, num_outputs=2>(x)  d = Concat<axis=1>(f, f)  "
        "e = Reshape(d, [1, 1, 2, 4])  c = Cos(e)  s = Sin(e)  n = Neg(b)  r = Concat<axis=3>(n, a)  "
        "p = Mul(x, c)  q = Mul(s, r)  y = Add(p, q)",
        inputs="float[1,2,2,4] x, float[1,4] f",
        constants="",
    ),
    "angles from far away": Row(
        KEEPS,
        "a, b = Split<axis=-1, num_outputs=2>(x)  e0 = Concat<axis=3>(f, f)  "
        + repeat(8, "e{m} = Cos(e{n})")
        + "  c = Cos(e8)  s = Sin(e8)  n = Neg(b)  r = Concat<axis=3>(n, a)  p = Mul(x, c)  q = Mul(s, r)  "
        "y = Add(p, q)",
        inputs="float[B,2,S,4] x, float[B,1,S,2] f",
        constants="",
    ),
    "tables of five axes": Row(
        KEEPS, whole().replace("<axis=3>", "<axis=-1>"), inputs="float[1,2,1,4] x, float[1,1,1,2,2] f"
    ),
    "sines for one batch": Row(
        KEEPS, halves().replace("Sin(f)", "Sin(g)"), inputs="float[2,2,3,4] x, float[2,1,3,2] f, float[1,1,3,2] g"
    ),
    "per head, at fixed sizes": Row(KEEPS, whole(), inputs="float[1,2,3,4] x, float[1,2,3,2] f"),
    "only the heads are dynamic": Row(KEEPS, whole(), inputs="float[1,3,H,4] x, float[1,3,1,2] f"),
    "a split of any rank": Row(KEEPS, halves(), shapeless="x"),
    "a shifted table": Row(KEEPS, whole(tables=ANGLES.replace("s = Sin(e)", "s = Add(c, #1.0)"))),
    "angles reshaped to fixed sizes": Row(
        "Unsqueeze Cos Squeeze Unsqueeze Sin Squeeze RotaryEmbedding",
        whole(tables="j = Concat<axis=1>(f, f) e = Reshape(j, [1,1,3,4]) c = Cos(e) s = Sin(e)"),
        inputs="float[1,2,3,4] x, float[3,2] f",
    ),
    "angles reshaped from any rank": Row(KEEPS, like="angles reshaped to fixed sizes", shapeless="j"),
    "angles gathered along the head": Row(
        KEEPS, whole(tables="j = Concat<axis=3>(f, f) c = Gather<axis=3>(j, [0,0,1,1]) s = Sin(c)")
    ),
    "cosines by batch, sines by token": Row(
        KEEPS, halves().replace("Sin(f)", "Sin(g)"), inputs="float[3,2,3,4] x, float[3,1,1,2] f, float[1,1,3,2] g"
    ),
    "a view of any width": Row(
        KEEPS,
        whole(tables="j = Concat<axis=2>(f, f) c = Unsqueeze(j, [1]) s = Sin(c)"),
        inputs="float[B,2,S,4] x, float[B,S,W] f",
    ),
}


@table(Graph(INPUTS, TABLES), FUSE_ROTARY_EMBEDDING_ROWS, opset=23)
def test_fuse_rotary_embedding(row):
    row.check("fuse-rotary-embedding")


def test_needs_the_opset_and_a_type_that_the_runtime_has():
    check_rule("fuse-rotary-embedding", model_text(INPUTS, "", whole()), KEEPS, opset=21)
    doubles = model_text(
        INPUTS.replace("float", "double"), "", whole(tables="c = Concat<axis=3>(f, f) s = Mul(c, #2.0)"), "double"
    )
    check_rule("fuse-rotary-embedding", doubles, KEEPS, opset=23)


ABSORB_UNROTATED_PART = Graph(
    "float[B,2,S,8] x, float[B,S,2] c, float[B,S,2] s",
    ops=f"a, b = Split<axis=3>(x, [4,4]) r = {ROTARY}(a, c, s) y = Concat<axis=3>(r, b)",
)
ABSORB_UNROTATED_PART_ROWS = {
    "front": Row(ROTARY),
    "back": Row(KEEPS, {"a, b =": "b, a =", "(r, b)": "(b, r)"}),
    "a gap": Row(KEEPS, {"a, b =": "a, gap, b =", "[4,4]": "[4,2,2]"}),
    "odd width": Row(KEEPS, {"S,8": "S,7", "[4,4]": "[4,3]"}),
    "a part is rotated already": Row(
        KEEPS,
        "a, b = Split<axis=3>(x, [4, 4])  r = RotaryEmbedding<rotary_embedding_dim=2>(a, c, c)  "
        "y = Concat<axis=3>(r, b)",
        inputs="float[B,2,S,8] x, float[B,S,1] c",
    ),
    "merged heads": Row(
        KEEPS,
        "a, b = Split<axis=2>(x, [4, 4])  r = RotaryEmbedding<num_heads=2>(a, c, c)  y = Concat<axis=2>(r, b)",
        inputs="float[B,S,8] x, float[B,S,1] c",
    ),
    "joined as heads": Row(
        KEEPS,
        "a, b = Split<axis=3>(x, [4, 4])  r = RotaryEmbedding(a, c, c)  y = Concat<axis=1>(r, b)",
        inputs="float[B,2,S,8] x, float[B,S,2] c",
    ),
    "any number of heads": Row(
        "RotaryEmbedding",
        "a, b = Split<axis=3>(x, [4, 4])  r = RotaryEmbedding(a, c, c)  y = Concat<axis=3>(r, b)",
        inputs="float[B,H,S,8] x, float[B,S,2] c",
    ),
    "three parts": Row(KEEPS, {"(r, b)": "(r, b, b)"}),
    "parted by heads": Row(
        KEEPS,
        {"a, b = Split<axis=3>(x, [4,4])": "a = Slice(x, [0], [2], [1]) b = Slice(x, [2], [4], [1])", "2,S,8": "4,S,4"},
    ),
    "the rest has any rank": Row(
        KEEPS,
        {
            "y = Concat": "u, rest = Split<axis=3>(h, [4,4]) y = Concat",
            "(r, b)": "(r, rest)",
            "s) =>": "s, float[] h) =>",
        },
    ),
}


@table(ABSORB_UNROTATED_PART, ABSORB_UNROTATED_PART_ROWS, opset=23)
def test_absorb_unrotated_part(row):
    row.check("absorb-unrotated-part")
