"""A bad file gets one clear error."""

import pickle
import random
import shutil
import tracemalloc

import numpy as np
import pytest

import progopt
from progopt.optimizers import limits
from progopt.optimizers.ir import ArrayTensor
from tests.paddle.support import FIXTURES, contents, copy_of, edited, export, first, pir_ops

COMBINED = {"pd26_mlp_jit": "model.pdiparams", "pir33_mlp_jit": "model.pdiparams", "pd18_mlp_combined": "__params__"}
FOREIGN = (FIXTURES / "pd26_transformer" / "model.pdiparams").read_bytes()
DAMAGE = {
    "short": (lambda data: data[:-10], r"weight '\w+_1.w_0' \(float32\[8,3\]\).*needs 96 bytes.*ends after 86"),
    "ends in a header": (lambda data: data[:60], "too short: it ends after 1 of 4 weights"),
    "empty": (lambda data: b"", "is empty"),
    "foreign": (lambda data: FOREIGN, r"another export.*declared as float32\[8\].*holds float32\[16\]"),
    "surplus": (lambda data: data * 2, "goes on after the 4 weights"),
    "a few bytes more": (lambda data: data + b"\0", "goes on after the 4 weights"),
    "lfs": (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer.*git lfs pull"),
    "html": (lambda data: b"<!DOCTYPE html><html></html>", "not a Paddle parameter file"),
}


def assert_refused(source, message):
    with pytest.raises(progopt.ModelError, match=f"(?s){message}"):
        export(source, source.parent / "out")


@pytest.mark.parametrize(("change", "message"), DAMAGE.values(), ids=list(DAMAGE))
@pytest.mark.parametrize("case", COMBINED)
def test_a_wrong_parameter_file(case, change, message, tmp_path):
    params = copy_of(case, tmp_path) / COMBINED[case]
    params.write_bytes(change(params.read_bytes()))
    assert_refused(params.parent, message)


@pytest.mark.parametrize(
    ("case", "name"),
    [*COMBINED.items(), ("pd18_mlp_separate", "fc_1.b_0"), ("derived_load_var_empty", "model.pdiparams")],
)
def test_a_missing_parameter_file(case, name, tmp_path):
    (copy_of(case, tmp_path) / name).unlink()
    assert_refused(tmp_path / case, f"parameter file.*{name}.*is missing|is missing.*{name}")


def test_a_combined_file_may_have_any_name_unless_two_could_be_it(tmp_path):
    source = copy_of("pd18_mlp_combined", tmp_path)
    (source / "__params__").rename(source / "weights")
    export(source, tmp_path / "out")
    assert set(contents(tmp_path / "out")) == {"__model__", "weights"}
    shutil.copy(source / "weights", source / "older")
    assert_refused(source, "cannot tell which file.*older, weights")


@pytest.mark.parametrize("name", ["../secret", "{tmp}/secret", "sub/../../secret"])
def test_a_weights_name_cannot_lead_out_of_the_folder(name, tmp_path):
    source = copy_of("pd18_mlp_separate", tmp_path)
    shutil.copy(source / "fc_0.b_0", tmp_path / "secret")
    with edited(source) as proto:
        next(variable for variable in proto.blocks[0].vars if variable.name == "fc_0.b_0").name = name.format(
            tmp=tmp_path
        )
    assert_refused(source, "leads out of its folder")


def test_a_link_may_lead_only_to_where_the_model_is(tmp_path):
    blobs, snapshot = copy_of("pd26_mlp_jit", tmp_path), tmp_path / "mod\u00e8le 1"
    snapshot.mkdir()
    for number, path in enumerate(sorted(blobs.iterdir())):
        (snapshot / path.name).symlink_to(path.rename(blobs / f"blob{number}"))
    export(snapshot, tmp_path / "linked")
    export(FIXTURES / "pd26_mlp_jit", tmp_path / "plain")
    assert contents(tmp_path / "linked") == contents(tmp_path / "plain")
    (snapshot / "model.pdiparams").unlink()
    (snapshot / "model.pdiparams").symlink_to(tmp_path / "plain" / "model.pdiparams")
    assert_refused(snapshot, "a link that leads out of its folder")


def test_info_is_never_unpickled(tmp_path):
    class Planted:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    source = copy_of("pd26_mlp_jit", tmp_path)
    (source / "model.pdiparams.info").write_bytes(pickle.dumps({"w": Planted()}, 2))
    assert_refused(source, "not a pickle of plain data.*GLOBAL")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("name", "message"), [("ghost", "nothing produces"), ("softmax_0.tmp_0", "cycle")])
def test_a_programdesc_value_must_be_produced_first(name, message, tmp_path):
    source = copy_of("pd26_mlp_jit", tmp_path)
    with edited(source) as proto:
        proto.blocks[0].ops[1].inputs[0].variables[:] = [name]
    assert_refused(source, f"matmul_v2 .* reads '{name}'.*{message}")


def test_a_pir_value_must_be_produced_first(tmp_path):
    source = copy_of("pir33_mlp_jit", tmp_path)
    with edited(source) as document:
        pir_ops(document)[5]["I"][0]["%"] = 9
    assert_refused(source, "1.matmul reads %9, which nothing before it produces")


def test_limits_of_programdesc(tmp_path):
    deep, large = (copy_of("pd26_mlp_jit", tmp_path / name) for name in ("deep", "large"))
    with edited(deep) as proto:
        for index in range(limits.NESTING_DEPTH + 1):
            proto.blocks[index].ops.add(type="while").attrs.add(name="sub_block", type=8, block=index + 1)
            proto.blocks.add(idx=index + 1, parent_idx=0)
    assert_refused(deep, "deeper than the limit")
    with edited(large) as proto:
        proto.blocks[0].vars[0].type.dense.tensor.dims[:] = [1 << 30] * 2
    assert_refused(large, "larger than the limit")


def test_limits_of_pir(tmp_path, monkeypatch):
    source = copy_of("pir33_mlp_jit", tmp_path)
    with edited(source) as document:
        ops = pir_ops(document)
        for _ in range(limits.NESTING_DEPTH + 1):
            ops.append(
                {"#": "1.if", "A": [], "I": [], "O": [], "regions": [{"blocks": [{"args": [], "ops": (ops := [])}]}]}
            )
    assert_refused(source, "deeper than the limit")
    monkeypatch.setattr(limits, "OPS", 5)
    assert_refused(source, "more ops than the limit")


def test_sizes_that_square_themselves_stay_bounded(tmp_path):
    source = copy_of("pd26_no_params", tmp_path)
    with edited(source) as proto:
        ops = proto.blocks[0].ops
        name = ops[0].outputs[0].variables[0]
        next(variable for variable in proto.blocks[0].vars if variable.name == name).type.dense.tensor.dims[:] = [9]
        for step in range(60):
            for op_type, operands, result, axes in [
                ("unsqueeze2", [name], f"column{step}", {"name": "axes", "type": 3, "ints": [1]}),
                ("elementwise_add", [f"column{step}", name], f"table{step}", {"name": "axis", "type": 0, "i": -1}),
                (
                    "flatten_contiguous_range",
                    [f"table{step}"],
                    f"flat{step}",
                    {"name": "start_axis", "type": 0, "i": 0},
                ),
            ]:
                inputs = [{"name": slot, "variables": [each]} for slot, each in zip("XY", operands, strict=False)]
                ops.add(type=op_type, inputs=inputs, outputs=[{"name": "Out", "variables": [result]}], attrs=[axes])
            name = result
    program = progopt.load(source)
    program.dialect.analyze(program)
    assert [program.main.vars[f"flat{step}"].dims for step in (1, 59)] == [(9**4,), None]


def test_weights_stream_even_when_they_change(tmp_path):
    program = progopt.load(FIXTURES / "pd26_conv_bn_dropout")
    program.blocks[0].vars["conv2d_0.w_0"].store(ArrayTensor(np.ones((4, 3, 1001, 1001), np.float32)))
    first(program, "conv2d").attrs["paddings"] = (500, 500)
    progopt.save(program, f"{tmp_path}/in/")
    tracemalloc.start()
    _, fired = export(tmp_path / "in", tmp_path / "out")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fired["fold-affine-into-producer"] == 2
    assert peak < (tmp_path / "out" / "model.pdiparams").stat().st_size / 4


def mutate(data, rng):
    data = bytearray(data)
    at = rng.randrange(len(data))
    digits = [index for index, byte in enumerate(data) if byte in b"0123456789"]
    match rng.randrange(5):
        case 0:
            data[at] = rng.randrange(256)
        case 1:
            data[at] = rng.randrange(24)
        case 2:
            del data[at : at + rng.choice([1, 8, len(data)])]
        case _:
            for index in rng.sample(digits, min(len(digits), 3)):
                data[index] = rng.choice(b"0123456789")
    return bytes(data)


ROUNDS = 40
MUTATED = [
    *("pd26_conv_bn_dropout", "pd26_while_nested", "pd26_cumsum", "pd18_slash_names", "derived_load_var_twice"),
    *("pir33_conv_bn_dropout", "pir33_while_nested", "pir33_lists_nonfinite", "pir33_transformer"),
]


@pytest.mark.parametrize("case", MUTATED)
def test_a_mutated_file_is_exported_or_refused(case, tmp_path):
    source, rng = copy_of(case, tmp_path), random.Random(case)
    originals, model = contents(source), progopt.load(source).files[0]
    refused = 0
    for number in range(ROUNDS):
        name = rng.choice([*sorted(originals), model.name, model.name])
        (source / name).write_bytes(mutate(originals[name], rng))
        try:
            export(model, tmp_path / f"out{number}")
        except progopt.ProgoptError:
            refused += 1
        (source / name).write_bytes(originals[name])
    assert 0 < refused < ROUNDS
