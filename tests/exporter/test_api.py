"""The public Python API."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import progopt
from tests.cli.support import CUSTOM, FIXTURES, LEAN, ROOT, WASTEFUL, files_here, parse_model, read_report, write_model

WITH_SPARE = WASTEFUL.replace("<float[3] w", "<float spare = {5}, float extra = {6}, float[3] w")


def op_types(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def test_import_is_lazy_and_every_name_resolves():
    code = "import sys, progopt; progopt.ProgoptError; progopt.GateError; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
    assert all(getattr(progopt, name).__name__ == name for name in progopt.__all__)
    assert not hasattr(progopt, "formats")


def test_export_takes_the_commands_options_and_prints_nothing(capsys):
    Path("progopt.toml").write_text("max-ops = 0")
    report = progopt.export(Path(write_model(WASTEFUL)), "dist/", verify=True, max_size="1MB", report="r.json")
    assert (report.before.ops, report.after.ops, report.verification.status) == (7, 4, "passed")
    assert report.to_dict() == read_report("r.json")
    assert len(op_types("dist/model.onnx")) == 4
    assert capsys.readouterr() == ("", "")
    with pytest.raises(progopt.GateError, match="over the limit of 0") as caught:
        progopt.export("model.onnx", verify=False, config="progopt.toml")
    assert (caught.value.exit_code, caught.value.report.after.ops) == (1, 4)


def test_export_errors():
    write_model(CUSTOM)
    with pytest.raises(progopt.UsageError, match="Did you mean 'verify'"):
        progopt.export("model.onnx", verfy=None)
    with pytest.raises(progopt.UsageError, match="unknown pass 'nope'"):
        progopt.export("model.onnx", verify=False, passes=["nope"])
    with pytest.raises(progopt.UnverifiedError):
        progopt.export("model.onnx", verify=True)
    with pytest.raises(progopt.ModelError):
        progopt.export("gone.onnx")
    assert list(files_here()) == ["model.onnx"]


def test_unedited_program_comes_back_byte_for_byte():
    model = parse_model(WITH_SPARE)
    model.graph.node[0].name = model.graph.node[1].name = "twice"
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("stale", onnx.TensorProto.BOOL, []))
    onnx.save(model, "model.onnx")
    assert progopt.save(progopt.load("model.onnx"), "out/").read_bytes() == Path("model.onnx").read_bytes()


def test_edits_and_passes_reach_the_saved_file():
    model = parse_model(WITH_SPARE)
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("dead", onnx.TensorProto.FLOAT, ["N", 3]))
    onnx.save(model, "model.onnx")
    program = progopt.load("model.onnx")
    block = program.blocks[0]
    with pytest.raises(progopt.ProgoptError, match="still used by Mul"):
        block.remove_var("w")
    block.remove_op(block.ops[0])
    block.remove_var("dead")
    block.rename_var("w", "fc.w")
    assert not onnx.load(progopt.save(program, "edited.onnx")).graph.value_info
    assert progopt.apply_pass(program, "remove-unused-vars", keep=["spare"]) == 1
    assert (block.vars["fc.w"].shape, block.vars["fc.w"].persistable) == ((3,), True)
    saved = onnx.load(progopt.save(program, "out/"))
    onnx.checker.check_model(saved, full_check=True)
    assert [weight.name for weight in saved.graph.initializer] == ["spare", "fc.w"]


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("example", examples("migrating.md"), ids=lambda text: "torch" if "torch" in text else "onnx")
def test_examples_of_the_migration(example):
    if "torch" in example:
        pytest.importorskip("torch")
    write_model(WASTEFUL)
    exec(example, names := {})
    assert names["report"].verification.status == "passed"
    assert len(op_types("model.opt.onnx")) == names["report"].after.ops


def test_examples_of_the_manual():
    write_model(WASTEFUL.replace("N,", "batch,"))
    for path in (FIXTURES / "pd26_train_adam").glob("model.*"):
        shutil.copy(path, f"train{path.suffix}")
    for example in examples("python.md"):
        exec(example, {})
    edited = progopt.load("out")
    assert "adam" not in edited.op_counts()
    assert edited.blocks[0].vars["fc.w"].shape == (8, 1)
    assert [weight.name for weight in onnx.load("dist/model.onnx").graph.initializer] == ["net.w"]


def test_apply_a_family():
    program = progopt.load(write_model(WASTEFUL))
    assert progopt.apply_pass(program, "dead-code") > 0
    assert "Cos" not in program.op_counts()
    assert progopt.apply_pass(program, "dead-code") == 0


def test_save_refuses_an_empty_program():
    program = progopt.load(write_model(LEAN))
    program.blocks[0].remove_op(program.blocks[0].ops[0])
    with pytest.raises(progopt.ModelError, match="must not be empty"):
        progopt.save(program, "out/")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("remove-unused-var", {}, "Did you mean 'remove-unused-vars'"),
        ("remove-unused-vars", {"kep": []}, "Did you mean 'keep'"),
        ("dead-code", {"keep": []}, "It takes none"),
    ],
)
def test_wrong_pass_or_option(name, options, words):
    with pytest.raises(progopt.UsageError, match=words):
        progopt.apply_pass(progopt.load(write_model(LEAN)), name, **options)


def test_user_pass():
    @progopt.register_pass("prefix-weights")
    def prefix_weights(program, prefix="net."):
        block = program.blocks[0]
        names = [name for name, value in block.vars.items() if value.persistable]
        for name in names:
            block.rename_var(name, prefix + name)
        return len(names)

    program = progopt.load(write_model(WASTEFUL))
    assert progopt.apply_pass(program, "prefix-weights", prefix="a.") == prefix_weights(program) == 1
    assert "net.a.w" in program.blocks[0].vars
    with pytest.raises(progopt.UsageError, match="Did you mean 'prefix'"):
        progopt.apply_pass(program, "prefix-weights", prefx="a.")
    for passes, name in (([], "w"), (["prefix-weights"], "net.w")):
        progopt.export("model.onnx", "out.onnx", verify=False, passes=passes)
        assert [weight.name for weight in onnx.load("out.onnx").graph.initializer] == [name]


def test_wrong_user_pass_is_caught_and_named():
    @progopt.register_pass("skip-the-weight")
    def skip_the_weight(program):
        block = program.blocks[0]
        block.vars["p"].replace_uses(block.vars["a"])

    with pytest.raises(progopt.MismatchError, match="after the pass 'skip-the-weight'") as caught:
        progopt.export(write_model(WASTEFUL), "dist/", passes="skip-the-weight")
    assert (caught.value.exit_code, list(files_here())) == (4, ["model.onnx"])


@pytest.mark.parametrize("name", ["remove-dead-ops", "dead-code", "", "a,b", op_types])
def test_pass_names_that_are_refused(name):
    with pytest.raises(progopt.UsageError):
        progopt.register_pass(name)


def test_a_negated_flag_is_a_keyword_too():
    assert progopt.export(write_model(LEAN), no_verify=True).verification.status == "skipped"


@pytest.mark.parametrize("graph", [LEAN, CUSTOM])
def test_a_changed_op_type_is_saved(graph):
    program = progopt.load(write_model(graph))
    program.blocks[0].ops[0].type = "Sin"
    node = onnx.load(progopt.save(program, "out.onnx")).graph.node[0]
    assert (node.domain, node.op_type) == ("", "Sin")


def test_a_pass_may_name_its_options_freely_and_return_no_count():
    @progopt.register_pass("label")
    def label(program, name, step):
        program.blocks[0].rename_var("y", f"{name}{step}")
        return program

    program = progopt.load(write_model(LEAN))
    assert progopt.apply_pass(program, "label", name="out", step=2) == 1
    assert "out2" in program.blocks[0].vars
