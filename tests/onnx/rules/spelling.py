"""Short spellings for the tables of the rules that fuse."""

import re

import pytest


def graph(inputs, body, constants="", dtype="float"):
    """A graph with the output `y`. In its body, `#3` is a float constant and `@[0,-1]` a vector of integers."""
    declared = [constants] if constants else []

    def declare(match):
        name = f"c{len(declared)}"
        kind = dtype if match[1] else f"int64[{match[2].count(',') + 1}]"
        declared.append(f"{kind} {name} = {{{match[1] or match[2]}}}")
        return name

    body = re.sub(r"#([-\w.]+)|@\[(.*?)\]", declare, body)
    return f"g ({inputs}) => ({dtype}[] y) {'<' + ', '.join(declared) + '>' if declared else ''} {{ {body} }}"


def table(cases, columns=("expected", "opset", "body")):
    return pytest.mark.parametrize(columns, cases.values(), ids=list(cases))
