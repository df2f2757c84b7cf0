import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.helper import make_node

from progopt.exporter import formats
from progopt.exporter.formats.base import Layout
from progopt.exporter.formats.onnx.tensors import set_external_data
from progopt.optimizers.errors import WriteError
from progopt.optimizers.ir import ArrayTensor
from progopt.optimizers.ir.files import FileTensor
from progopt.optimizers.ir.order import broken_links
from tests.files.helpers import contents, copy, linear, model_of, names, put, seed_of, weight
from tests.formats.models import MODELS, PLACES, in_custom_op, in_float_data, in_function, in_subgraphs, of_every_type


def stored_tensors(program):
    weights = [value.data for block in program.blocks for value in block.vars.values() if value.data]
    return weights + [tensor for op in program.walk() for tensor in op.attrs.get("tables", ())]


def with_ranges(folder, *ranges):
    """A model whose float weights are these ranges of a data file of zeros, which takes no room on disk."""
    weights = [TensorProto(name=f"w{i}", data_type=1, dims=[length // 4]) for i, (_, length) in enumerate(ranges)]
    for tensor, (offset, length) in zip(weights, ranges, strict=True):
        set_external_data(tensor, "m.data", offset, length)
    with (folder / "m.data").open("wb") as file:
        file.truncate(max(map(sum, ranges)))
    return put(folder / "m.onnx", model_of([make_node("Sum", [tensor.name for tensor in weights], ["y"])], weights))


@pytest.mark.parametrize("make", MODELS)
def test_a_model_comes_back_byte_for_byte(tmp_path, make):
    source = put(tmp_path / "m.onnx", make())
    assert broken_links(formats.load(source)) == []
    assert [path.read_bytes() for path in copy(source, tmp_path / "out.onnx")] == [source.read_bytes()]


@pytest.mark.parametrize("make", PLACES)
def test_external_data_comes_back_byte_for_byte(tmp_path, make):
    copy(put(tmp_path / "src" / "m.onnx", make(), "m.onnx_data"), f"{tmp_path}/out/")
    assert contents(tmp_path / "out") == contents(tmp_path / "src")


@pytest.mark.parametrize(("make", "data"), [(in_float_data, None), *((m, d) for m in PLACES for d in (None, "w.bin"))])
def test_weights_stay_file_ranges(tmp_path, make, data):
    tensors = stored_tensors(formats.load(put(tmp_path / "m.onnx", make(), data)))
    assert {type(tensor) for tensor in tensors} == {FileTensor}


def test_every_type_reads_as_onnx_reads_it(tmp_path):
    model = of_every_type()
    variables = formats.load(put(tmp_path / "m.onnx", model)).main.vars
    readable = [proto for proto in model.graph.initializer if variables[proto.name].constant]
    assert len(readable) > 60
    for proto in readable:
        array, expected = variables[proto.name].constant.array(), numpy_helper.to_array(proto)
        if expected.dtype.hasobject:
            assert [text.decode() for text in array] == list(expected)
        else:
            assert (array.dtype, array.shape, array.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


@pytest.mark.parametrize("make", [make for make in PLACES if make is not in_custom_op])
def test_the_layout_can_change_and_change_back_in_place(tmp_path, make):
    path = put(tmp_path / "m.onnx", make())
    original = path.read_bytes()
    copy(path, path, external_data=True)
    assert names(tmp_path) == ["m.onnx", "m.onnx.data"]
    assert path.stat().st_size < 1024
    onnx.checker.check_model(path)
    copy(path, path, external_data=False)
    assert contents(tmp_path) == {"m.onnx": original}


def test_every_type_survives_external_data(tmp_path):
    model = of_every_type()
    written, _ = copy(put(tmp_path / "m.onnx", model), tmp_path / "out.onnx", external_data=True)
    assert sum(proto.data_location for proto in onnx.load(written, load_external_data=False).graph.initializer) > 20
    for before, after in zip(model.graph.initializer, onnx.load(written).graph.initializer, strict=True):
        assert numpy_helper.to_array(after).tolist() == numpy_helper.to_array(before).tolist()


@pytest.mark.parametrize(
    ("data", "expected"),
    [("m.data", "n.data"), ("m.onnx_data", "n.onnx_data"), ("m.onnx.data", "n.onnx.data"), ("w.bin", "n.onnx.data")],
)
def test_the_data_file_follows_a_new_name(tmp_path, data, expected):
    source = put(tmp_path / "m.onnx", data=data)
    model, sidecar = copy(source, tmp_path / "n.onnx")
    assert (sidecar.name, seed_of(model), seed_of(source)) == (expected, 0, 0)


def test_a_file_for_each_weight_becomes_one_file(tmp_path):
    weights = [weight(f"w{seed}", seed) for seed in range(200)]  # More than are kept open.
    path, model = tmp_path / "m.onnx", model_of([make_node("Sum", [w.name for w in weights], ["y"])], weights)
    onnx.save(model, path, save_as_external_data=True, all_tensors_to_one_file=False)
    copy(path, path)
    assert names(tmp_path) == ["m.onnx", "m.onnx.data"]
    assert [w.raw_data for w in onnx.load(path).graph.initializer] == [w.raw_data for w in weights]


def test_tied_weights_stay_tied(tmp_path):
    _, data = copy(with_ranges(tmp_path, (0, 4096), (0, 4096), (4096, 4096)), tmp_path / "n.onnx")
    assert data.stat().st_size == 8192


def test_a_weight_stored_twice_counts_once(tmp_path):
    model = linear(1)
    model.graph.initializer.insert(0, weight("w", 2))
    source = put(tmp_path / "m.onnx", model)
    assert "stored twice" in formats.load(source).warnings[0]
    assert seed_of(copy(source, source)[0]) == 1


@pytest.mark.parametrize("data", [None, "m.data"])
def test_a_new_weight_is_stored_as_the_source_stores_its_own(tmp_path, data):
    program = formats.load(put(tmp_path / "m.onnx", data=data))
    program.main.vars["w"].store(ArrayTensor(array := np.eye(32, dtype=np.float32)))
    files = formats.get("onnx").plan(program, Layout("n.onnx"))
    assert len(files) == (2 if data else 1)
    assert array.tobytes() in b"".join(files[-1].stream())


def test_past_2_gb_the_weights_move_out_or_the_export_is_refused(tmp_path):
    program, plan = formats.load(with_ranges(tmp_path, (0, 3 << 30))), formats.get("onnx").plan
    with pytest.raises(WriteError, match="at most 2 GB"):
        plan(program, Layout("n.onnx", external_data=False))
    program.main.vars["w0"].data.record, program.files = None, program.files[:1]  # As if an inline model had grown.
    assert plan(program, Layout("n.onnx"))[1].size == 3 << 30
    assert "exceeds 2 GB" in program.notes[0].message


def test_memory_does_not_follow_the_weights(tmp_path):
    source = with_ranges(tmp_path, (0, 32 << 20))
    tracemalloc.start()
    try:
        inline = copy(source, tmp_path / "inline.onnx", external_data=False)[0]
        copy(inline, inline)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 << 20 < inline.stat().st_size


@pytest.mark.parametrize("make", [linear, in_subgraphs, in_function])
def test_an_added_domain_is_imported_where_it_is_used(tmp_path, make):
    program = formats.load(put(tmp_path / "m.onnx", make()))
    program.dialect.opsets |= {"com.microsoft": 1, "unused": 1}
    next(op for op in program.walk() if op.type == "MatMul").type = "com.microsoft::FusedMatMul"
    [file] = formats.get("onnx").plan(program, Layout("n.onnx"))
    model = onnx.load_from_string(b"".join(map(bytes, file.stream())))
    onnx.checker.check_model(model)
    for part in (model, *model.functions):
        assert {entry.domain: entry.version for entry in part.opset_import if entry.domain not in ("", "local")} == {
            "com.microsoft": 1
        }
