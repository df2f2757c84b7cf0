"""MatMul and Gemm, whichever takes fewer ops."""

from __future__ import annotations

from progopt.optimizers.ir import Op, Value, lazy
from progopt.optimizers.onnx import build
from progopt.optimizers.onnx.operands import made_by, perm_of, rank, sole
from progopt.optimizers.onnx.patterns import VIEWS, operand_orders
from progopt.optimizers.onnx.shapes.facts import broadcasts_into
from progopt.optimizers.onnx.types import is_float
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter

family = Family("matrices", "onnx", Phase.FOLD)


def _is_matrix_product(op: Op) -> bool:
    """Whether Gemm can do it. onnxruntime has none for integers."""
    return is_float(op.output.dtype) and (op.kind == "Gemm" or rank(op.inputs[0]) == rank(op.inputs[1]) == 2)


@family.rule("Add", exact=False)
def fuse_gemm(op: Op, rw: Rewriter) -> Value | None:
    """a @ b + c -> Gemm(a, b, c), for matrices"""
    for product, addend in operand_orders(op):
        inner = sole(product, "MatMul", "Gemm")
        if inner is None or inner.optional(2) or inner.block is not op.block or not _is_matrix_product(inner):
            continue
        if broadcasts_into(addend.dims, product.dims):
            result = rw.op("Gemm", *inner.inputs[:2], addend, **{k: v for k, v in inner.attrs.items() if k != "beta"})
            result.writers[0].name = inner.name
            return result
    return None


@family.rule("MatMul", "Gemm", exact=False)
def fold_transpose_into_gemm(op: Op, rw: Rewriter) -> Value | None:
    """a @ Transpose(b) -> Gemm(a, b, transB=1), and the same for a"""
    if not _is_matrix_product(op) or (op.kind == "MatMul" and build.opset(rw) < 11):
        return None
    for index, flag in enumerate(("transA", "transB")):
        inner = made_by(op.inputs[index], "Transpose")
        if inner and perm_of(inner) == (1, 0) and not made_by(inner.inputs[0], "DequantizeLinear"):
            operands = [*op.inputs[:index], inner.inputs[0], *op.inputs[index + 1 :]]
            result = rw.op("Gemm", *operands, **op.attrs | {flag: int(not op.attrs.get(flag))})
            result.writers[0].name = op.name
            return result
    return None


@family.rule(*VIEWS, exact=False, phase=Phase.CLEAN)
def unflatten_gemm(op: Op, rw: Rewriter) -> Value | None:
    """Reshape(Gemm(Reshape(x, [-1, K]), W, b), [B, S, N]) -> x @ W + b"""
    inner = sole(op.inputs[0], "Gemm", "MatMul")
    flat = inner and sole(inner.inputs[0], *VIEWS)
    if not inner or not flat or not _is_matrix_product(inner) or not (dims := op.output.dims):
        return None
    x, weight, bias = flat.inputs[0], inner.inputs[1], inner.optional(2)
    if not x.dims or not weight.dims or not flat.output.dims or (bias and rank(bias) not in (0, 1)):
        return None
    is_plain = all(inner.attrs.get(name, 1) == 1 for name in ("alpha", "beta")) and not inner.attrs.get("transA")
    is_transposed = bool(inner.attrs.get("transB"))
    if not is_plain or (is_transposed and not (weight.constant and len(weight.uses) == 1)):
        return None
    if (x.dims[:-1], x.dims[-1], dims[-1]) != (dims[:-1], flat.output.dims[-1], weight.dims[not is_transposed]):
        return None
    product = rw.op(
        "MatMul",
        x,
        rw.constant(lazy.transposed(weight.constant, (1, 0))) if is_transposed and weight.constant else weight,
    )
    product.writers[0].name = inner.name
    return rw.op("Add", product, bias) if bias else product
