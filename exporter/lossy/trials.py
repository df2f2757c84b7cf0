"""Trying an edit end to end: on a copy of the program, in a child process, against the exact model's outputs."""

from __future__ import annotations

import gc
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto

from progopt.exporter import formats
from progopt.exporter.failures import UnverifiedError
from progopt.exporter.formats.base import Layout
from progopt.exporter.formats.onnx import wire
from progopt.exporter.formats.onnx.tensors import clear_data, set_external_data
from progopt.exporter.formats.onnx.writer import encode
from progopt.exporter.lossy.cost import OutputCost, worst_error
from progopt.exporter.lossy.inputs import Inputs
from progopt.exporter.lossy.observations import Tap
from progopt.exporter.lossy.shelf import Shelf
from progopt.exporter.options.fields import Options
from progopt.optimizers.host.child import Child, ChildDied
from progopt.optimizers.ir import ArrayTensor, Block, Op, Program, Tensor, Value
from progopt.optimizers.ir.files import FileTensor
from progopt.optimizers.onnx.model.op_sets import RANDOM_OPS
from progopt.optimizers.onnx.model.types import FLOAT32, code_of

_PROBED_SETS = 2  # One layer is tried on so many input sets, and a whole model on all.


class Trials:
    """Copies know the program's values by name, so each needs a name of its own."""

    def __init__(self, program: Program, options: Options, inputs: Inputs, shelf: Shelf) -> None:
        self._shelf = shelf
        self.start_from(program)
        self._child = Child(f"{__package__}.runner:Runner", program.files[0], self._base, options, inputs)
        self._is_ready = False
        # Any one set may be the only one that takes a branch.
        self._probed_sets = None if any(op.kind == "If" for op in program.main.walk()) else _PROBED_SETS
        self._exact = self._base

    def close(self) -> None:
        self._child.close()

    def start_from(self, program: Program) -> None:
        """Later edits apply to the program as it is now. They are still compared with the first."""
        self._base = self._shelf.new_path(".onnx")
        for file in formats.get(program.format).plan(program, Layout(self._base.name)):
            self._shelf.write(self._shelf.folder / file.name, file.stream())

    def outputs(self, edit: Callable[[Program], object], set_count: int | None = None) -> list[OutputCost]:
        if not self._is_ready:
            self._call("remember", formats.load(self._exact))
            self._is_ready = True
        gc.collect()  # The command turns the collector off, and each copy leaves a whole graph behind.
        edit(copy := formats.load(self._base))
        outputs: list[OutputCost] = self._call("compare", copy, set_count)
        return outputs

    def probe(self, edit: Callable[[Program], object]) -> float:
        """A quick measure of the squared error."""
        return worst_error(self.outputs(edit, self._probed_sets)) ** 2

    def observe(self, taps: Mapping[Tap, str]) -> dict[Tap, int]:
        """Record the named values. Returns how many elements passed each tap that could be placed."""
        copy = formats.load(self._base)
        values = {name: value for block in copy.blocks for name, value in block.vars.items()}
        exposed = {tap: output for tap, name in taps.items() if (output := _expose(values[name]))}
        if not exposed:
            return {}
        copy.main.exit.set_inputs([*copy.main.outputs, *exposed.values()])
        counts = self._call("observe", copy, {value.name: tap for tap, value in exposed.items()})
        return {tap: counts[value.name] for tap, value in exposed.items()}

    def _call(self, method: str, program: Program, *arguments: object) -> Any:
        spilled: list[Path] = []
        try:
            return self._child.call(method, self._graph(program, spilled), *arguments)
        except ChildDied as death:
            raise UnverifiedError(
                f"cannot measure the error, so nothing was written: onnxruntime {death}",
                "Try fewer or smaller inputs, or leave out --calibrate and --max-error.",
            ) from death
        finally:
            for path in spilled:
                path.unlink()

    def _graph(self, program: Program, spilled: list[Path]) -> bytes:
        """The model without its weights, which the runtime maps from the shelf."""
        attributes: set[int] = set()  # Kernels do not look for the external data of their own attributes.
        for op in program.walk():
            if op.type in RANDOM_OPS:
                op.attrs.setdefault("seed", float(zlib.crc32((op.name or op.type).encode()) >> 8))
            if op.type != "Constant":
                attributes.update(map(id, op.attrs.values()))

        def store(proto: TensorProto, tensor: Tensor) -> None:
            if tensor.nbytes < wire.LARGE_BYTES or id(tensor) in attributes:
                if isinstance(tensor, FileTensor) or tensor.record is None or tensor.nbytes:
                    clear_data(proto)
                    proto.raw_data = tensor.array().tobytes()
            elif isinstance(tensor, FileTensor):
                set_external_data(proto, tensor.file.path.name, tensor.offset, tensor.nbytes)
            else:
                spilled.append(self._shelf.write(self._shelf.new_path(".bin"), tensor.stream()))
                set_external_data(proto, spilled[-1].name, 0, tensor.nbytes)

        return encode(program, store).SerializeToString()


def name_apart(program: Program) -> None:
    """Sibling subgraphs may use one name for two values."""
    seen: set[str] = set()
    for block in program.blocks:
        for value in list(block.vars.values()) if block.root is program.main else ():
            if value.name in seen:
                block.rename(value, program.fresh_name(value.name))
            seen.add(value.name)


def _expose(value: Value) -> Value | None:
    """A float32 copy in the main block, which is empty when its branch is not taken. A loop gives none."""
    blocks = [value.block]
    while holder := blocks[-1].parent:
        if holder.kind != "If":
            return None
        blocks.append(holder.block)
    value = value.block.insert(Op("Cast", [value], [_new_float(value.block)], {"to": code_of(FLOAT32)})).output
    for block in blocks[:-1]:
        holder = block.parent
        assert holder
        for body in holder.blocks:
            nothing = {"value": ArrayTensor(np.zeros(0, FLOAT32))}
            given = value if body is block else body.insert(Op("Constant", (), [_new_float(body)], nothing)).output
            body.exit.set_inputs([*body.outputs, given])
        holder.outputs.append(value := _new_float(holder.block))
        value.writers.append(holder)
    return value


def _new_float(block: Block) -> Value:
    return block.declare(Value(block.program.fresh_name("progopt_tap"), FLOAT32))
