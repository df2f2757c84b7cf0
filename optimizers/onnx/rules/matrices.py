"""MatMul and Gemm, whichever takes fewer ops."""

from __future__ import annotations

from typing import Any

from progopt.optimizers.ir import Op, Value, lazy
from progopt.optimizers.onnx.emit import build
from progopt.optimizers.onnx.facts.shapes.inference import broadcasts_into
from progopt.optimizers.onnx.match.no_ops import operand_orders
from progopt.optimizers.onnx.model.op_sets import VIEWS
from progopt.optimizers.onnx.model.operands import made_by, only_read_here, perm_of, rank
from progopt.optimizers.onnx.model.types import is_float
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter

family = Family("matrices", "onnx", Phase.FOLD)


def _is_matrix_product(op: Op) -> bool:
    """Whether Gemm can do it. onnxruntime has none for integers."""
    return is_float(op.output.dtype) and (op.kind == "Gemm" or rank(op.inputs[0]) == rank(op.inputs[1]) == 2)


def _in_place_of(product: Op, op_type: str, operands: list[Value], attrs: dict[str, Any], rw: Rewriter) -> Value:
    result = rw.op(op_type, *operands, **attrs)
    result.writers[0].name = product.name
    return result


@family.rule("Add", exact=False)
def fuse_gemm(op: Op, rw: Rewriter) -> Value | None:
    """a @ b + c -> Gemm(a, b, c), for matrices"""
    for product, addend in operand_orders(op):
        inner = only_read_here(product, "MatMul", "Gemm")
        if inner is None or inner.optional(2) or inner.block is not op.block or not _is_matrix_product(inner):
            continue
        if broadcasts_into(addend.dims, product.dims):
            attrs = {name: value for name, value in inner.attrs.items() if name != "beta"}
            return _in_place_of(inner, "Gemm", [*inner.inputs[:2], addend], attrs, rw)
    return None


@family.rule("BatchNormalization", exact=False)
def gemm_before_batch_norm(op: Op, rw: Rewriter) -> Value | None:
    """BatchNormalization(a @ W) -> BatchNormalization(Gemm(a, W)), which has a bias to fold into"""
    inner = only_read_here(op.inputs[0], "MatMul")
    if inner is None or not _is_matrix_product(inner) or not inner.inputs[1].constant or build.opset(rw) < 11:
        return None
    rw.set_input(op, 0, _in_place_of(inner, "Gemm", inner.inputs, {}, rw))
    return op.output


@family.rule("MatMul", "Gemm", exact=False)
def fold_transpose_into_gemm(op: Op, rw: Rewriter) -> Value | None:
    """a @ Transpose(b) -> Gemm(a, b, transB=1), and the same for a"""
    if not _is_matrix_product(op) or (op.kind == "MatMul" and build.opset(rw) < 11):  # Before, Gemm needs a bias.
        return None
    for index, flag in enumerate(("transA", "transB")):
        inner = made_by(op.inputs[index], "Transpose")
        if inner and perm_of(inner) == (1, 0) and not made_by(inner.inputs[0], "DequantizeLinear"):
            operands = [*op.inputs[:index], inner.inputs[0], *op.inputs[index + 1 :]]
            return _in_place_of(op, "Gemm", operands, op.attrs | {flag: int(not op.attrs.get(flag))}, rw)
    return None


@family.rule(*VIEWS, exact=False, phase=Phase.CLEAN)
def unflatten_gemm(op: Op, rw: Rewriter) -> Value | None:
    """Reshape(Gemm(Reshape(x, [-1, K]), W, b), [B, S, N]) -> x @ W + b"""
    inner = only_read_here(op.inputs[0], "Gemm", "MatMul")
    if inner is None or inner.block is not op.block or not _is_matrix_product(inner) or not _is_plain(inner):
        return None
    flat = only_read_here(inner.inputs[0], *VIEWS)
    if flat is None or not _only_regroups_rows(flat) or not _only_regroups_rows(op):
        return None
    x, weight, bias = flat.inputs[0], inner.inputs[1], inner.optional(2)
    if not x.dims or not op.output.dims or x.dims[:-1] != op.output.dims[:-1]:
        return None
    if inner.attrs.get("transB"):
        if weight.constant is None or len(weight.uses) > 1:
            return None
        weight = rw.constant(lazy.transposed(weight.constant, (1, 0)))
    product = _in_place_of(inner, "MatMul", [x, weight], {}, rw)
    return rw.op("Add", product, bias) if bias else product


def _is_plain(product: Op) -> bool:
    """Whether it is `a @ b` or `a @ Transpose(b)`, with at most one row added."""
    bias = product.optional(2)
    if product.attrs.get("transA") or rank(product.inputs[1]) != 2 or (bias and rank(bias) not in (0, 1)):
        return False
    return all(product.attrs.get(factor, 1) == 1 for factor in ("alpha", "beta"))


def _only_regroups_rows(view: Op) -> bool:
    before, after = view.inputs[0].dims, view.output.dims
    return bool(before and after and before[-1] == after[-1])
