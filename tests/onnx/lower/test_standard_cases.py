"""ONNX's own node tests, for a device that lacks their op. A sample runs, or all with PROGOPT_ALL_OPERATOR_CASES=1."""

import os
import random

from progopt.optimizers import registry, targets
from tests.onnx.harness import op_types
from tests.onnx.lower.support import lowered
from tests.onnx.operator_cases import definitions, runnable
from tests.onnx.test_operator_cases import assert_computes, for_each

SAMPLE_SIZE = 80


def check_lowered(case):
    """Whether the op is gone."""
    [op_type] = op_types(case.model)
    device = targets.FEWEST_OPS._replace(table="device.toml", lacks=frozenset([op_type]))
    result = lowered(case.model, device)[0]
    assert_computes(result, case.feed, case.expected)
    return op_type not in op_types(result)


def test_lowered_ops_compute_what_their_kernels_do():
    roots = {root for step in registry.find("onnx", "lower") for root in step.roots}
    models = {name: case.model for name, case in sorted(definitions().items())}
    names = [name for name, model in models.items() if len(types := op_types(model)) == 1 and types[0] in roots]
    if not os.environ.get("PROGOPT_ALL_OPERATOR_CASES"):
        names = random.Random(0).sample(names, SAMPLE_SIZE)
    are_gone = for_each([case for name in names if (case := runnable(name))], check_lowered)
    assert sum(are_gone) > len(are_gone) / 3
