"""ProgramDesc: `.pdmodel` files, and the `__model__` of a 1.x folder."""

from pathlib import Path

from progopt.exporter.formats.base import Format, Layout, OutputFile
from progopt.exporter.formats.paddle.desc_reader import read_program
from progopt.exporter.formats.paddle.desc_writer import encode
from progopt.exporter.formats.paddle.storage import Storage
from progopt.exporter.formats.paddle.weights import has_record, load_weights
from progopt.optimizers.ir import Program


class ProgramDescFormat(Format):
    def read(self, path: Path) -> Program:
        program, dialect = read_program(path)
        storage = program.record = Storage(path)
        load_weights(program, storage)
        program.files = storage.files
        dialect.has_parameters = len(program.files) > 1
        dialect.names_are_files = bool(storage.separate)
        dialect.survey(program)
        return program

    def plan(self, program: Program, layout: Layout) -> list[OutputFile]:
        storage: Storage = program.record
        variables = (value for block in reversed(program.blocks) for value in block.vars.values())
        stored = {value.name: value for value in variables if has_record(value)}
        return storage.plan(program, layout, encode(program), stored)


FORMAT = ProgramDescFormat()
