from tests.onnx.harness import KEEPS
from tests.onnx.tables import Row, table

DROP_IDENTITY = "g (float[N,3] x) => (float[] y) { t = Relu(x)  y = Identity(t) }"
DROP_IDENTITY_ROWS = {
    "the result takes the output's name": Row("Relu"),
    "in the middle": Row("Relu", {"t = Relu(x)  y = Identity(t)": "t = Identity(x)  y = Relu(t)"}),
    "of an input": Row(KEEPS, {"t = Relu(x)  y = Identity(t)": "y = Identity(x)"}),
    "of another output": Row(KEEPS, output="t"),
    "of an outer value": Row(KEEPS, nested=1),
    "within a branch": Row("If Relu", nested=2),
}


@table(DROP_IDENTITY, DROP_IDENTITY_ROWS)
def test_drop_identity(row):
    row.check("drop-identity")


DROP_DROPOUT = (
    "g (float[N,3] x) => (float[] y) <float r = {0.5}, bool on = {0}> { t, m = Dropout(x, r, on)  y = Relu(t) }"
)
DROP_DROPOUT_ROWS = {
    "not training": Row("Relu"),
    "opset 9": Row("Relu", {"(x, r, on)": "<ratio = 0.5>(x)", "t, m": "t"}, opset=9),
    "training": Row(KEEPS, {"on = {0}": "on = {1}"}),
    "the caller may train": Row(KEEPS, {"x) =>": "x, bool on) =>"}),
    "the mask is read": Row(KEEPS, {"float[] y": "float[] y, bool[] m"}),
}


@table(DROP_DROPOUT, DROP_DROPOUT_ROWS)
def test_drop_dropout(row):
    row.check("drop-dropout")


DROP_NEUTRAL_OPERAND = "g (float[N,3] x) => (float[] y) <float c = {1}> { t = Mul(x, c)  y = Relu(t) }"
DROP_NEUTRAL_OPERAND_ROWS = {
    "scalar": Row("Relu"),
    "on the left": Row("Relu", {"(x, c)": "(c, x)"}),
    "row of zeros": Row("Relu", {"float c = {1}": "float[3] c = {0, 0, 0}", "Mul": "Sub"}),
    "first power": Row("Relu", {"Mul": "Pow"}),
    "float16": Row("Relu", half=True),
    "before a quantizer": Row("Relu DynamicQuantizeLinear", quantized=True),
    "IR 3": Row("Relu", opset=9, ir_version=3),
    "an output of an input": Row("Identity Relu", output="t"),
    "never below -inf": Row("Relu", {"Mul(x, c)": "Max(c, x)", "{1}": "{-inf}"}),
    "never above -inf": Row(KEEPS, {"Mul": "Min", "{1}": "{-inf}"}),
    "nearly one": Row(KEEPS, {"{1}": "{1.000001}"}),
    "one entry is two": Row(KEEPS, {"float c = {1}": "float[3] c = {1, 2, 1}"}),
    "adds an axis": Row(KEEPS, {"float c = {1}": "float[1,1,3] c = {1, 1, 1}"}),
    "M may be 1": Row(KEEPS, {"[N,3]": "[N,M]", "float c = {1}": "float[3] c = {1, 1, 1}"}),
    "overridable": Row(KEEPS, {"x) =>": "x, float c) =>"}),
    "one over x": Row(KEEPS, {"Mul(x, c)": "Div(c, x)"}),
    "integer power": Row(KEEPS, {"float": "int32", "Mul": "Pow"}),
    "nothing is known of x": Row("Opaque Relu DynamicQuantizeLinear", like="before a quantizer", opaque="x"),
    "the sign of zero shows": Row("Relu DynamicQuantizeLinear Reciprocal", like="before a quantizer", inverted=True),
    "also, the sign of zero shows": Row(KEEPS, "t = Add(x, #0.0)  y = Reciprocal(t)", inputs="float[N] x"),
}


@table(DROP_NEUTRAL_OPERAND, DROP_NEUTRAL_OPERAND_ROWS)
def test_drop_neutral_operand(row):
    row.check("drop-neutral-operand")


DROP_SINGLE_OPERAND = "g (float[N,3] x) => (float[] y) { t = Sum(x)  y = Relu(t) }"
DROP_SINGLE_OPERAND_ROWS = {
    "Sum": Row("Relu"),
    "Max": Row("Relu", {"Sum": "Max"}),
    "Concat": Row("Relu", {"Sum": "Concat<axis = 1>"}),
    "Split": Row("Relu", {"Sum": "Split<axis = 1>"}),
    "two operands": Row(KEEPS, {"Sum(x)": "Sum(x, x)"}),
    "two parts": Row(KEEPS, {"t = Sum": "t, u, v = Split<axis = 1>"}),
}


@table(DROP_SINGLE_OPERAND, DROP_SINGLE_OPERAND_ROWS)
def test_drop_single_operand(row):
    row.check("drop-single-operand")


DROP_SAME_TYPE_CAST = "g (float[N] x, float[2] z) => (float[] y) { t = Cast<to = 1>(x)  y = Relu(t) }"
DROP_SAME_TYPE_CAST_ROWS = {
    "Cast": Row("Relu"),
    "CastLike": Row("Relu", {"Cast<to = 1>(x)": "CastLike(x, z)"}),
    "another type": Row(KEEPS, {"float[N] x": "double[N] x"}),
    "float8 saturates": Row(
        KEEPS, "e = Cast<to=19, saturate=0>(x)  t = Cast<to=19>(e)  y = Cast<to=1>(t)", inputs="float[N] x", opset=19
    ),
}


@table(DROP_SAME_TYPE_CAST, DROP_SAME_TYPE_CAST_ROWS)
def test_drop_same_type_cast(row):
    row.check("drop-same-type-cast")


NAME_CAST_TYPE = "g (double[N] x, float[2] z) => (float[] y) { y = CastLike(x, z) }"
NAME_CAST_TYPE_ROWS = {
    "known type": Row("Cast"),
    "with an attribute": Row("Cast", {"CastLike": "CastLike<saturate = 1>"}, opset=19),
    "nothing is known of z": Row(KEEPS, opaque="z"),
}


@table(NAME_CAST_TYPE, NAME_CAST_TYPE_ROWS)
def test_name_cast_type(row):
    row.check("name-cast-type")


MERGE_CASTS = "g (int32[N] x) => (float[] y) { t = Cast<to = 7>(x)  y = Cast<to = 1>(t) }"
MERGE_CASTS_ROWS = {
    "widened first": Row("Cast"),
    "there and back": Row("Identity", {"int32": "float", "to = 7": "to = 11"}),
    "from bool": Row("Cast", {"int32": "bool"}),
    "narrowed first": Row(KEEPS, {"to = 7": "to = 3"}),
    "truncated first": Row(KEEPS, {"int32": "float"}),
    "loses the sign": Row(KEEPS, {"to = 7": "to = 13"}),
    "to float16": Row(KEEPS, {"float[] y": "float16[] y", "to = 1>": "to = 10>"}),
    "to text": Row(KEEPS, {"float[] y": "string[] y", "to = 1>": "to = 8>", "to = 7": "to = 11"}),
    "out of range through a float": Row(KEEPS, {"float[] y": "int8[] y", "to = 1>": "to = 3>", "to = 7": "to = 11"}),
    "through floats": Row("Cast", {"to = 7": "to = 1"}, like="from bool"),
    "to an integer that is read": Row(
        "Cast Abs Cast",
        "b = Cast<to=7>(x)  c = Cast<to=3>(b)  d = Abs(c)  y = Cast<to=1>(d)",
        inputs="int32[N] x, float[9] z",
    ),
    "to an unknown type": Row(
        KEEPS, "t = Cast<to = 11>(x) u = Cast<to = 99>(t) y = Cast<to = 1>(u)", inputs="float[N] x", broken=True
    ),
}


@table(MERGE_CASTS, MERGE_CASTS_ROWS)
def test_merge_casts(row):
    row.check("merge-casts")


DROP_DOUBLE_NEGATION = "g (float[N] x) => (float[] y) { a = Neg(x)  b = Neg(a)  y = Abs(b) }"
DROP_DOUBLE_NEGATION_ROWS = {
    "Neg": Row("Abs"),
    "Not": Row("Cast", {"float[N]": "bool[N]", "Neg": "Not", "Abs": "Cast<to = 1>"}),
    "the first is read": Row("Neg Abs", output="a"),
    "once": Row(KEEPS, {"Neg(x)": "Exp(x)"}),
}


@table(DROP_DOUBLE_NEGATION, DROP_DOUBLE_NEGATION_ROWS)
def test_drop_double_negation(row):
    row.check("drop-double-negation")


DROP_REPEATED_OP = "g (float[N] x) => (float[] y) { t = Floor(x)  y = Floor(t) }"
DROP_REPEATED_OP_ROWS = {
    "Floor": Row("Floor"),
    "Relu": Row("Relu", {"Floor": "Relu"}),
    "Sign": Row("Sign", {"Floor": "Sign"}),
    "both are outputs": Row("Floor Identity", output="t"),
    "another op": Row(KEEPS, {"Floor(x)": "Abs(x)"}),
}


@table(DROP_REPEATED_OP, DROP_REPEATED_OP_ROWS)
def test_drop_repeated_op(row):
    row.check("drop-repeated-op")


DROP_REPEATED_MASK = """
g (float[N,3] x, bool[N,1] b) => (float[] y) {
    m = Cast<to = 1>(b)  t = Mul(x, m)  y = Mul(m, t)
}
"""
DROP_REPEATED_MASK_ROWS = {
    "cast bool": Row("Cast Mul"),
    "transposed": Row(
        "Cast Transpose Mul", {"[N,1]": "[1,N]", "m = Cast<to = 1>(b)": "c = Cast<to = 1>(b)  m = Transpose(c)"}
    ),
    "cast integer": Row(KEEPS, {"bool": "int32"}),
    "another mask": Row(KEEPS, {"Mul(x, m)": "Mul(x, x)"}),
    "nothing is known of m": Row(KEEPS, opaque="m"),
}


@table(DROP_REPEATED_MASK, DROP_REPEATED_MASK_ROWS)
def test_drop_repeated_mask(row):
    row.check("drop-repeated-mask")


DROP_DECIDED_WHERE = "g (float[N,3] a, float[3] b) => (float[] y) <bool[1] c = {1}> { t = Where(c, a, b)  y = Neg(t) }"
DROP_DECIDED_WHERE_ROWS = {
    "true": Row("Neg"),
    "false": Row("Neg", {"{1}": "{0}", "a, b)": "b, a)"}),
    "equal branches": Row("Neg", {"[1] c = {1}": "[3] c = {1, 0, 1}", "a, b)": "a, a)"}),
    "mixed": Row(KEEPS, {"[1] c = {1}": "[3] c = {1, 0, 1}"}),
    "the other branch is larger": Row(KEEPS, {"{1}": "{0}"}),
    "the condition is larger": Row(KEEPS, {"bool[1]": "bool[1,1,1]"}),
    "an open condition": Row(KEEPS, "t = Where(c, x, z)  y = Relu(t)", inputs="bool[N] c, float[N] x, float[N] z"),
    "one value of any shape": Row(
        "Opaque Cast Relu", "t = Where(c, x, x)  y = Relu(t)", inputs="bool c, float[N] x", shapeless="x"
    ),
}


@table(DROP_DECIDED_WHERE, DROP_DECIDED_WHERE_ROWS)
def test_drop_decided_where(row):
    row.check("drop-decided-where")


SWAP_WHERE_BRANCHES = "g (bool[N] c, float[N] a, float[N] b) => (float[] y) { n = Not(c)  y = Where(n, a, b) }"
SWAP_WHERE_BRANCHES_ROWS = {
    "negated": Row("Where"),
    "not negated": Row(KEEPS, {"Not(c)": "And(c, c)"}),
}


@table(SWAP_WHERE_BRANCHES, SWAP_WHERE_BRANCHES_ROWS)
def test_swap_where_branches(row):
    row.check("swap-where-branches")


ABSORB_NEGATION = "g (float[N,3] x, float[3] z) => (float[] y) { t = Neg(z)  y = Add(x, t) }"
ABSORB_NEGATION_ROWS = {
    "added": Row("Sub"),
    "added on the left": Row("Sub", {"(x, t)": "(t, x)"}),
    "subtracted": Row("Add", {"Add": "Sub"}),
    "subtracted from": Row(KEEPS, {"Add(x, t)": "Sub(t, x)"}),
    "the negation is read": Row(KEEPS, output="t"),
}


@table(ABSORB_NEGATION, ABSORB_NEGATION_ROWS)
def test_absorb_negation(row):
    row.check("absorb-negation")


MERGE_CLIPS = """
g (float[N,3] x) => (float[] y) <float a = {-1}, float b = {2}, float c = {0.5}, float d = {3}> {
    t = Clip(x, a, b)  y = Clip(t, c, d)
}
"""
MERGE_CLIPS_ROWS = {
    "overlapping": Row("Clip"),
    "Relu first": Row("Clip", {"Clip(x, a, b)": "Relu(x)"}),
    "Relu last": Row("Clip", {"Clip(t, c, d)": "Relu(t)"}),
    "one bound each": Row("Clip", {"a, b)": "a)", "c, d)": '"", d)'}),
    "float16": Row("Clip", half=True),
    "opset 9": Row("Clip", {"Clip(x, a, b)": "Clip<min = -1.0, max = 2.0>(x)", "Clip(t, c, d)": "Relu(t)"}, opset=9),
    "apart": Row(KEEPS, {"c = {0.5}": "c = {2.5}"}),
    "no upper bound": Row("Clip", {"a, b)": "a)", "c, d)": "c)"}),
    "infinite upper bounds": Row(KEEPS, {"b = {2}": "b = {inf}", "d = {3}": "d = {inf}"}),
    "no lower bound": Row(KEEPS, {"a, b)": '"", b)', "c, d)": '"", d)'}),
    "unknown bound": Row(KEEPS, {"x) =>": "x, float a) =>"}),
    "the first is read": Row(KEEPS, output="t"),
    "c is fed": Row(KEEPS, like="no upper bound", fed="c"),
    "nothing is known of x": Row(KEEPS, like="no upper bound", opaque="x"),
    "two Relus": Row(KEEPS, "t = Relu(x)  y = Relu(t)", inputs="float[N] x"),
    "the sign of zero shows": Row(
        KEEPS, "t = Relu(x)  u = Clip(t, #-1.0, #2.0)  y = Reciprocal(u)", inputs="float[N] x"
    ),
    "no upper bound at opset 9": Row(KEEPS, "t = Relu(x) y = Clip<min = 1.0>(t)", inputs="float[N] x", opset=9),
}


@table(MERGE_CLIPS, MERGE_CLIPS_ROWS)
def test_merge_clips(row):
    row.check("merge-clips")


DROP_UNREAD_RESULTS = """
g (float[N,2,4] x) => (float[] y) <float[4] w = {...}> {
    y, unread = LayerNormalization(x, w)
}
"""
DROP_UNREAD_RESULTS_ROWS = {
    "mean": Row("LayerNormalization"),
    "mask": Row("Dropout", {"LayerNormalization(x, w)": "Dropout(x)"}),
    "read": Row(KEEPS, output="unread"),
    "none": Row(KEEPS, {"y, unread": "y"}),
    "indices choose a kernel with other NaN handling": Row(
        KEEPS, {"LayerNormalization(x, w)": "MaxPool<kernel_shape = [2]>(x)"}
    ),
}


@table(DROP_UNREAD_RESULTS, DROP_UNREAD_RESULTS_ROWS)
def test_drop_unread_results(row):
    row.check("drop-unread-results")
