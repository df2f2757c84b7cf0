from tests.onnx.harness import KEEPS, check_rule
from tests.onnx.rules.spelling import graph, table

ROTARY = "RotaryEmbedding"
COLUMNS = ("expected", "inputs", "body")
INPUTS = "float[B,2,S,4] x, float[B,1,S,2] f"
SLICED = "a = Slice(x, @[0], @[2], @[3]) b = Slice(x, @[2], @[99], @[-1])"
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
    return f"g = Gather({name}, i) c = Unsqueeze(g, @[1]) s = Mul(c, #0.5)"


@table({
    "slices":        (f"Cos Sin Squeeze Squeeze {ROTARY}", INPUTS, whole()),
    "split":         (f"Cos Sin Squeeze Squeeze {ROTARY}", INPUTS, whole(SPLIT)),
    "by halves":     (f"Cos Sin Squeeze Squeeze {ROTARY}", INPUTS, halves()),
    "shared angles": (f"Cos Sin Shape Shape Concat Concat Expand Expand {ROTARY}",
                      "float[B,2,S,4] x, float[1,S,2] f", whole()),
    "heads last":    (f"Cos Sin Squeeze Squeeze Reshape {ROTARY} Reshape",
                      "float[B,S,3,4] x, float[B,S,1,2] f", whole()),
    "stored table":  (f"Slice Slice Gather Gather Unsqueeze Mul Squeeze {ROTARY}",
                      "float[B,2,S,4] x, int64[B,S] i", whole(tables=looked_up("twice"))),
    "halves differ": (KEEPS, "float[B,2,S,4] x, int64[B,S] i", whole(tables=looked_up("once"))),
    "angles differ": (KEEPS, f"{INPUTS}, float[B,1,S,2] h", whole(tables=ANGLES.replace("f, f", "f, h"))),
    "per head":      (KEEPS, "float[B,2,S,4] x, float[B,2,S,2] f", whole()),
    "larger batch":  (KEEPS, "float[1,2,S,4] x, float[B,1,S,2] f", whole()),
    "turns back":    (KEEPS, INPUTS, whole(turned="a, n")),
    "parts swapped": (KEEPS, INPUTS, whole(negated="a", turned="n, b")),
    "uneven parts":  (KEEPS, INPUTS, whole("a, b = Split<axis=3>(x, @[1,3])")),
    "adds another":  (KEEPS, f"{INPUTS}, float[B,2,S,4] z", whole(x="z")),
    "cos twice":     (KEEPS, INPUTS, halves(last="c")),
}, COLUMNS)  # fmt: skip
def test_fuse_rotary_embedding(expected, inputs, body):
    check_rule("fuse-rotary-embedding", graph(inputs, body, TABLES), expected, opset=23)


def test_needs_the_opset_and_a_type_that_the_runtime_has():
    check_rule("fuse-rotary-embedding", graph(INPUTS, whole()), KEEPS, opset=21)
    doubles = graph(
        INPUTS.replace("float", "double"), whole(tables="c = Concat<axis=3>(f, f) s = Mul(c, #2)"), "", "double"
    )
    check_rule("fuse-rotary-embedding", doubles, KEEPS, opset=23)


@table({
    "front":     (ROTARY, "8", "a, b = Split<axis=3>(x, @[4,4])", "r, b"),
    "back":      (KEEPS,  "8", "b, a = Split<axis=3>(x, @[4,4])", "b, r"),
    "a gap":     (KEEPS,  "8", "a, gap, b = Split<axis=3>(x, @[4,2,2])", "r, b"),
    "odd width": (KEEPS,  "7", "a, b = Split<axis=3>(x, @[4,3])", "r, b"),
}, ("expected", "width", "parts", "joined"))  # fmt: skip
def test_absorb_unrotated_part(expected, width, parts, joined):
    body = f"{parts} r = {ROTARY}(a, c, s) y = Concat<axis=3>({joined})"
    inputs = f"float[B,2,S,{width}] x, float[B,S,2] c, float[B,S,2] s"
    check_rule("absorb-unrotated-part", graph(inputs, body), expected, opset=23)
