"""A target as data: which ops and forms the place where a model runs takes, refuses or wants."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from progopt.optimizers.targets.forms import ON_REQUEST
from progopt.optimizers.targets.quantized import Reads


class Kernel(NamedTuple):
    """How far an op is implemented. What is left out has no limit."""

    dtypes: tuple[str, ...] = ()  # Of its data, as numpy names them.
    opsets: range = range(1 << 31)


class Target(NamedTuple):
    """Its sets hold op types, such as "Gelu" or "com.microsoft::FastGelu", and members of `Form`."""

    name: str
    summary: str
    runtime: str = ""  # The one that checks a result, besides onnxruntime.
    kernels: Mapping[str, Kernel] = {}  # No rule makes an op beyond these.
    avoids: frozenset[str] = frozenset()  # No rule makes these, but those that a model has stay.
    lacks: frozenset[str] = frozenset()  # No rule makes these, and those that a model has are lowered.
    wants: frozenset[str] = frozenset()  # Of what rules make only on request.
    only_ops: frozenset[str] | None = None  # If given, no rule makes another op type.
    ops: frozenset[str] | None = None  # If given, it lacks every other op type.
    dtypes: frozenset[str] | None = None  # If given, it lacks every other type of tensor.
    opsets: range = range(1 << 31)  # A model outside of these is converted to the nearest.
    falls_back: bool = False  # What it lacks runs elsewhere, so that is a warning and no error.
    needs_fixed_sizes: bool = False
    reads_external_data: bool = True
    quantized: Reads = Reads.STANDARD  # The forms that --quantize may write.
    table: str = ""  # The source and version of `ops`.
    device: str = ""  # What the target stands for, if progopt cannot run that.

    def allows(self, form: str) -> bool:
        if form in self.avoids or form in self.lacks:
            return False
        return form in self.wants or not (form in ON_REQUEST or "::" in form)

    def wanting(self, *forms: str) -> Target:
        return self._replace(wants=self.wants.union(forms))

    def allows_op(self, op_type: str, dtype: str | None, opset: int) -> bool:
        """Whether a rule may make this op on data of this type."""
        if not self.allows(op_type) or any(op_type not in ops for ops in (self.only_ops, self.ops) if ops is not None):
            return False
        kernel = self.kernels.get(op_type)
        return kernel is None or (opset in kernel.opsets and (not kernel.dtypes or dtype in kernel.dtypes))
