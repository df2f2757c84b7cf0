from tests.onnx.harness import KEEPS
from tests.onnx.tables import Graph, Row, table

GATHER_INSTEAD_OF_ROLL_ROWS = {
    "fires": Row("Gather"),
    "three parts": Row("Gather", {"a, b =": "a, b, c =", "[2, 3]": "[1, 3, 1]", "(b, a)": "(c, a, b)"}),
    "the last axis": Row(KEEPS, {"axis = 1": "axis = -1"}),
    "another axis": Row(KEEPS, {"[N,5,5]": "[N,4,5]", "[2, 3]": "[2, 2]", "Concat<axis = 1>": "Concat<axis = 0>"}),
    "a part is read": Row(KEEPS, output="a"),
    "a part is left": Row(KEEPS, {"(b, a)": "(b, x)"}),
    "a free size": Row(KEEPS, {"[N,5,5]": "[2,N,5]", "(x, [2, 3])": "(x)"}),
    "a long axis": Row(KEEPS, {"[N,5,5]": "[N,600,2]", "[2, 3]": "[2, 598]"}),
    "portable": Row(KEEPS, target="portable"),
    "[2, 3] is fed": Row(KEEPS, fed="[2, 3]"),
    "a is an output": Row(KEEPS, output="a"),
    "the shape of x is unknown": Row(KEEPS, shapeless="x"),
    "one part is dropped": Row(KEEPS, {"(b, a)": "(b)"}),
    "starts with the whole": Row(KEEPS, {"(b, a)": "(x, a)"}),
    "joined on another axis": Row(KEEPS, "a, b = Split<axis=0>(x)  y = Concat<axis=1>(b, a)", inputs="float[2,2,2] x"),
    "no room for the indices": Row(KEEPS, {"[N,5,5]": "[N,50,5]", "[2, 3]": "[20, 30]"}, frugal=True),
    "a few indices need no room": Row("Gather", frugal=True),
}


@table(
    Graph("float[N,5,5] x", ops="a, b = Split<axis = 1>(x, [2, 3])  y = Concat<axis = 1>(b, a)"),
    GATHER_INSTEAD_OF_ROLL_ROWS,
)
def test_gather_instead_of_roll(row):
    row.check("gather-instead-of-roll")


GRID = Graph(
    "float[N,256,H,W] x",
    ops="""s = Shape(x)  h = Gather(s, #2)  w = Gather(s, #3)  fh = Cast<to = 1>(h)  fw = Cast<to = 1>(w)
    y2 = Range(#0.0, fh, #1.0)  y3 = Range(#0.0, fw, #1.0)  a = Shape(y2)  b = Shape(y3)
    both = Concat<axis = 0>(a, b)  y = Expand(y3, both)""",
)


GATHER_KNOWN_SIZES_ROWS = {
    "an anchor grid": Row("Shape Gather Gather Cast Cast Range Range Gather Expand"),
    "sizes may be inexact": Row(KEEPS, {"N,256": "N,1"}),
    "another step": Row(KEEPS, {"fh, #1.0": "fh, #0.5"}),
    "another start": Row(KEEPS, {"#0.0, fh": "#1.0, fh"}),
    "nothing would go": Row(KEEPS, {"both =": "y4 = ConstantOfShape(a)  y5 = ConstantOfShape(b)  both ="}),
    "portable": Row(KEEPS, target="portable"),
    "2 is fed": Row(KEEPS, fed="#2"),
    "3 is fed": Row(KEEPS, fed="#3"),
    "s is an output": Row("Shape Gather Gather Cast Cast Range Range Gather Expand", output="s"),
}


@table(GRID, GATHER_KNOWN_SIZES_ROWS)
def test_gather_known_sizes(row):
    row.check("gather-known-sizes")
