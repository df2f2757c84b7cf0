"""`inspect`, `diff`, `verify`, `rules` and `completion`."""

import json
import re
from pathlib import Path

import pytest

import progopt
from progopt.cli.export import export
from progopt.cli.main import cli
from progopt.cli.peers import PEER_FLAGS
from progopt.exporter.options.parsing import PARSERS
from progopt.optimizers import registry
from tests.cli.support import (
    CUSTOM,
    FIXTURES,
    LEAN,
    PADDLE,
    ROOT,
    WASTEFUL,
    files_here,
    run,
    run_json,
    write_model,
    write_named_model,
)


def test_version_and_help():
    assert run("--version").stdout == f"progopt {progopt.__version__}\n"
    assert all(name in run("--help").stdout for name in ("export", "inspect", "diff", "verify", "rules"))
    assert "Usage:" in run(exit_code=2).stderr


@pytest.mark.parametrize(("word", "hint"), [("exprot", "Did you mean 'export'?"), ("a.onnx", "progopt export a.onnx")])
def test_unknown_command(word, hint):
    assert hint in run(word, exit_code=2).stderr


def test_inspect_shows_interface_ops_and_problems():
    write_model(WASTEFUL)
    before = files_here()
    text = run("inspect", "model.onnx").stdout
    for pattern in (r"input +x +float32\[N,3\]", r"Sin +2", r"ops +7", r"Weights +12 B of float32", r"Problems .*shim"):
        assert re.search(pattern, text)
    facts = json.loads(run("inspect", "model.onnx", "--json").stdout)
    assert (facts["ops"], facts["bytes"]) == (7, len(before["model.onnx"]))
    assert files_here() == before


def test_inspect_tells_why_an_export_would_refuse():
    assert "must not be empty" in run("inspect", write_model("g (float[3] x) => (float[3] x) {}")).stdout


def test_inspect_prints_the_program_block_by_block():
    write_model("""g (float[N,3] x, bool c) => (float[N,3] y) <float[3] w = {1, 2, 3}> {
        y = If(c) <then_branch = one () => (float[N,3] p) { p = Clip(x, , w) },
                   else_branch = two () => (float[N,3] q) { q = Softmax<axis = 1>(x) }>
    }""")
    lines = [line.strip() for line in run("inspect", "model.onnx", "--program").stdout.splitlines()]
    expected = [
        "block 0 'g'",
        "var x: float32[N,3], input",
        "var w: float32[3], persistable = [1, 2, 3]",
        "y = If(c) {then_branch=block 1, else_branch=block 2}",
        "return y",
        "block 1 'one', in If that writes 'y' of block 0",
        "p = Clip(x, _, w)",
        "q = Softmax(x) {axis=1}",
    ]
    assert [line for line in lines if line in expected] == expected


def test_inspect_prints_paddles_slots_and_flags():
    text = run("inspect", PADDLE, "--program").stdout
    assert re.search(r"^  var \S+: float32\[-1,\d+\]$", text, re.MULTILINE)
    assert re.search(r"^  var feed: .*persistable$", text, re.MULTILINE)
    assert re.search(r"^  Out: \S+ = scale\(X: \S+\) \{.*scale=", text, re.MULTILINE)


def test_diff_marks_new_op_types_and_interface_changes():
    write_model(LEAN, "old.onnx")
    write_model("g (float[N,3] x) => (float[N,3] z) { t = Tanh(x)  z = Erf(t) }", "new.onnx")
    text = run("diff", "old.onnx", "new.onnx", "--report", "diff.md", "--report", "diff.html").stdout
    assert re.search(r"Erf +0 +1 +\+1 +new", text)
    assert "output 'y' renamed to 'z'" in text
    assert "| Erf *(new)* | 0 | 1 | +1 |" in Path("diff.md").read_text()
    assert "Erf <mark>new</mark>" in Path("diff.html").read_text()
    report = run_json("diff", "old.onnx", "new.onnx")
    assert (report["before"]["ops"], report["after"]["ops"], report["interface"]["changed"]) == (1, 2, True)


@pytest.mark.parametrize(
    ("old", "new", "flags", "exit_code", "status"),
    [
        (LEAN, LEAN.replace("y = Tanh(x)", "t = Tanh(x)  y = Identity(t)"), [], 0, "passed"),
        (LEAN, LEAN.replace("Tanh", "Erf"), [], 4, "failed"),
        (LEAN, LEAN.replace("Tanh", "Erf"), ["--atol", "0.5"], 0, "passed"),
        (CUSTOM, CUSTOM, [], 5, "unavailable"),
    ],
    ids=["same", "different", "tolerated", "cannot run"],
)
def test_verify(old, new, flags, exit_code, status):
    report = run_json("verify", write_model(old, "a.onnx"), write_model(new, "b.onnx"), *flags, exit_code=exit_code)
    assert report["verification"]["status"] == status


def test_verify_of_a_converted_model_asks_for_its_flag():
    source = ROOT / "samples/classifier.onnx"
    run("export", source, "half.onnx", "--no-verify", "--fp16")
    assert "add: --fp16" in run("verify", source, "half.onnx", exit_code=4).stderr
    run("verify", source, "half.onnx", "--fp16")


def test_names_from_a_model_stay_plain_text():
    write_named_model("[bold]a\x1b[31m\nb")
    shown = r"[bold]a\x1b[31m\nb"
    for args in (["inspect", "model.onnx", "--program"], ["diff", write_model(LEAN, "lean.onnx"), "model.onnx"]):
        text = run(*args).stdout
        assert shown in text
        assert "\x1b" not in text
    assert "\x1b" not in run("export", "model.onnx", "--no-verify", "--input-shape", "q:1", exit_code=2).stderr


def test_rules_lists_every_rule_with_its_equation():
    text = run("rules").stdout
    for step in registry.steps():
        assert step.equation
        assert re.search(rf"^  {step.name} +{re.escape(step.equation)}", text, re.MULTILINE)
    listed = [(rule["name"], rule["formats"]) for rule in json.loads(run("rules", "--json").stdout)]
    assert len(listed) == len(set(listed))
    assert {name for name, _ in listed} == {step.name for step in registry.steps()}


def test_rule_page_is_current():
    page = (ROOT / "docs/rules.md").read_text(encoding="utf-8")
    assert page == run("rules", "--markdown").stdout, "Run: progopt rules --markdown > docs/rules.md"


def test_manual_names_every_flag_and_every_peer_flag():
    manual = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
    for command in cli.commands.values():
        listed = [param for param in command.params if param.param_type_name == "option" and not param.hidden]
        assert [flag for param in listed for flag in param.opts if flag not in manual] == []
    migration = (ROOT / "docs/migrating.md").read_text(encoding="utf-8")
    assert [flag for flag in PEER_FLAGS if f"`{flag}`" not in migration] == []


def test_flags_and_config_keys_are_the_same_options():
    flags = {param.name for param in export.params if param.expose_value}
    assert flags - {"source", "destination", "config"} == set(PARSERS) - {"passes"}


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completion_script(shell):
    assert f"_PROGOPT_COMPLETE={shell}_complete" in run("completion", shell).stdout


@pytest.mark.parametrize(("words", "offer"), [("export --max-s", "--max-size"), ("export --skip dead-", "dead-code")])
def test_completion_offers_flags_and_rules(monkeypatch, words, offer):
    monkeypatch.setenv("_PROGOPT_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"progopt {words}")
    monkeypatch.setenv("COMP_CWORD", str(len(words.split())))
    assert run().stdout == f"plain,{offer}\n"


def test_verify_refuses_an_empty_model():
    empty = write_model("g (float[2] x) => (float[2] x) {}")
    assert "must not be empty" in run("verify", empty, empty, exit_code=3).stderr


def test_verify_refuses_a_dump_beside_a_model():
    Path("dump.pbtxt").write_text('graph { node { name: "data" op_type: "ge:Data" } }')
    assert "different runtimes" in run("verify", "dump.pbtxt", PADDLE, exit_code=2).stderr


def test_inspect_counts_damaged_weights_by_their_data():
    assert list(json.loads(run("inspect", ROOT / "samples/paddle_damaged", "--json").stdout)["weight_bytes"]) == [
        "float32"
    ]


def test_a_paddle_cut_is_reported():
    result = run("export", FIXTURES / "pir33_train_adam", "out/", "--outputs", "%29", "--no-verify")
    assert re.search(r"^Cut +kept 11 of 61 ops$", result.stdout, re.MULTILINE)
