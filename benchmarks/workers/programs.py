"""Paddle programs of any number of ops, with a parameter file that grows with them. Paddle itself is not needed."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from progopt.exporter.formats.base import OutputFile
from progopt.exporter.formats.paddle import desc_attributes, records
from progopt.exporter.formats.paddle.schema import ProgramDesc
from progopt.optimizers.ir import ArrayTensor
from progopt.optimizers.paddle import dtypes

WIDTH = 32
ROWS = [-1, WIDTH]
Json = dict[str, Any]

# One layer: the shape of each op's weight, and its type and attributes in ProgramDesc and in PIR.
LAYER: list[tuple[list[int], tuple[str, Json], tuple[str, Json]]] = [
    (
        [WIDTH, WIDTH],
        ("matmul_v2", {"trans_x": False, "trans_y": False}),
        ("1.matmul", {"transpose_x": False, "transpose_y": False}),
    ),
    ([WIDTH], ("elementwise_add", {"axis": -1}), ("1.add", {})),
    ([WIDTH], ("elementwise_mul", {"axis": -1}), ("1.multiply", {})),
    ([], ("assign", {}), ("1.assign", {})),
    ([], ("tanh", {}), ("1.tanh", {})),
]


def program_desc(folder: str, ops: int) -> None:
    proto = ProgramDesc(version={"version": 2_006_002})
    block = proto.blocks.add(idx=0, parent_idx=-1)
    for name, kind in (("feed", dtypes.FEED_LIST), ("fetch", dtypes.FETCH_LIST)):
        block.vars.add(name=name, type={"kind": kind}, persistable=True)

    def declare(name: str, shape: list[int]) -> str:
        tensor = {"dtype": dtypes.to_code(np.dtype(np.float32)), "dims": shape}
        block.vars.add(name=name, type={"kind": dtypes.DENSE, "dense": {"tensor": tensor}}, persistable=shape != ROWS)
        return name

    def append(op_type: str, attrs: Json, operands: list[str], result: str) -> str:
        inputs = [{"name": slot, "variables": [name]} for slot, name in zip("XY", operands, strict=False)]
        op = block.ops.add(type=op_type, inputs=inputs, outputs=[{"name": "Out", "variables": [result]}])
        for name, value in attrs.items():
            desc_attributes.encode(op.attrs.add(name=name), value)
        return result

    x = append("feed", {"col": 0}, ["feed"], declare("x", ROWS))
    for index in range(ops):
        shape, spelling, _ = LAYER[index % len(LAYER)]
        operands = [x, declare(f"w{index}", shape)] if shape else [x]
        x = append(*spelling, operands, declare(f"v{index}", ROWS))
    append("fetch", {"col": 0}, [x], "fetch")
    Path(folder, "model.pdmodel").write_bytes(proto.SerializeToString())
    _write_parameters(folder, ops)


def pir(folder: str, ops: int) -> None:
    nodes: list[Json] = []

    def result(shape: list[int]) -> Json:
        return {"%": len(nodes) + 1, "TT": {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, shape, "NCHW", [], 0]}}

    def parameter(name: str, shape: list[int]) -> int:
        nodes.append({"#": "p", "A": [0, 1, 1, name], "DA": [], "O": result(shape), "OA": [1, 0, 1], "QA": []})
        return len(nodes)

    def append(op_type: str, operands: list[int], **attrs: tuple[str, Any]) -> int:
        entries = [{"AT": {"#": kind, "D": value}, "N": name} for name, (kind, value) in attrs.items()]
        inputs = [{"%": operand} for operand in operands]
        nodes.append({"#": op_type, "A": entries, "I": inputs, "O": [result(ROWS)], "OA": []})
        return len(nodes)

    place, dtype = ("1.a_place", [0, 0, ""]), ("1.a_dtype", "float32")
    x = append("1.data", [], name=("0.a_str", "x"), shape=("1.a_intarray", ROWS), dtype=dtype, place=place)
    for index in range(ops):
        shape, _, (op_type, flags) = LAYER[index % len(LAYER)]
        operands = [x, parameter(f"w{index}", shape)] if shape else [x]
        x = append(op_type, operands, **{name: ("0.a_bool", flag) for name, flag in flags.items()})
    append("1.fetch", [x], name=("0.a_str", "y"), col=("0.a_i32", 0))
    region = {"#": "region_0", "blocks": [{"#": "block_0", "args": [], "ops": nodes}]}
    document = {"base_code": {"magic": "pir", "trainable": True, "version": 4}, "program": {"regions": [region]}}
    Path(folder, "model.json").write_text(json.dumps(document, separators=(",", ":")))
    _write_parameters(folder, ops)


def _write_parameters(folder: str, ops: int) -> None:
    random = np.random.default_rng(0)
    with Path(folder, "model.pdiparams").open("wb") as file:
        for index in sorted(range(ops), key=str):  # Records stand in the order of their names.
            if shape := LAYER[index % len(LAYER)][0]:
                weight = ArrayTensor(random.uniform(-0.5, 0.5, shape).astype(np.float32))
                file.writelines(OutputFile("", records.pieces(weight)).stream())
