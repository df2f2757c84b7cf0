"""PIR, the JSON format of Paddle 3."""

from pathlib import Path

from progopt.exporter.formats.base import Format, Layout, OutputFile
from progopt.exporter.formats.paddle import records
from progopt.exporter.formats.paddle.pir_reader import read_program
from progopt.exporter.formats.paddle.pir_writer import encode
from progopt.exporter.formats.paddle.storage import Storage
from progopt.optimizers.ir import Program, Value
from progopt.optimizers.paddle.pir import SOURCES, external_name


class PirFormat(Format):
    def read(self, path: Path) -> Program:
        program, dialect = read_program(path)
        storage = program.record = Storage(path)
        if stored := _stored(program):
            records.attach(*storage.open_combined(), [stored[name] for name in sorted(stored)], path.name)
            storage.read_names = {value: name for name, value in stored.items()}
        program.files = storage.files
        dialect.has_parameters = bool(stored)
        dialect.survey(program)
        return program

    def plan(self, program: Program, layout: Layout) -> list[OutputFile]:
        storage: Storage = program.record
        return storage.plan(program, layout, encode(program), _stored(program))


def _stored(program: Program) -> dict[str, Value]:
    """Of several ops that load one parameter, the first holds the data."""
    sources = [op for op in program.walk() if op.type in SOURCES and op.output.persistable]
    return {external_name(op): op.output for op in reversed(sources)}


FORMAT = PirFormat()
