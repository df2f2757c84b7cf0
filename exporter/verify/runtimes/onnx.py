"""onnxruntime, given the graph alone: it maps the weights from the files where they already are."""

from __future__ import annotations

import ctypes
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto

from progopt.exporter.formats.onnx import wire
from progopt.exporter.formats.onnx.layout import read_by_kernels, read_by_shape_inference
from progopt.exporter.formats.onnx.tensors import clear_data, set_external_data
from progopt.exporter.formats.onnx.writer import encode
from progopt.exporter.verify.inputs.ports import Feed, Port
from progopt.exporter.verify.runtimes.base import CannotRun, OutOfMemory, Run, Runtime, Session, Setup, TooNew
from progopt.optimizers.errors import UsageError
from progopt.optimizers.host import system
from progopt.optimizers.ir import Array, ArrayTensor, Block, Op, Program, Tensor, Value
from progopt.optimizers.ir.files import FileTensor
from progopt.optimizers.onnx.model.op_sets import RANDOM_OPS
from progopt.optimizers.onnx.model.semantics import onnx_dialect
from progopt.optimizers.onnx.model.types import DTYPES, declared_type

_MOST_THREADS = 8  # Each takes address space, which counts against the memory limit.
_PROBE_TYPES = ("tensor(float)", "tensor(double)", "tensor(float16)", "tensor(int64)")
_BFLOAT16 = "tensor(bfloat16)"
_SIDES = {"then_branch": "then", "else_branch": "else"}
_NOISE = re.compile(  # Status codes, and places in the runtime's own source.
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Fatal error: |Non-zero status code returned while running | Name:''"
    r"| Status Message:|/\S+\.(?:cc|h):\d+ .*?\)(?: const)?(?: \[with .*?\])? (?=\S)"
)
_UNKNOWN_OP = "is not a registered function/op"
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

    def refusal_of_file(self, path: Path, setup: Setup) -> str:
        try:
            with self.guarded(setup.budget):
                _session_of(str(path.absolute()), _options(setup.custom_ops))
        except CannotRun as error:
            return (
                "" if isinstance(error, OutOfMemory | TooNew) or not str(path.absolute()).isprintable() else str(error)
            )
        return ""

    def explain(self, message: str) -> CannotRun:
        if found := _TOO_NEW.search(message):
            version = found[0].removeprefix("Unsupported model ").removesuffix(" is under development")
            return TooNew(
                f"its {version.replace(':', '').replace('Opset', 'opset')} is newer than the runtime supports"
            )
        advice = "; if a library holds that op, add --custom-ops LIB" if message.endswith(_UNKNOWN_OP) else ""
        return CannotRun(_NOISE.sub("", message) + advice)


def _options(custom_ops: Sequence[Path]) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = options.enable_mem_pattern = options.enable_mem_reuse = False
    options.log_severity_level = 4
    options.intra_op_num_threads = min(_MOST_THREADS, system.usable_cores())
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    for library in custom_ops:
        _register(library, options)
    return options


def _session_of(model: str | bytes, options: Any) -> Any:
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)


class _Session(Session):
    takes_empty_inputs = True

    def __init__(self, runtime: OnnxRuntime, program: Program, setup: Setup) -> None:
        self._runtime, self._budget = runtime, setup.budget
        self._custom_ops = setup.custom_ops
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
        self._gives_bfloat16 = _BFLOAT16 in map(types.get, self._outputs)

    def restart(self) -> None:
        del self._session  # Frees the weights first.
        self._session = self._load()

    def _load(self) -> Any:
        options = _options(self._custom_ops)
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", bytes(self._folder))
        with self._runtime.guarded(self._budget):
            return _session_of(self._graph, options)

    def run(self, feed: Feed) -> Run:
        names = list(dict.fromkeys([*self._outputs, *self._probes.values(), *self._traces]))
        with self._runtime.guarded(self._budget):
            found = dict(zip(names, self._fetch(names, feed), strict=True))
        return Run(
            [found[name] for name in self._outputs],
            {probe: found[name] for probe, name in self._probes.items()},
            {self._branches[index] for name in self._traces for index in found[name]},
        )

    def _fetch(self, names: list[str], feed: Feed) -> list[Any]:
        """onnxruntime converts bfloat16 neither from numpy nor to it."""
        if self._gives_bfloat16:
            values = self._session.run_with_ort_values(names, {name: _ort_value(data) for name, data in feed.items()})
            return [_array(value) for value in values]
        wrapped = {name: _ort_value(data) for name, data in feed.items() if _is_bfloat16(data)}
        return list(self._session.run(names, feed | wrapped))

    def _encode(self, program: Program) -> bytes:
        inline = read_by_kernels(program) | read_by_shape_inference(program)
        locations = {file: str(file.resolve().relative_to(self._folder)) for file in program.files}
        # A location must be UTF-8, which a file's name need not be.
        locations = {file: location for file, location in locations.items() if location.isprintable()}

        def store(proto: TensorProto, tensor: Tensor) -> None:
            may_map = tensor.nbytes >= wire.LARGE_BYTES and tensor not in inline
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


def _register(library: Path, options: Any) -> None:
    try:
        options.register_custom_ops_library(str(library.resolve()))  # A bare name would be looked for elsewhere.
    except Exception as error:
        raise UsageError(
            f"cannot load the custom ops in {library}",
            _NOISE.sub("", " ".join(str(error).split())),
            "--custom-ops takes a shared library that exports RegisterCustomOps for this version of onnxruntime.",
        ) from error


def _is_bfloat16(data: object) -> bool:
    return isinstance(data, np.ndarray) and data.dtype.name == "bfloat16"


def _ort_value(array: Array) -> Any:
    if _is_bfloat16(array):
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), TensorProto.BFLOAT16)
    return onnxruntime.OrtValue.ortvalue_from_numpy(array)


def _array(value: Any) -> Any:
    if value.data_type() != _BFLOAT16:
        return value.numpy().copy()
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(data, DTYPES[TensorProto.BFLOAT16]).reshape(value.shape())


def _new_trace(block: Block) -> Value:
    return block.declare(Value(block.program.fresh_name("progopt_trace"), np.dtype(np.int64), (None,)))


def _is_random(op: Op) -> bool:
    return op.type in RANDOM_OPS or (op.type == "Dropout" and op.optional(2) is not None)


def _unseeded(program: Program) -> Iterator[tuple[str, Op]]:
    for op in program.walk():
        if _is_random(op) and "seed" not in op.attrs and op.outputs:
            yield f"{op.block.root.name if op.block.root is not program.main else ''}/{op.name or op.output.name}", op


RUNTIME = OnnxRuntime()
