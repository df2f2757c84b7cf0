"""Applies one conversion to a model, and reads its declarations."""

import onnx

from progopt.optimizers.ir.declared import type_text
from progopt.optimizers.ir.order import broken_links
from progopt.optimizers.onnx.model.types import declared_type
from tests.onnx.harness import load, serialize


def convert(model, conversion, *arguments):
    """The result, and the program with its notes and warnings."""
    program = load(model)
    getattr(program.dialect, conversion)(program, *arguments)
    assert not broken_links(program)
    return onnx.ModelProto.FromString(serialize(program)), program


def declared(entries):
    return {entry.name: type_text(*declared_type(entry.type)) for entry in entries}
