"""What ops do besides computing their results: which are pure, and which values they overwrite."""

from __future__ import annotations

from progopt.optimizers.ir import Op
from progopt.optimizers.paddle.signatures import SIGNATURES

# Ops that no rule looks into, but that only compute their results. Random ops are left out: each moves the generator.
_COMPUTING = frozenset(
    """
    acos all any arange arg_max arg_min argmax argmin argsort asin assign_value atan bilinear_interp bitwise_and
    bitwise_not bitwise_or bmm conv3d cosh cumsum dot einsum expand expand_as expand_as_v2 expand_v2 eye fill_any_like
    fill_constant_batch_size_like fill_zeros_like flatten2 flip full_like full_with_tensor gather gather_nd grid_sample
    grid_sampler hardtanh index_select isfinite isinf isnan linspace log10 log1p log2 logical_xor logsumexp lookup_table
    masked_select matmul mean meshgrid nearest_interp nonzero numel one_hot one_hot_v2 p_norm pad pad2d pad3d
    pixel_shuffle pool3d pow prod range reduce_all reduce_any reduce_prod roll sinh size split split_with_num
    strided_slice sum tan tile top_k top_k_v2 topk tril tril_triu triu unbind where where_index
    """.split()  # noqa: SIM905
)
_LIST_OPS = frozenset(["0.combine", "0.split", "0.slice"])
# Their results may share memory with an operand.
_VIEWS = frozenset(
    """
    assign cast dropout expand flatten reshape slice split split_with_num squeeze strided_slice transpose unbind
    unsqueeze unstack
    """.split()  # noqa: SIM905
)


def only_computes(op: Op) -> bool:
    """Whether the results follow from the operands alone, and nothing else happens."""
    if op.kind or op.type in _LIST_OPS:
        return True
    if signature := SIGNATURES.get(op.type):
        return signature.kind not in ("batch_norm", "dropout", "rnn") and not op.blocks
    return op.type.removeprefix("1.") in _COMPUTING and not op.blocks


def may_alias(op: Op) -> bool:
    return not only_computes(op) or op.type in _LIST_OPS or op.type.removeprefix("1.") in _VIEWS


def overwrites_operands(op: Op) -> bool:
    """In ProgramDesc an op lists what it overwrites among its results; in PIR it does not."""
    if op.type in ("share_data", "share_buffer"):  # A later write to the result also changes the operand.
        return True
    return "." in op.type and not op.kind and (op.type.endswith("_") or op.type == "1.auc")
