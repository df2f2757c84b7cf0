"""Edits through the Python API."""

import numpy as np
import pytest

import progopt
from progopt.exporter.formats.paddle.info import Info
from tests.paddle.support import (
    FIXTURES,
    assert_close,
    contents,
    copy_of,
    edited,
    export,
    first,
    pir_ops,
    samples,
    types,
)


def stored(program):
    return {name: value.data.array().tolist() for name, value in program.blocks[0].vars.items() if value.data}


def test_the_documented_example(tmp_path):
    program = progopt.load(FIXTURES / "pd26_train_adam" / "model.pdmodel")
    before = stored(program)
    block = program.blocks[0]
    declared = set(block.vars)
    for op in [op for op in block.ops if op.type == "adam"]:
        block.remove_op(op)
    assert set(block.vars) == declared
    with pytest.raises(progopt.ProgoptError, match=r"still used by scale that writes 'lr_percent\.tmp_0'"):
        block.remove_var("global_lr")
    block.rename_var("linear_0.w_0", "fc.w")
    progopt.apply_pass(program, "remove-unused-vars", keep=["unused_global"])
    weight = block.vars["fc.w"]
    assert (weight.shape, weight.dtype, weight.persistable) == ((8, 1), np.float32, True)
    progopt.save(program, f"{tmp_path}/out/")

    kept = ["global_lr", "unused_global", "linear_0.b_0", "linear_1.b_0", "linear_1.w_0"]
    assert stored(progopt.load(tmp_path / "out")) == {name: before[name] for name in kept} | {
        "fc.w": before["linear_0.w_0"]
    }
    assert b"\x0clinear_0.w_0" not in contents(tmp_path / "out")["model.pdmodel"]  # Not even in op_role_var.


def test_unused_pir_weights_go_with_their_ops(tmp_path):
    program = progopt.load(FIXTURES / "pir33_train_adam")
    block = program.blocks[0]
    for op in [op for op in block.ops if op.type == "1.adam_"]:
        block.remove_op(op)
    progopt.apply_pass(program, "remove-unused-vars", keep=["unused_global"])
    progopt.save(program, f"{tmp_path}/")
    weights = {f"linear_{layer}.{part}_0" for layer in "01" for part in "wb"}
    assert set(stored(progopt.load(tmp_path))) == weights | {"global_lr", "unused_global"}


@pytest.mark.parametrize(
    ("case", "old", "new"),
    [
        ("pd26_mlp_jit", "linear_0.w_0", "zz"),
        ("pd26_while_jit", "linear_0.w_0", "A"),
        ("pd26_conv_bn_dropout", "batch_norm2d_0.w_1", "mean"),
        ("pd26_cumsum", "fill_constant_1.tmp_0", "axis"),
        ("pd18_mlp_separate", "fc_0.w_0", "layers/first"),
        ("pir33_mlp_jit", "linear_0.w_0", "zz"),
        ("pir33_while_jit", "linear_0.w_0", "A"),
    ],
)
def test_a_rename_carries_every_use_and_the_data(case, old, new, paddle, tmp_path):
    program = progopt.load(FIXTURES / case)
    program.blocks[0].rename_var(old, new)
    progopt.save(program, f"{tmp_path}/")
    assert not any(old.encode() in data for data in contents(tmp_path).values())
    feeds, expected = samples(case)
    assert_close(paddle.run(tmp_path, feeds, "jit"), expected)


def test_info_follows_a_rename(tmp_path):
    def entries(folder):
        return Info(folder, (folder / "model.pdiparams.info").read_bytes()).entries

    program = progopt.load(FIXTURES / "pd26_mlp_jit")
    program.blocks[0].rename_var("linear_0.w_0", "zz")
    progopt.save(program, f"{tmp_path}/")
    expected = entries(FIXTURES / "pd26_mlp_jit")
    expected["zz"] = expected.pop("linear_0.w_0")
    assert entries(tmp_path) == expected


@pytest.mark.parametrize(
    ("case", "old", "new", "reason"),
    [
        ("pd18_mlp_separate", "fc_0.w_0", "../w", "leads out of the folder"),
        ("pd18_mlp_separate", "fc_0.w_0", "__model__", "model file"),
        ("pd26_mlp_jit", "fetch", "results", "loaders expect"),
        ("pd26_mlp_jit", "relu_0.tmp_0", "save_infer_model/scale_9", "jit.load"),
        ("pir33_mlp_jit", "%7", "hidden", "only inputs and weights"),
    ],
)
def test_a_name_that_would_break_the_model_is_refused(case, old, new, reason):
    with pytest.raises(progopt.UsageError, match=reason):
        progopt.load(FIXTURES / case).blocks[0].rename_var(old, new)


def test_a_use_in_an_attribute_counts():
    program = progopt.load(FIXTURES / "pd26_cumsum")
    program.blocks[0].remove_op(first(program, "fill_constant"))
    progopt.apply_pass(program, "remove-unused-vars")
    with pytest.raises(progopt.ProgoptError, match="still used by cumsum"):
        program.blocks[0].remove_var("fill_constant_1.tmp_0")


def test_removing_control_flow_renumbers_the_other_blocks(tmp_path):
    program = progopt.load(FIXTURES / "pd26_cond")
    program.blocks[0].remove_op(first(program, "conditional_block"))
    progopt.save(program, f"{tmp_path}/")
    assert [op.type for op in progopt.load(tmp_path).blocks[1].ops] == ["exp", "assign"]


def test_a_persistable_variable_without_data_cannot_be_saved(tmp_path):
    program = progopt.load(FIXTURES / "pd26_mlp_jit")
    program.blocks[0].vars["relu_0.tmp_0"].persistable = True
    with pytest.raises(progopt.UsageError, match="has no data"):
        progopt.save(program, f"{tmp_path}/")


def test_a_weight_that_two_blocks_declare_has_one_record(paddle, tmp_path):
    source = copy_of("pd26_while_jit", tmp_path)
    with edited(source) as proto:
        proto.blocks[1].vars.extend(variable for variable in proto.blocks[0].vars if variable.name == "linear_0.w_0")
    program, _ = export(source, tmp_path / "out")
    assert contents(tmp_path / "out")["model.pdiparams"] == contents(source)["model.pdiparams"]
    feeds, expected = samples("pd26_while_jit")
    assert_close(paddle.run(tmp_path / "out", feeds), expected)
    with pytest.raises(progopt.UsageError, match="a sub-block refers to it"):
        program.blocks[0].rename_var("linear_0.w_0", "w")


@pytest.mark.parametrize(("op_type", "is_kept"), [("while", False), ("recurrent", True)])
def test_unknown_control_flow_may_read_any_variable_of_its_block(op_type, is_kept, tmp_path):
    source = copy_of("pd26_while_jit", tmp_path)
    with edited(source) as proto:
        next(op for op in proto.blocks[0].ops if op.type == "while").type = op_type
        del proto.blocks[1].ops[5]  # The only reader of the tanh.
    assert ("tanh" in types(export(source, tmp_path / "out")[0])) == is_kept


def test_a_pir_value_without_its_op_cannot_be_saved(tmp_path):
    program = progopt.load(FIXTURES / "pir33_mlp_jit")
    program.blocks[0].remove_op(first(program, "1.relu"))
    with pytest.raises(progopt.UsageError, match="whose op was removed"):
        progopt.save(program, f"{tmp_path}/")


def test_a_pir_parameter_that_is_not_persistable_has_no_record(paddle, tmp_path):
    source = copy_of("pir33_mlp_jit", tmp_path)
    with edited(source) as document:
        ops = pir_ops(document)
        ops.insert(0, ops[0] | {"A": [0, 1, 1, "a.dropout_state"], "O": ops[0]["O"] | {"%": 99}, "OA": [0, 1, 0]})
    export(source, tmp_path / "out")
    feeds, expected = samples("pir33_mlp_jit")
    assert_close(paddle.run(tmp_path / "out", feeds), expected)


def test_unknown_fields_ops_and_attributes_survive_an_export(tmp_path):
    source = copy_of("pd26_mlp_jit", tmp_path)
    unknown = b"\xfa\x06\x07mystery"
    with edited(source) as proto:
        block = proto.blocks[0]
        relu = next(op for op in block.ops if op.type == "relu")
        relu.type = "custom_op"
        for message in (proto, block, block.vars[0], relu, relu.inputs[0], relu.attrs.add(name="new", type=99)):
            message.MergeFromString(unknown)
    program, _ = export(source, tmp_path / "out")
    assert "custom_op" in types(program)
    assert contents(tmp_path / "out")["model.pdmodel"].count(unknown) == 6


@pytest.mark.parametrize("extra", [{"fuse_activation": "relu"}, {"out_threshold": 2.5}, {"Scale_out": 2.0}], ids=str)
def test_nothing_is_folded_into_a_fused_or_calibrated_convolution(extra, tmp_path):
    program = progopt.load(FIXTURES / "pd26_conv_bn_dropout")
    first(program, "conv2d").attrs |= extra
    progopt.save(program, f"{tmp_path}/in/")
    assert types(export(tmp_path / "in", tmp_path / "out")[0]).count("batch_norm") == 1


@pytest.mark.parametrize("case", ["pd26_conv_bn_dropout", "pir33_conv_bn_dropout"])
def test_ops_in_training_mode_stay(case, tmp_path):
    def stateful(program):
        return [op for op in program.walk() if "dropout" in op.type or "batch_norm" in op.type]

    assert stateful(export(FIXTURES / case, tmp_path / "plain")[0]) == []
    program = progopt.load(FIXTURES / case)
    for op in stateful(program):
        op.attrs |= {"is_test": False, "use_global_stats": False}
    progopt.save(program, f"{tmp_path}/in/")
    assert len(stateful(export(tmp_path / "in", tmp_path / "out")[0])) == 3


@pytest.mark.parametrize("case", ["pd26_conv_bn_dropout", "pd18_mlp_separate", "pd18_mlp_combined", "pir33_mlp_jit"])
def test_a_result_beside_its_source_leaves_the_source_whole(case, tmp_path):
    source = copy_of(case, tmp_path)
    before = contents(source)
    program = progopt.load(source)
    written = progopt.save(program, source / f"other{program.files[0].suffix or '.pdmodel'}")
    assert contents(source).items() > before.items()
    assert stored(progopt.load(written)) == stored(program)
