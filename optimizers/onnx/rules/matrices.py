"""MatMul and Gemm, whichever takes fewer ops."""

from __future__ import annotations

from typing import Any

from progopt.optimizers.ir import Op, Value, lazy
from progopt.optimizers.onnx.facts.shapes.inference import broadcasts_into
from progopt.optimizers.onnx.match.ops import (
    MatMul,
    View,
    X,
    Y,
)
from progopt.optimizers.onnx.model.op_sets import VIEWS
from progopt.optimizers.onnx.model.operands import known_dims, made_by, only_read_here, perm_of, rank
from progopt.optimizers.pattern import Constant, Ops
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Declined, Rewriter
from progopt.optimizers.targets import Form

family = Family("matrices", "onnx", Phase.FOLD)


def _is_matrix_product(op: Op) -> bool:
    return op.kind == "Gemm" or rank(op.inputs[0]) == rank(op.inputs[1]) == 2


def _in_place_of(product: Op, op_type: str, operands: list[Value], attrs: dict[str, Any], rw: Rewriter) -> Value:
    if (product.kind, op_type) == ("MatMul", "Gemm") and not rw.target.allows(Form.GEMM_FOR_MATMUL):
        raise Declined(Form.GEMM_FOR_MATMUL)
    result = rw.op(op_type, *operands, **attrs)
    result.writers[0].name = product.name
    return result


PRODUCT = Ops("MatMul", "Gemm")(...).where(lambda value: _is_matrix_product(value.writers[0])).named("product")


@family.rewrite(PRODUCT + Y, makes="Gemm", exact=False)
def fuse_gemm(rw: Rewriter, op: Op, product: Op, y: Value) -> Value | None:
    """a @ b + c -> Gemm(a, b, c), for matrices"""
    if product.optional(2) or product.block is not op.block or not broadcasts_into(y.dims, product.output.dims):
        return None
    attrs = {name: value for name, value in product.attrs.items() if name != "beta"}
    return _in_place_of(product, "Gemm", [*product.inputs[:2], y], attrs, rw)


@family.rewrite(Ops("BatchNormalization")(MatMul(X, Constant("w")).named("product"), ...), makes="Gemm", exact=False)
def gemm_before_batch_norm(rw: Rewriter, op: Op, product: Op) -> None:
    """BatchNormalization(a @ W) -> BatchNormalization(Gemm(a, W)), which has a bias to fold into"""
    if _is_matrix_product(product):
        rw.set_input(op, 0, _in_place_of(product, "Gemm", product.inputs, {}, rw))


@family.rule("MatMul", "Gemm", reading=["Transpose"], makes="Gemm", exact=False)
def fold_transpose_into_gemm(op: Op, rw: Rewriter) -> Value | None:
    """a @ Transpose(b) -> Gemm(a, b, transB=1), and the same for a"""
    if not _is_matrix_product(op):
        return None
    for index, flag in enumerate(("transA", "transB")):
        inner = made_by(op.inputs[index], "Transpose")
        if inner and perm_of(inner) == (1, 0) and not made_by(inner.inputs[0], "DequantizeLinear"):
            operands = [*op.inputs[:index], inner.inputs[0], *op.inputs[index + 1 :]]
            return _in_place_of(op, "Gemm", operands, op.attrs | {flag: int(not op.attrs.get(flag))}, rw)
    return None


@family.rewrite(View(PRODUCT, ...), exact=False, phase=Phase.CLEAN)
def unflatten_gemm(rw: Rewriter, op: Op, product: Op) -> Value | None:
    """Reshape(Gemm(Reshape(x, [-1, K]), W, b), [B, S, N]) -> x @ W + b"""
    if product.block is not op.block or not _is_plain(product):
        return None
    flat = only_read_here(product.inputs[0], *VIEWS)
    if flat is None or not all(map(_only_regroups_rows, (flat, op))):
        return None
    x, weight, bias = flat.inputs[0], product.inputs[1], product.optional(2)
    if known_dims(x)[:-1] != known_dims(op.output)[:-1]:
        return None
    if product.attrs.get("transB"):
        if weight.constant is None or len(weight.uses) > 1:
            return None
        weight = rw.constant(lazy.transposed(weight.constant, (1, 0)))
    result = _in_place_of(product, "MatMul", [x, weight], {}, rw)
    return rw.op("Add", result, bias) if bias else result


def _is_plain(product: Op) -> bool:
    """Whether it is `a @ b` or `a @ Transpose(b)`, with at most one row added."""
    bias = product.optional(2)
    if product.attrs.get("transA") or (bias and rank(bias) not in (0, 1)):
        return False
    return all(product.attrs.get(factor, 1) == 1 for factor in ("alpha", "beta"))


def _only_regroups_rows(view: Op) -> bool:
    before, after = view.inputs[0].dims, view.output.dims
    return bool(before and after and before[-1] == after[-1])
