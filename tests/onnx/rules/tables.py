"""Tables of rule cases: {rule: {case: (op types left or KEEPS, inputs, constants, ops[, opset])}}."""

import re

import pytest

from tests.onnx.harness import check_rule

END = (1 << 63) - 1


def rows(table):
    return [
        pytest.param(rule, case, id=f"{rule}: {name}") for rule, cases in table.items() for name, case in cases.items()
    ]


def model_text(inputs, constants, ops):
    """`[1, 2]` as an operand is an int64 vector, and `#1` an int64 scalar. Each `y...` is a float output."""
    declared = [constants] if constants else []

    def name_literal(match):
        numbers = match[2] if match[2] is not None else match[3]
        shape = "" if match[2] is None else f"[{numbers.count(',') + 1}]"
        declared.append(f"int64{shape} k{len(declared)} = {{{numbers.replace('END', str(END))}}}")
        return f"{match[1]}k{len(declared) - 1}"

    ops = re.sub(r"(\(|, )(?:\[([-\dEND, ]+)\]|#(-?\d+))(?=[,)])", name_literal, ops)
    outputs = ", ".join(f"float[] {name}" for name in dict.fromkeys(re.findall(r"\b(y\d?)\b", ops)))
    return f"g ({inputs}) => ({outputs}) {'<' + ', '.join(declared) + '>' if declared else ''} {{ {ops} }}"


def check_row(rule, case):
    expected, inputs, constants, ops, *opset = case
    check_rule(rule, model_text(inputs, constants, ops), expected, opset=opset[0] if opset else 17)
