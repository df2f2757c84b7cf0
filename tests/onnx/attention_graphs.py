"""Attention as exporters spell it, and inputs that are hard on it."""

import numpy as np

from tests.onnx.harness import feeds

LOW = "#-3.4028234664e38"
QKV = "float[B,4,S,2] q, float[B,4,T,2] k, float[B,4,T,3] v"
GROUPED = "float[B,4,S,2] q, float[B,2,T,2] k0, float[B,2,T,3] v0"
BOOLS, FLOATS = f"{QKV}, bool[B,1,S,T] keep", f"{QKV}, float[B,1,S,T] m"
NAN_TO_ZERO = "r = Softmax(s) n = IsNaN(r) p = Where(n, #0.0, r)"
CAPPED = "d = Div(qk, #3.0) t = Tanh(d) s = Mul(t, #2.0)"
WEIGHTS = ", ".join(f"float[6,8] w{x} = {{...}}" for x in "qkv") + ", float[6] g = {...}"
TOKENS = "float[B,S,6] x, float[B,S,6] z, bool[B,1,1,S] keep"


def hard_feeds(model):
    """No empty inputs. Masks close whole rows in each way, and each float input in turn is not finite."""
    plain = [feed for feed in feeds(model) if all(array.size for array in feed.values())]
    yield from plain
    for name, array in plain[0].items():
        if name in ("m", "keep"):
            for fill in (0, np.finfo(array.dtype).min, -np.inf) if name == "m" else (0,):
                closed = array.copy()
                closed[0] = closed[..., 0] = fill
                yield plain[0] | {name: closed}
        for number in (np.nan, np.inf) if array.dtype.kind == "f" else ():
            spoiled = array.copy()
            spoiled.flat[0] = number
            yield plain[0] | {name: spoiled}


def attend(scores="s = Mul(qk, #0.5)", weights="p = Softmax(s)", keys="kt = Transpose<perm=[0,1,3,2]>(k)", q="q"):
    return f"{keys} qk = MatMul({q}, kt) {scores} {weights} y = MatMul(p, v)"


def repeated(axis=2, copies="1,1,2,1,1"):
    return " ".join(
        f"{x}1 = Unsqueeze({x}0, [{axis}]) {x}2 = Expand({x}1, [{copies}]) {x} = Reshape({x}2, [0,4,-1,{size}])"
        for x, size in (("k", 2), ("v", 3))
    )


def masked(fill, **options):
    return attend(f"m = Where(keep, #0.0, {fill}) s = Add(qk, m)", **options)


def projected(q="h", k="h", v="h", before=""):
    return f"h = RMSNormalization(x, g) {before} " + " ".join(
        f"{x}1 = MatMul({source}, w{x}) {x}2 = Reshape({x}1, [0,0,4,2]) {x} = Transpose<perm=[0,2,1,3]>({x}2)"
        for x, source in zip("qkv", (q, k, v), strict=True)
    )


ADDED = attend("s = Add(m, qk)")
