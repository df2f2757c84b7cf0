"""A target as data: which ops and forms the place where a model runs takes, refuses or wants."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from progopt.optimizers.targets.forms import ON_REQUEST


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

    def allows(self, form: str) -> bool:
        if form in self.avoids or form in self.lacks:
            return False
        return form in self.wants or not (form in ON_REQUEST or "::" in form)

    def wanting(self, *forms: str) -> Target:
        return self._replace(wants=self.wants.union(forms))

    def allows_op(self, op_type: str, dtype: str | None, opset: int) -> bool:
        """Whether a rule may make this op on data of this type."""
        if not self.allows(op_type) or (self.only_ops is not None and op_type not in self.only_ops):
            return False
        kernel = self.kernels.get(op_type)
        return kernel is None or (opset in kernel.opsets and (not kernel.dtypes or dtype in kernel.dtypes))
