"""onnxruntime, given the graph alone: it maps the weights from the files where they already are."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto

from progopt.exporter.formats.onnx import wire
from progopt.exporter.formats.onnx.tensors import clear_data, set_external_data
from progopt.exporter.formats.onnx.writer import encode
from progopt.exporter.verify.inputs.ports import Feed, Port
from progopt.exporter.verify.runtimes.base import CannotRun, Run, Runtime, Session, Setup, TooNew
from progopt.optimizers.host import system
from progopt.optimizers.ir import ArrayTensor, Block, Op, Program, Tensor, Value
from progopt.optimizers.ir.files import FileTensor
from progopt.optimizers.onnx.model.op_sets import RANDOM_OPS
from progopt.optimizers.onnx.model.semantics import onnx_dialect
from progopt.optimizers.onnx.model.types import declared_type

_MOST_THREADS = 8  # Each takes address space, which counts against the memory limit.
_PROBE_TYPES = ("tensor(float)", "tensor(double)", "tensor(float16)")
_SIDES = {"then_branch": "then", "else_branch": "else"}
_NOISE = re.compile(  # Status codes, and places in the runtime's own source.
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Fatal error: |Non-zero status code returned while running | Name:''"
    r"| Status Message:|/\S+\.(?:cc|h):\d+ .*?\)(?: const)?(?: \[with .*?\])? (?=\S)"
)
_TOO_NEW = re.compile(r"Unsupported model IR version: \d+|Opset \d+ is under development")


class OnnxRuntime(Runtime):
    def ports(self, program: Program) -> list[Port]:
        ports = super().ports(program)
        types = {entry.name: entry.type for entry in program.main.record.input}
        for port in ports:
            port.is_optional = port.value.persistable
            if port.dtype is None and (declared := types.get(port.value.record)):
                if declared.HasField("optional_type"):
                    port.is_optional, declared = True, declared.optional_type.elem_type
                if declared.HasField("sequence_type"):
                    port.is_sequence, declared = True, declared.sequence_type.elem_type
                port.dtype, port.shape = declared_type(declared)
        return ports

    def random_ops(self, program: Program) -> list[str]:
        return [name for name, _ in _unseeded(program)]

    def open(self, program: Program, setup: Setup) -> Session:
        return _Session(self, program, setup)

    def explain(self, message: str) -> CannotRun:
        if found := _TOO_NEW.search(message):
            version = found[0].removeprefix("Unsupported model ").removesuffix(" is under development")
            return TooNew(
                f"its {version.replace(':', '').replace('Opset', 'opset')} is newer than the runtime supports"
            )
        return CannotRun(_NOISE.sub("", message))


class _Session(Session):
    def __init__(self, runtime: OnnxRuntime, program: Program, setup: Setup) -> None:
        self._runtime, self._budget = runtime, setup.budget
        onnx_dialect(program).sort()
        for name, op in _unseeded(program):
            seed = zlib.crc32(f"{setup.seed} {'' if setup.shares_seed else name}".encode()) % (1 << 24)
            op.attrs["seed"] = seed if op.type == "Dropout" else float(seed)
        self.is_stateful = any(map(_is_random, program.walk()))
        self._branches: list[str] = []
        is_traced = setup.traces_branches and onnx_dialect(program).opset >= 9 and program.record.ir_version >= 4
        self._traces = [trace.name for trace in self._trace(program.main)] if is_traced else []
        self.branch_count = len(self._branches)
        self._outputs = [value.name for value in program.main.outputs]
        self._probes = {probe: value.name for probe, value in setup.probes.items()}
        self._folder = Path(os.path.commonpath([file.resolve().parent for file in program.files]))
        self._graph = self._encode(program)
        self._session = self._load()
        types = {output.name: output.type for output in self._session.get_outputs()}
        self._probes = {probe: name for probe, name in self._probes.items() if types.get(name) in _PROBE_TYPES}

    def restart(self) -> None:
        del self._session  # Frees the weights first.
        self._session = self._load()

    def _load(self) -> Any:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = options.enable_mem_pattern = options.enable_mem_reuse = False
        options.log_severity_level = 4
        options.intra_op_num_threads = min(_MOST_THREADS, system.usable_cores())
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", bytes(self._folder))
        with self._runtime.guarded(self._budget):
            return onnxruntime.InferenceSession(
                self._graph, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )

    def run(self, feed: Feed) -> Run:
        names = list(dict.fromkeys([*self._outputs, *self._probes.values(), *self._traces]))
        with self._runtime.guarded(self._budget):
            found = dict(zip(names, self._session.run(names, feed), strict=True))
        return Run(
            [found[name] for name in self._outputs],
            {probe: found[name] for probe, name in self._probes.items()},
            {self._branches[index] for name in self._traces for index in found[name]},
        )

    def _encode(self, program: Program) -> bytes:
        # Kernels read their own attributes, and do not look for external data.
        attributes = {
            id(item)
            for op in program.walk()
            if op.type != "Constant"
            for item in op.attrs.values()
            if isinstance(item, Tensor)
        }
        locations = {file: str(file.resolve().relative_to(self._folder)) for file in program.files}
        # A location must be UTF-8, which a file's name need not be.
        locations = {file: location for file, location in locations.items() if location.isprintable()}

        def store(proto: TensorProto, tensor: Tensor) -> None:
            may_map = tensor.nbytes >= wire.LARGE_BYTES and id(tensor) not in attributes
            if may_map and isinstance(tensor, FileTensor) and tensor.file.path in locations:
                set_external_data(proto, locations[tensor.file.path], tensor.offset, tensor.nbytes)
            elif isinstance(tensor, FileTensor) or tensor.record is None:
                clear_data(proto)
                proto.raw_data = tensor.array().tobytes()

        model = encode(program, store)
        for name in dict.fromkeys([*self._probes.values(), *self._traces]):
            if name not in self._outputs:
                model.graph.output.add(name=name)
        return model.SerializeToString()

    def _trace(self, block: Block) -> list[Value]:
        """Give each If of the block one more result: the numbers of the branches that it and the Ifs in it took."""
        traces = []
        for op in block.ops:
            if op.kind != "If":
                continue
            for attribute, side in _SIDES.items():
                body, label = op.attrs[attribute], f"{op.label}: {side}"
                number = ArrayTensor(np.array([len(self._branches)], np.int64))
                self._branches.append(label)
                if not block.parent:
                    self.outer_branches |= {label}
                own = body.insert(Op("Constant", (), [_new_trace(body)], {"value": number})).output
                joined = body.insert(Op("Concat", [own, *self._trace(body)], [_new_trace(body)], {"axis": 0}))
                body.exit.set_inputs([*body.outputs, joined.output])
            traces.append(_new_trace(block))
            op.outputs.append(traces[-1])
            traces[-1].writers.append(op)
        return traces


def _new_trace(block: Block) -> Value:
    return block.declare(Value(block.program.fresh_name("progopt_trace"), np.dtype(np.int64), (None,)))


def _is_random(op: Op) -> bool:
    return op.type in RANDOM_OPS or (op.type == "Dropout" and op.optional(2) is not None)


def _unseeded(program: Program) -> Iterator[tuple[str, Op]]:
    for op in program.walk():
        if _is_random(op) and "seed" not in op.attrs and op.outputs:
            yield f"{op.block.root.name if op.block.root is not program.main else ''}/{op.name or op.output.name}", op


RUNTIME = OnnxRuntime()
