import random
import tracemalloc

import pytest
from google.protobuf import text_format
from onnx import ModelProto, TensorProto

import progopt
from progopt.exporter import formats
from progopt.optimizers import limits
from progopt.optimizers.errors import ModelError
from progopt.optimizers.ir.order import broken_links
from tests.files.helpers import copy, linear, names
from tests.graphengine.dumps import graph, node, reference, subgraph, text, training_step

VAR, ASSIGN = node("var", "Variable"), node("assign", "Assign", "var:0")


@pytest.fixture
def export(tmp_path):
    def run(root):
        (tmp_path / "in.pbtxt").write_text(root if isinstance(root, str) else text(root))
        progopt.export(tmp_path / "in.pbtxt", tmp_path / "out.pbtxt")
        return text_format.Parse((tmp_path / "out.pbtxt").read_text(), ModelProto()).graph

    return run


def inputs(result):
    return {each.name: list(each.input) for each in result.node}


def sources(result):
    prefix = "output_desc_attr_ref_var_src_var_name"
    return {
        each.name + attribute.name.removeprefix(prefix): attribute.s.decode()
        for each in result.node
        for attribute in each.attribute
        if attribute.name.startswith(prefix)
    }


def order(result):
    """Every pair of nodes of which the first runs before the second."""
    earlier = {}
    for name, edges in sorted(inputs(result).items()):  # These tests name nodes in the order in which they run.
        direct = {edge.rpartition(":")[0] for edge in edges}
        earlier[name] = direct.union(*(earlier[other] for other in direct))
    return {(first, second) for second, firsts in earlier.items() for first in firsts}


@pytest.mark.parametrize("encode", [str.encode, lambda dump: dump.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_dump_comes_back_unchanged(tmp_path, encode):
    dump = text(training_step())
    (tmp_path / "in.pbtxt").write_bytes(encode(dump))
    assert copy(tmp_path / "in.pbtxt", tmp_path / "out.pbtxt")[0].read_text() == dump


def test_readers_read_the_output_that_records_the_source(export):
    result = export(
        graph(VAR, node("split", "Split"), reference("ref", "split:2"), node("use", "Add", "ref:0", "", "ref:0"))
    )
    assert inputs(result) == {"var": [], "split": [], "use": ["split:2", "", "split:2"]}
    assert sources(result) == {"split:2": "var"}


def test_control_edges_are_relinked(export):
    before, after = node("before", "NoOp"), node("after", "NoOp", "ref:-1")
    result = export(
        graph(VAR, ASSIGN, before, reference("ref", "assign:0", "before:-1"), after, node("use", "Relu", "ref:0"))
    )
    assert inputs(result)["use"] == ["assign:0", "before:-1"]
    assert inputs(result)["after"] == ["assign:-1", "before:-1"]
    assert list(result.node[1].output) == ["assign:0", "assign:-1"]


def test_a_reference_in_a_subgraph_finds_its_source_in_any_graph(export):
    body = subgraph("body", node("add", "AssignAdd"), reference("ref", "add:0"), node("end", "NetOutput", "ref:0"))
    inner = export(graph(node("if", "If"), body, subgraph("other", VAR))).node[1].attribute[0].g
    assert (inputs(inner), sources(inner)) == ({"add": [], "end": ["add:0"]}, {"add:0": "var"})


def test_a_chain_of_references_records_on_the_node_that_stays(export):
    chain = [reference(f"ref{index + 1}", f"ref{index}:0") for index in reversed(range(1100))]
    result = export(graph(node("use", "Relu", "ref1100:0"), *chain, reference("ref0", "assign:0"), ASSIGN, VAR))
    assert (inputs(result)["use"], sources(result)) == (["assign:0"], {"assign:0": "var"})


def test_a_graph_output_that_was_a_reference_names_its_producer(export):
    result = export(graph(VAR, ASSIGN, reference("ref", "assign:0"), outputs=["ref", "var"]))
    assert [entry.name for entry in result.output] == ["assign", "var"]


def test_real_variables_unread_ops_twins_and_loops_stay(export):
    loop = node("merge", "Merge", "next:0"), node("next", "NextIteration", "merge:0")
    marked = node("marked", "Assign", "var:0", ref_var_src_var_name="var")
    root = graph(VAR, node("unread", "Variable"), ASSIGN, node("twin", "Assign", "var:0"), marked, *loop)
    assert export(root) == root


def test_a_second_export_changes_nothing(export, tmp_path):
    result = export(training_step())
    assert export(result) == result
    program = formats.load(tmp_path / "out.pbtxt")
    assert (program.op_counts()["ge:Variable"], broken_links(program)) == (1, [])


@pytest.mark.parametrize("seed", range(40))
def test_the_order_of_the_other_nodes_is_exactly_kept(export, seed):
    rng = random.Random(seed)
    nodes = [node("n0", "Variable")]
    for index in range(1, 10):
        data = [f"{rng.choice(nodes).name}:0" for _ in range(rng.randint(1, 2))]
        edges = data + [f"{other.name}:-1" for other in nodes if rng.random() < 0.2]
        nodes.append(
            reference(f"n{index}", *edges, source="n0") if rng.random() < 0.4 else node(f"n{index}", "Op", *edges)
        )
    kept = {each.name for each in nodes if not each.attribute}
    rng.shuffle(nodes)
    result = export(root := graph(*nodes))
    assert order(result) == {pair for pair in order(root) if kept.issuperset(pair)}
    assert sorted(edge for each in result.node for edge in each.output) == sorted(set().union(*inputs(result).values()))
    for edges in inputs(result).values():
        assert edges == sorted(edges, key=lambda edge: edge.endswith(":-1"))


REFUSED = {
    "no source": (graph(VAR, ASSIGN, reference("ref", "assign:0", source="gone")), "'gone' of the .* 'ref'"),
    "no input": (graph(VAR, reference("ref")), "'ref' has no input"),
    "unconnected": (graph(VAR, reference("ref", "", "var:0")), "'ref' has no input"),
    "control only": (graph(VAR, reference("ref", "var:-1")), "'ref' has no input"),
    "in a subgraph": (graph(VAR, subgraph("body", reference("ref"))), "'ref' has no input"),
    "cycle": (graph(VAR, reference("a", "b:0"), reference("b", "a:0")), "cycle"),
    "no producer": (graph(ASSIGN), "nothing produces the value 'var:0'"),
    "one name twice": (graph(VAR, VAR), "two nodes named 'var'"),
    "empty": (graph(), "must not be empty"),
    "truncated": (text(training_step())[:300], "truncated"),
    "too deep": ("graph {" + "node { attribute { g {" * 400, "deeper than the limit"),
    "onnx as text": (text(linear().graph), "ONNX model in text form"),
}


@pytest.mark.parametrize(("root", "message"), REFUSED.values(), ids=list(REFUSED))
def test_a_bad_dump_is_refused(export, tmp_path, root, message):
    with pytest.raises(ModelError, match=message):
        export(root)
    assert names(tmp_path) == ["in.pbtxt"]


@pytest.mark.parametrize("as_one_line", [False, True])
def test_a_weight_is_copied_and_never_parsed(tmp_path, as_one_line):
    data = random.Random(0).randbytes(200_000)
    root = training_step()
    root.node.append(node("w", "Const", value=data, tensor=TensorProto(raw_data=data[::-1]), note=b'# s: "' * 2000))
    root.node[0].doc_string = 's: "' * 2000
    model = ModelProto(ir_version=4, producer_name="GE", graph=root)
    (tmp_path / "in.pbtxt").write_text(text_format.MessageToString(model, as_utf8=False, as_one_line=as_one_line))
    formats.get("graphengine")
    tracemalloc.start()
    try:
        [written] = copy(tmp_path / "in.pbtxt", tmp_path / "out.pbtxt")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert written.read_text() == text(root)
    assert peak < 8 << 20


def test_ops_are_counted_before_the_dump_is_parsed(tmp_path, monkeypatch):
    (tmp_path / "in.pbtxt").write_text(text(training_step()))
    monkeypatch.setattr(limits, "OPS", 10)
    formats.load(tmp_path / "in.pbtxt")
    (tmp_path / "in.pbtxt").write_text("ir_version: wrong\n" + text(training_step()))
    monkeypatch.setattr(limits, "OPS", 9)
    with pytest.raises(ModelError, match="more ops than the limit"):
        formats.load(tmp_path / "in.pbtxt")
