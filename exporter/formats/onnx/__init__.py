"""ONNX files, with their weights inline or in external data."""

from pathlib import Path

from progopt.exporter.formats.base import Format, Layout, OutputFile
from progopt.exporter.formats.onnx.layout import plan_files
from progopt.exporter.formats.onnx.reader import read_model
from progopt.optimizers.ir import Program


class OnnxFormat(Format):
    def read(self, path: Path) -> Program:
        return read_model(path)

    def plan(self, program: Program, layout: Layout) -> list[OutputFile]:
        return plan_files(program, layout)


FORMAT = OnnxFormat()
