from tests.onnx.harness import KEEPS, check_rule
from tests.onnx.tables import Graph, Row, model_text, table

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
}


@table(ABSORB_UNROTATED_PART, ABSORB_UNROTATED_PART_ROWS, opset=23)
def test_absorb_unrotated_part(row):
    row.check("absorb-unrotated-part")
