import runpy
from pathlib import Path

import numpy as np
import pytest

import progopt
from progopt.exporter.formats.paddle.schema import ProgramDesc
from progopt.optimizers.ir import ArrayTensor
from tests.paddle.support import (
    FIXTURES,
    assert_close,
    assert_settled,
    contents,
    copy_of,
    edited,
    export,
    first,
    notes,
    samples,
    types,
)

SAMPLES = Path(__file__).parents[2] / "samples"
SHIM = "save_infer_model/scale_0.tmp_0"


def output_names(program):
    return [name for name, _ in program.dialect.outputs(program)]


@pytest.mark.parametrize("case", ["pd26_empty", "pir33_empty"])
def test_an_empty_program_is_refused(case, tmp_path):
    with pytest.raises(progopt.ModelError, match="must not be empty"):
        progopt.export(FIXTURES / case, f"{tmp_path}/")
    assert contents(tmp_path) == {}


@pytest.mark.parametrize(
    ("case", "scales_left"),
    [
        ("pd26_mlp_jit", 0),
        ("pd26_resaved", 0),
        ("pd26_passthrough", 0),
        ("pd26_real_scale", 2),
        ("pd26_bias_on_input", 1),
        ("pd26_inplace_copy", 1),
        ("pd18_while_inplace", 2),
        ("pir30b2_mlp_jit", 0),
        ("pir30b2_real_scale", 2),
        ("pir30b2_scale_tensor", 2),
        ("pir33_inplace_copy", 1),
    ],
)
def test_shims_go_and_real_scales_stay(case, scales_left, tmp_path):
    program, _ = export(FIXTURES / case, tmp_path, normalize_only=True)
    assert sum(op_type.endswith("scale") for op_type in types(program)) == scales_left


def test_a_pir_shim_takes_its_full_along_and_renames_nothing(tmp_path):
    program, _ = export(FIXTURES / "pir30b2_mlp_jit", tmp_path, normalize_only=True, keep_output_names=True)
    assert "1.full" not in types(program)
    assert (output_names(program), notes(program, "renamed-output")) == (["fetch_name_0"], [])


def test_a_pir_input_that_is_returned_under_another_name_still_runs(paddle, tmp_path):
    source = copy_of("pir30b2_passthrough", tmp_path)
    program = progopt.load(source)
    first(program, "1.fetch").attrs["name"] = "result"
    first(program, "1.fetch").set_input(0, first(program, "1.scale").output)
    progopt.save(program, f"{source}/")
    export(source, tmp_path / "out")
    feeds, expected = samples("pir30b2_passthrough")
    for folder in (source, tmp_path / "out"):
        for loader in ("predictor", "plain predictor"):
            assert_close(paddle.run(folder, feeds, loader), expected)


def test_a_renamed_output_is_reported_once_for_a_chain(tmp_path):
    program, _ = export(FIXTURES / "pd26_resaved", tmp_path)
    renames = [(note.before, note.after) for note in notes(program, "renamed-output")]
    assert renames == [("save_infer_model/scale_0.tmp_1", "softmax_0.tmp_0")]


@pytest.mark.parametrize("case", ["pd26_resaved", "pd18_loaded_var_bug", "pd26_real_scale", "pd26_twin_outputs"])
@pytest.mark.parametrize("options", [{"keep_output_names": True}, {"skip": ["drop-fetch-shims"]}], ids=str)
def test_output_names_can_be_kept(case, options, paddle, tmp_path):
    program, _ = export(FIXTURES / case, tmp_path / "out", **options)
    assert output_names(program) == output_names(progopt.load(FIXTURES / case))
    assert_settled(tmp_path / "out", **options)
    feeds, expected = samples(case)
    assert_close(paddle.run(tmp_path / "out", feeds, "jit"), expected)


def test_keeping_names_keeps_only_the_last_shim_of_a_chain(tmp_path):
    program, _ = export(FIXTURES / "pd26_resaved", tmp_path, keep_output_names=True, normalize_only=True)
    assert types(program).count("scale") == 1


def test_configs_go_along_unchanged_and_a_stale_one_is_named(tmp_path):
    source = copy_of("pd26_mlp_jit", tmp_path)
    configs = {"inference.yml": f"outputs: [{SHIM}]\r\n".encode(), "infer_cfg.yaml": f"other: {SHIM}0".encode()}
    for name, text in (configs | {"notes.txt": b"private"}).items():
        (source / name).write_bytes(text)
    program, _ = export(source, tmp_path / "out")
    written = contents(tmp_path / "out")
    assert {name: text for name, text in written.items() if not name.startswith("model.")} == configs
    (warning,) = program.warnings
    assert warning.startswith(f"inference.yml names the output '{SHIM}', which is now 'softmax_0.tmp_0'")


@pytest.mark.parametrize("case", ["derived_load_var_empty", "derived_load_var_twice", "pd18_loaded_var_bug"])
def test_damaged_weights_are_repaired(case, tmp_path):
    program, _ = export(FIXTURES / case, tmp_path)
    assert {note.before for note in notes(program, "repaired-weight")} == {"bool[], not persistable"}
    weights = {note.subject: note.after for note in notes(program, "repaired-weight")}
    shapes = [(8,), (4, 8), (3,), (8, 3)]
    block = progopt.load(tmp_path).blocks[0]
    declared = [
        variable.name for variable in ProgramDesc.FromString(block.program.files[0].read_bytes()).blocks[0].vars
    ]
    for name, shape in zip(sorted(weights), shapes, strict=True):
        value = block.vars[name]
        assert (value.shape, value.dtype, value.persistable, declared.count(name)) == (shape, np.float32, True, 1)
        assert weights[name] == f"float32[{','.join(map(str, shape))}], persistable"


def rename_everywhere(proto, names):
    for variable in proto.blocks[0].vars:
        variable.name = names.get(variable.name, variable.name)
    for op in proto.blocks[0].ops:
        for slot in op.inputs:
            slot.variables[:] = [names.get(name, name) for name in slot.variables]


def test_a_damaged_weight_is_repaired_from_the_one_it_is_named_after(paddle, tmp_path):
    source = copy_of("pd26_mlp_jit", tmp_path)
    with edited(source) as proto:
        proto.blocks[0].vars.add(name="linear_0.w_0.load_0", type={"kind": 7})
        proto.blocks[0].ops[1].inputs[1].variables[:] = ["linear_0.w_0.load_0"]
    export(source, tmp_path / "out")
    feeds, expected = samples("pd26_mlp_jit")
    assert_close(paddle.run(tmp_path / "out", feeds, "jit"), expected)


@pytest.mark.parametrize(
    ("names", "keeps_info", "reason"),
    [
        ({"linear_0.w_0.load_0": "linear_2.w_0.load_0"}, True, "info does not list it"),
        ({"linear_0.w_0.load_0": "linear_2.w_0.load_0"}, False, "does not fit"),
        ({"linear_0.b_0.load_0": "a1@LOADED", "linear_0.w_0.load_0": "a10@LOADED"}, False, "their order differs"),
    ],
)
def test_a_doubtful_match_is_refused(names, keeps_info, reason, tmp_path):
    source = copy_of("derived_load_var_empty", tmp_path)
    with edited(source) as proto:
        rename_everywhere(proto, names)
    if not keeps_info:
        (source / "model.pdiparams.info").unlink()
    with pytest.raises(progopt.ModelError, match=f"(?s)beyond doubt.*{reason}"):
        export(source, tmp_path / "out")


def test_a_repair_needs_as_many_records_as_weights(tmp_path):
    params = copy_of("derived_load_var_empty", tmp_path) / "model.pdiparams"
    params.write_bytes(params.read_bytes() * 2)
    with pytest.raises(progopt.ModelError, match="holds 8 records, but the model has 0 sound and 4 damaged"):
        progopt.load(params.parent)


@pytest.mark.parametrize(("case", "count"), [("pd26_auc", 0), ("pd26_auc", 3), ("pir33_auc", 0), ("pir33_auc", 3)])
def test_auc_state_that_is_not_zero_gets_a_warning(case, count, tmp_path):
    program = progopt.load(FIXTURES / case)
    if case.startswith("pd"):
        first(program, "auc").slot("StatPos")[0].store(ArrayTensor(np.full((1, 32), count)))
    else:
        first(program, "1.auc").inputs[2].writers[0].attrs["value"] = float(count)
    progopt.save(program, f"{tmp_path}/in/")
    warnings = export(tmp_path / "in", tmp_path / "out")[0].warnings
    assert ["is not zero" in warning for warning in warnings] == [True] * bool(count)


def test_state_carries_over_between_runs_as_in_the_source(paddle, tmp_path):
    export(FIXTURES / "pd26_auc", tmp_path)
    (feed,) = samples("pd26_auc")[0]
    feeds = [feed, feed | {"x": feed["x"][::-1] * 3}]
    expected = paddle.run(FIXTURES / "pd26_auc", feeds)
    assert expected[3] != paddle.run(FIXTURES / "pd26_auc", feeds[1:])[1]
    assert_close(paddle.run(tmp_path, feeds), expected)


@pytest.mark.parametrize("keep", [False, True])
def test_traces_of_the_authors_machine(keep, tmp_path):
    program = progopt.load(FIXTURES / "pd26_mlp_jit")
    first(program, "relu").attrs["op_device"] = "gpu:3"
    progopt.save(program, f"{tmp_path}/in/")
    export(tmp_path / "in", tmp_path / "out", keep_stack_traces=keep)
    written = contents(tmp_path / "out")["model.pdmodel"]
    assert [text in written for text in (b"op_callstack", b"train.py", b"gpu:3")] == [keep] * 3


def test_the_sample_is_what_its_script_makes_and_runs_once_exported(paddle, tmp_path):
    script = runpy.run_path(str(SAMPLES / "make_paddle.py"))
    script["main"](tmp_path)
    assert contents(tmp_path / "paddle_damaged") == contents(SAMPLES / "paddle_damaged")
    export(SAMPLES / "paddle_damaged", tmp_path / "out")
    x = np.eye(4, dtype=np.float32)
    weight, bias = script["STORED"].values()
    powers = np.exp(x @ weight + bias)
    assert_close(paddle.run(tmp_path / "out", [{"x": x}], "predictor"), [powers / powers.sum(1, keepdims=True)])
