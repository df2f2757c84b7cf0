import numpy as np
import onnx
import pytest

from progopt.optimizers.errors import UsageError
from tests.onnx.convert.support import convert, declared
from tests.onnx.harness import feeds, op_types, parse, session

MODEL = """g (float[N,4] x, float[N,2] z, bool c) => (float[N,2] y) <float[4,4] w = {...}, double[9] h> {
    [project] h = MatMul(x, w)
    a, b = Split<axis=1>(h)
    s = Add(a, b)
    both = Concat<axis=0>(s, z)
    found = NonZero(s)
    negated = Neg(found)
    list = SequenceConstruct(a, b)
    first = ConcatFromSequence<axis=1>(list)
    y = If(c) <then_branch = t () => (float[N,2] inner) { inner = Mul(s, z) },
               else_branch = e () => (float[N,2] other) { other = Relu(s) }> }"""

# --inputs, --outputs, the ops that stay, and the declared inputs and outputs.
CUTS = {
    "head":                 ("", "h", "MatMul", "x:float32[N,4] h:float32[N,4]"),
    "tail":                 ("s z c", "", "If Mul Relu", "s:float32[N,2] z:float32[N,2] c:bool[] y:float32[N,2]"),
    "middle, in order":     ("h", "s a", "Split Add", "h:float32[N,4] s:float32[N,2] a:float32[N,2]"),
    "one of two results":   ("a x", "s", "MatMul Split Add", "a:float32[N,2] x:float32[N,4] s:float32[N,2]"),
    "weight as an input":   ("x w", "h", "MatMul", "x:float32[N,4] w:float32[4,4] h:float32[N,4]"),
    "formula":              ("z s", "both", "Concat", "z:float32[N,2] s:float32[N,2] both:float32[2*N,2]"),
    "size that data decides": ("found", "negated", "Neg", "found:int64[2,found_dim1] negated:int64[2,found_dim1]"),
    "sequence":             ("list", "first", "ConcatFromSequence", "list:? first:float32[N,?]"),
    "name given twice":     ("h h", "a a", "Split", "h:float32[N,4] a:float32[N,2]"),
}  # fmt: skip

REFUSALS = {
    "unfed input":         ("a", "s", "leaves 'x' unfed\n.*MatMul 'project'"),
    "unfed in a subgraph": ("s c", "", "leaves 'z' unfed\n.*If"),
    "unknown name":        ("", "bth", "Did you mean 'both'"),
    "node's name":         ("", "project", "its result, 'h'"),
    "inside a subgraph":   ("", "inner", "inside a subgraph"),
    "nothing between":     ("h", "h", "leaves no op"),
}  # fmt: skip


@pytest.mark.parametrize(("inputs", "outputs", "ops", "interface"), CUTS.values(), ids=list(CUTS))
def test_cut_computes_the_tensors_of_the_source(inputs, outputs, ops, interface):
    result, program = convert(parse(MODEL), "cut", inputs.split(), outputs.split())
    graph = result.graph
    assert op_types(result) == ops.split()
    assert " ".join(f"{name}:{text}" for name, text in declared([*graph.input, *graph.output]).items()) == interface
    assert [weight.name for weight in graph.initializer] == ["w"] * ("MatMul" in ops and "w" not in inputs)
    assert [note.kind for note in program.notes] == ["cut"]
    onnx.checker.check_model(result, full_check=True)

    whole = parse(MODEL)
    del whole.graph.output[:], whole.graph.value_info[:]
    names = [entry.name for entry in (*graph.input, *graph.output)]
    whole.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    tensors = dict(zip(names, session(whole).run(None, next(feeds(whole))), strict=True))
    computed = session(result).run(None, {entry.name: tensors[entry.name] for entry in graph.input})
    for entry, data in zip(graph.output, computed, strict=True):
        np.testing.assert_array_equal(data, tensors[entry.name])


@pytest.mark.parametrize(("inputs", "outputs", "message"), REFUSALS.values(), ids=list(REFUSALS))
def test_refusal(inputs, outputs, message):
    with pytest.raises(UsageError, match=message):
        convert(parse(MODEL), "cut", inputs.split(), outputs.split())


def test_unknown_ops_and_functions_go_too():
    model = """g (float[2] x) => (float[2] y) { t = Relu(x)  u = local.Op(t)  y = local.F(u) }
        <domain: "local", opset_import: ["" : 17]> F (p) => (q) { q = Neg(p) }"""
    assert op_types(convert(parse(model), "cut", [], ["t"])[0]) == ["Relu"]
    with pytest.raises(UsageError, match="'u': its type is not known"):
        convert(parse(model), "cut", ["u"], [])


def test_declaration_stands_in_for_an_unknown_op():
    model = parse("g (float[2] x) => (float[K] y) <float[K] u> { u = local.Op(x)  y = Relu(u) }")
    result, _ = convert(model, "cut", ["u"], [])
    assert declared(result.graph.input) == {"u": "float32[K]"}
    assert not result.graph.value_info


def test_default_needs_no_feed():
    model = parse("g (float[2] x, float[2] d) => (float[2] y) <float[2] d = {1, 2}> { t = Relu(x)  y = Add(t, d) }")
    result, _ = convert(model, "cut", ["t"], [])
    assert list(declared(result.graph.input)) == ["t", "d"]
    assert result.graph.initializer == model.graph.initializer


def test_input_that_nothing_reads_is_kept_with_a_warning():
    result, program = convert(parse(MODEL), "cut", ["h", "z"], ["s"])
    assert list(declared(result.graph.input)) == ["h", "z"]
    assert program.warnings == ["no output depends on the input 'z'"]


def test_same_interface_changes_nothing():
    source = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    result, program = convert(source, "cut", ["x"], ["y"])
    assert result == source
    assert not program.notes
