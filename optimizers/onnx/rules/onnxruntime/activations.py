"""GELU and its kin, with the bias before them. These rules run last, so that the others see standard ops."""

from __future__ import annotations

from progopt.optimizers.ir import Op, Value
from progopt.optimizers.onnx.match import formulas
from progopt.optimizers.onnx.match.ops import Sigmoid, X, Y
from progopt.optimizers.onnx.model.operands import only_read_here
from progopt.optimizers.onnx.rules.activations import spelled_gelu
from progopt.optimizers.onnx.rules.onnxruntime.vectors import as_vector, with_row
from progopt.optimizers.registry import Family, Phase
from progopt.optimizers.rewriter import Rewriter

family = Family("activations", "onnx", Phase.FLATTEN)

EXACT, FAST, BIASED, QUICK = (f"com.microsoft::{kind}Gelu" for kind in ("", "Fast", "Bias", "Quick"))


@family.rule("Mul", "Div", "Gelu", makes=(EXACT, FAST), exact=False)
def fuse_vendor_gelu(op: Op, rw: Rewriter) -> Value | None:
    """A GELU, spelled out or not -> com.microsoft's Gelu or, for the approximation with Tanh, FastGelu"""
    if op.kind == "Gelu":
        return rw.op(FAST if op.attrs.get("approximate") == "tanh" else EXACT, op.inputs[0])
    found = spelled_gelu(op)
    return found and rw.op(FAST if found[1] == "Tanh" else EXACT, found[0])


@family.rule(EXACT, FAST, reading=["Add"], makes=(BIASED, FAST), exact=False)
def absorb_gelu_bias(op: Op, rw: Rewriter) -> Value | None:
    """Gelu(x + b) -> BiasGelu(x, b), and FastGelu(x + b) -> FastGelu(x, b)"""
    found = with_row(only_read_here(op.inputs[0], "Add")) if len(op.inputs) == 1 else None
    return found and rw.op(FAST if op.kind == FAST else BIASED, found[0], as_vector(rw, found[1]))


@family.rewrite(X * Sigmoid(Y), makes=QUICK, exact=False)
def fuse_quick_gelu(rw: Rewriter, x: Value, y: Value) -> Value | None:
    """x * Sigmoid(a * x) -> QuickGelu(x, a), which for a = 1 is SiLU"""
    base, alpha = formulas.unscaled(y)
    return rw.op(QUICK, x, alpha=alpha) if base is x and formulas.fits_attribute(alpha) else None
