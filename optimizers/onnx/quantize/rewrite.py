"""Making the readers of each layer read its encoded weight."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar, cast

import numpy as np
from onnx import TensorProto

from progopt.optimizers.errors import UsageError
from progopt.optimizers.ir import ABSENT, Array, ArrayTensor, Block, DType, Op, Program, Tensor, Value, lazy
from progopt.optimizers.onnx.emit.build import transpose, with_axes
from progopt.optimizers.onnx.model.op_sets import QUANTIZATION_PAIR
from progopt.optimizers.onnx.model.types import DTYPES, FLOAT32, code_of, is_float
from progopt.optimizers.onnx.quantize import qdq
from progopt.optimizers.onnx.quantize.encode import Encoded
from progopt.optimizers.onnx.quantize.forms import BLOCK, Form
from progopt.optimizers.onnx.quantize.layers import Layer
from progopt.optimizers.onnx.quantize.ranges import Range
from progopt.optimizers.onnx.quantize.smoothing import Smoothing
from progopt.optimizers.rewriter import Declined, Rewriter, Settings
from progopt.optimizers.targets import Target
from progopt.optimizers.targets.quantized import Reads

_INTEGER_PRODUCT, _BLOCK_PRODUCT = "com.microsoft::MatMulIntegerToFloat", "com.microsoft::MatMulNBits"
_INT8_ARITHMETIC = 4  # MatMulNBits' accuracy level.
_LEAST_PEAK = 1e-20  # A row of zeros must not be divided by zero.
_T = TypeVar("_T")


def rewrite(program: Program, target: Target, plan: Mapping[Layer, Encoded], ranges: Mapping[Value, Range]) -> None:
    fused = (_INTEGER_PRODUCT, _BLOCK_PRODUCT) if Reads.FUSED_OPS in target.quantized else ()
    # The user has asked for this, so it may use what the target avoids, and pairs that it would lower for exactness.
    allowed = target._replace(avoids=frozenset(), lacks=target.lacks.difference(QUANTIZATION_PAIR)).wanting(*fused)
    try:
        _rewrite(Rewriter(program, Settings(target=allowed)), plan, ranges)
    except Declined as refusal:
        raise UsageError(
            f"cannot quantize for the target {target.name}: {refusal}",
            "Choose another target, or leave out --quantize.",
        ) from refusal


def _rewrite(rw: Rewriter, plan: Mapping[Layer, Encoded], ranges: Mapping[Value, Range]) -> None:
    reads = rw.target.quantized
    convs = {layer.conv: encoded for layer, encoded in plan.items() if layer.conv and encoded.form is Form.PAIRS}
    qdq.place_pairs(rw, convs, ranges)
    integer = {layer: encoded for layer, encoded in plan.items() if encoded.form.is_integer}
    products = {op: layer for layer in integer for op in layer.products}
    lookups = {op: layer for layer in integer for op in layer.lookups if Reads.INTEGER_OPS in reads}
    homes = {}  # A weight moves into the one block that reads it, unless it is also needed whole.
    for layer in integer:
        readers = [*layer.products, *layer.lookups, *layer.others]
        if all((op in products or op in lookups) and op.block is readers[0].block for op in readers):
            homes[layer] = readers[0].block
    writer = _Writer(rw, reads, homes)
    for op in list(rw.program.main.walk()):  # In order, so that what siblings share stands before them all.
        if op in products:
            writer.product(op, products[op], plan[products[op]])
        elif op in lookups:
            rw.replace(op.output, writer.lookup(op, lookups[op], plan[lookups[op]]))
    for layer, encoded in plan.items():
        if layer.weight.uses:
            rw.replace(layer.weight, writer.decoded(layer, encoded, layer.data.dtype))
    rw.dialect.finish(rw.program)


class _Writer:
    def __init__(self, rw: Rewriter, reads: Reads, homes: Mapping[Layer, Block]) -> None:
        self._rw, self._reads, self._homes = rw, reads, homes
        self._made: dict[Hashable, object] = {}

    def product(self, op: Op, layer: Layer, encoded: Encoded) -> None:
        rw, form, dtype = self._rw, encoded.form, _operand_type(op, layer)
        wide = FLOAT32 if form.rounds_input else dtype
        result, bias, addend = _take_bias(op, layer, encoded)
        bias_value = None if bias is None else rw.constant(bias, wide)
        key = op.block, op.inputs[0], encoded.smoothing, wide
        x = self._once(key, lambda: self._smoothed(self._cast(op.inputs[0], dtype, wide), encoded.smoothing, wide))
        if form is Form.ROWS:
            evened, peaks = self._once((op.block, x, form), lambda: self._evened(x))
            y = self._plus(rw.op("Mul", self._integer_product(op, evened, layer, encoded, None), peaks), bias_value)
        elif form is Form.TENSOR:
            y = self._integer_product(op, x, layer, encoded, bias_value)
        elif form is Form.INT4:
            y = self._plus(self._block_product(op, x, layer, encoded, wide), bias_value)
        else:
            if fixed := encoded.range:
                x = self._once((op.block, x, fixed), lambda: qdq.pair(rw, x, fixed))
            weight = self._once((op.block, layer, wide), lambda: self._dequantized(layer, encoded, wide))
            y = self._plus(rw.op("MatMul", x, weight if encoded.axis else transpose(rw, weight, (1, 0))), bias_value)
        rw.replace(result, self._plus(self._cast(y, wide, dtype), addend))

    def lookup(self, op: Op, layer: Layer, encoded: Encoded) -> Value:
        rw, dtype = self._rw, _operand_type(op, layer)
        assert encoded.steps
        column = lazy.reshaped(encoded.steps, (layer.channels, 1))
        steps = self._once((layer, "column"), lambda: self._stored(layer, column))
        codes = rw.op("Cast", rw.op("Gather", self._codes(layer, encoded), op.inputs[1]), to=code_of(FLOAT32))
        rows = rw.op("Mul", codes, rw.op("Gather", steps, op.inputs[1]))
        return self._cast(self._smoothed(rows, Smoothing(scale=encoded.smoothing.scale), FLOAT32), FLOAT32, dtype)

    def decoded(self, layer: Layer, encoded: Encoded, dtype: DType) -> Value:
        """The weight as it was stored, for readers that know nothing of integers."""
        if encoded.form is Form.HALF:
            return self._rw.op("Cast", self._codes(layer, encoded), to=code_of(dtype))
        scale, (_, width, *kernel) = encoded.smoothing.scale, layer.data.shape
        if scale is not None and kernel:
            scale = scale[:width].reshape(width, *[1] * len(kernel))
        return self._smoothed(self._dequantized(layer, encoded, dtype), Smoothing(scale=scale), dtype)

    def _dequantized(self, layer: Layer, encoded: Encoded, dtype: DType) -> Value:
        rw, codes = self._rw, self._codes(layer, encoded)
        assert encoded.steps
        if Reads.INTEGER_OPS not in self._reads:
            nothing = ArrayTensor(np.zeros(layer.channels, encoded.codes.dtype))
            zeros = self._once((layer, "zeros"), lambda: self._stored(layer, nothing))
            return self._cast(
                self._dequantize(layer, codes, self._steps(layer, encoded), zeros, axis=encoded.axis), FLOAT32, dtype
            )
        # A runtime folds these when it loads the model, whereas it would run a DequantizeLinear every time.
        steps = encoded.steps.array().reshape(-1, *[1] * (len(encoded.codes.shape) - 1 - encoded.axis))
        return rw.op("Mul", rw.op("Cast", codes, to=code_of(dtype)), rw.constant(steps, dtype))

    def _integer_product(self, op: Op, x: Value, layer: Layer, encoded: Encoded, bias: Value | None) -> Value:
        rw, codes, steps = self._rw, self._codes(layer, encoded), self._steps(layer, encoded)
        levels, step, zero = self._once((op.block, x), lambda: rw.ops("DynamicQuantizeLinear", [x], 3, {}))
        if not encoded.axis:
            codes = self._once((op.block, codes), lambda: transpose(rw, codes, (1, 0)))
        if Reads.FUSED_OPS in self._reads:
            last = [] if bias is None else [ABSENT, bias]
            return rw.op(_INTEGER_PRODUCT, levels, codes, step, steps, zero, *last)
        sums = rw.op("Cast", rw.op("MatMulInteger", levels, codes, zero), to=code_of(FLOAT32))
        return self._plus(rw.op("Mul", sums, rw.op("Mul", step, steps)), bias)

    def _block_product(self, op: Op, x: Value, layer: Layer, encoded: Encoded, dtype: DType) -> Value:
        rw, codes = self._rw, self._codes(layer, encoded)
        assert encoded.steps
        typed = encoded.steps if dtype == FLOAT32 else lazy.elementwise(np.asarray, dtype, encoded.steps)
        steps = self._once((layer, dtype), lambda: self._stored(layer, typed))
        if Reads.FUSED_OPS in self._reads:
            sizes = {"K": layer.depth, "N": layer.channels, "bits": 4, "block_size": BLOCK}
            if dtype == FLOAT32:  # With float16 steps, onnxruntime's int8 kernel for the CPU gives wrong results.
                sizes["accuracy_level"] = _INT8_ARITHMETIC
            return rw.op(_BLOCK_PRODUCT, x, codes, steps, **sizes)
        # As the reader gives a tensor whose elements share bytes.
        inline = encoded.codes.array().tobytes() if isinstance(encoded.codes, ArrayTensor) else None
        encoded.codes.record = TensorProto(
            data_type=TensorProto.INT4, dims=(layer.depth, layer.channels), raw_data=inline
        )
        codes.dtype, codes.is_mutable = DTYPES[TensorProto.INT4], True
        codes.shape = codes.dims = (layer.depth, layer.channels)
        return rw.op("MatMul", x, self._dequantize(layer, codes, steps, axis=0, block_size=BLOCK))

    def _dequantize(self, layer: Layer, codes: Value, steps: Value, *zeros: Value, **attrs: int) -> Value:
        """In the block of its codes: onnxruntime does not load a subgraph that dequantizes those of an outer one."""

        def insert() -> Value:
            if not self._rw.can_make("DequantizeLinear", codes.dtype):
                raise Declined("DequantizeLinear is not available")
            block = codes.block
            result = block.declare(Value(block.program.fresh_name(layer.weight.name), steps.dtype))
            op = block.insert(Op("DequantizeLinear", [codes, steps, *zeros], [result], attrs), block.exit.next)
            self._rw.dialect.admit(op)
            return result

        return self._once((codes, steps), insert)

    def _smoothed(self, x: Value, smoothing: Smoothing, dtype: DType) -> Value:
        if smoothing.shift is not None:
            x = self._rw.op("Sub", x, self._rw.constant(smoothing.shift, dtype))
        return x if smoothing.scale is None else self._rw.op("Mul", x, self._rw.constant(1 / smoothing.scale, dtype))

    def _evened(self, x: Value) -> tuple[Value, Value]:
        """Each row over its largest magnitude, and those magnitudes."""
        rw = self._rw
        peaks = rw.op("Add", with_axes(rw, "ReduceMax", rw.op("Abs", x), [-1]), rw.constant(_LEAST_PEAK, FLOAT32))
        return rw.op("Div", x, peaks), peaks

    def _codes(self, layer: Layer, encoded: Encoded) -> Value:
        return self._once((layer, "codes"), lambda: self._stored(layer, encoded.codes))

    def _steps(self, layer: Layer, encoded: Encoded) -> Value:
        steps = encoded.steps
        assert steps
        return self._once((layer, "steps"), lambda: self._stored(layer, steps))

    def _stored(self, layer: Layer, data: Tensor) -> Value:
        """Where all the weight's readers see it."""
        block = self._homes.get(layer, layer.weight.block)
        value = Value(
            f"{layer.weight.name}_{'scale' if is_float(data.dtype) and data.shape != layer.data.shape else 'quantized'}"
        )
        value.store(data)
        self._rw.dialect.declare_constant(value, block.exit)
        return value

    def _cast(self, x: Value, source: DType, dtype: DType) -> Value:
        return x if source == dtype else self._rw.op("Cast", x, to=code_of(dtype))

    def _plus(self, x: Value, addend: Value | None) -> Value:
        return x if addend is None else self._rw.op("Add", x, addend)

    def _once(self, key: Hashable, make: Callable[[], _T]) -> _T:
        if key not in self._made:
            self._made[key] = make()
        return cast("_T", self._made[key])


def _operand_type(op: Op, layer: Layer) -> DType:
    """That in which a product or a lookup reads the weight."""
    value = op.inputs[op.kind != "Gather"]
    while value is not layer.weight and value.producer:
        if value.producer.kind == "Cast":
            return DTYPES[value.producer.attrs["to"]]
        value = value.producer.inputs[0]
    return layer.data.dtype


def _take_bias(op: Op, layer: Layer, encoded: Encoded) -> tuple[Value, Array | None, Value | None]:
    """The value to replace, the whole constant bias, and any other addend of a Gemm."""
    result, addend, user = op.output, op.optional(2), op.output.only_user
    if addend is None and user and user.kind == "Add":
        other = user.inputs[user.inputs[0] is result]
        if other.constant and other.constant.shape == (layer.channels,):
            result, addend = user.output, other
    if addend and addend.constant and addend.constant.shape in ((layer.channels,), (1, layer.channels)):
        stored = addend.constant.array().reshape(-1).astype(FLOAT32)
        return result, stored if encoded.bias is None else stored + encoded.bias, None
    return result, encoded.bias, addend
