"""GraphEngine dumps, built as GraphEngine writes them."""

from google.protobuf import text_format
from onnx import GraphProto, ModelProto, helper


def node(name, op_type, *inputs, **attributes):
    return helper.make_node(f"ge:{op_type}", inputs, [], name, **attributes)


def reference(name, *inputs, source="var"):
    return node(name, "Variable", *inputs, ref_var_src_var_name=source)


def graph(*nodes, inputs=(), outputs=()):
    """Each node lists the outputs that something reads."""
    result = GraphProto(node=nodes, input=[{"name": n} for n in inputs], output=[{"name": n} for n in outputs])
    read = dict.fromkeys(name for reader in nodes for name in reader.input if name)
    for producer in result.node:
        producer.output[:] = [name for name in read if name.rpartition(":")[0] == producer.name]
    return result


def subgraph(name, *nodes):
    return helper.make_node("subgraph", [], [], name, graph=graph(*nodes))


def text(root):
    return text_format.MessageToString(ModelProto(ir_version=4, producer_name="GE", graph=root), as_utf8=False)


def training_step():
    return graph(
        node("out", "NetOutput", "ref:0", "init:-1"),
        node("var", "Variable", shape=[2, 3], label=b"\xff\x00", rate=0.1),
        node("数据", "Data"),
        node("init", "NoOp"),
        node("assign", "Assign", "var:0", "", "数据:0"),
        reference("ref", "assign:0", "init:-1"),
        subgraph("body", node("add", "AssignAdd"), reference("inner", "add:1"), node("end", "NetOutput", "inner:-1")),
        inputs=["数据"],
        outputs=["out"],
    )
