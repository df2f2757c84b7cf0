"""JSON, Markdown and HTML reports."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from html import escape
from pathlib import Path

import onnx
import pytest
from markdown_it import MarkdownIt

from progopt import WriteError
from progopt.exporter.reports import files, markdown
from progopt.exporter.reports.outline import folded
from progopt.exporter.reports.text import percent_text, size_text
from progopt.optimizers.ir import Note
from tests.cli.support import (
    LEAN,
    PADDLE,
    SCHEMA,
    WASTEFUL,
    files_here,
    read_report,
    run,
    write_model,
    write_named_model,
)

REPORTS = ["--report", "r.json", "--report", "r.md", "--report", "r.html"]
MARKUP = '<img src=x onerror="document.title=1">|*a* _b_ `c` [d](e) ~~f~~ &amp; \\'
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
MEASURE = """<iframe width=900 height=900 src="r.html" onload="
    const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
    document.body.textContent = JSON.stringify({
        bars: Object.fromEntries(all('#ops, #size, #op-types > table tbody tr').map(row => [
            row.id || row.cells[0].innerText, [...row.querySelectorAll('.bars div')].map(bar => bar.offsetWidth)])),
        text: page.body.innerText,
        foreign: all('img, script, link, [src], [href]').length,
        overflows: page.documentElement.scrollWidth > 900,
    })"></iframe>"""


def test_json_report_describes_the_files():
    run("export", write_model(WASTEFUL), "dist/", "--seed", 7, *REPORTS)
    report = read_report("r.json")
    for side, path in (("before", "model.onnx"), ("after", "dist/model.onnx")):
        content = Path(path).read_bytes()
        stored = {"name": "model.onnx", "bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}
        assert (report[side]["path"], report[side]["files"]) == (path, [stored])
        assert report[side]["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["N", 3]}]
    assert report["after"]["ops_by_type"] == {"Max": 1, "Mul": 1, "Sin": 1, "Tanh": 1}
    assert {rule["name"]: rule["hits"] for rule in report["rules"]}["share-equal-ops"] == 1
    assert (report["options"]["seed"], report["versions"]["onnx"]) == (7, onnx.__version__)
    assert (report["written"], report["verification"]["status"]) == (["dist/model.onnx"], "passed")
    assert report["normalizations"]
    assert set(SCHEMA["required"]) <= set(report) == set(SCHEMA["properties"]) - {"profile", "models"}
    verification = SCHEMA["properties"]["verification"]
    assert set(verification["required"]) <= set(report["verification"]) == set(verification["properties"])
    assert set(report["after"]) == set(SCHEMA["$defs"]["model"]["required"])


@pytest.mark.parametrize(
    ("args", "exit_code", "words"),
    [
        ("gone.onnx", 3, "no such file"),
        ("model.onnx --dim N", 2, "invalid value"),
        ("model.onnx --max-ops 0", 1, "over"),
    ],
)
def test_reports_are_written_on_failure(args, exit_code, words):
    write_model(LEAN)
    run("export", *args.split(), "--no-verify", *REPORTS, exit_code=exit_code)
    assert words in json.dumps(read_report("r.json", exit_code)["error"])
    for name in ("r.md", "r.html"):
        assert words in Path(name).read_text()
        assert f"failed (exit {exit_code})" in Path(name).read_text()


@pytest.mark.parametrize("args", ["model.json", "model", "link.onnx", "damaged.json", "other.onnx"])
def test_report_never_replaces_a_model(args):
    Path(write_model(LEAN)).rename("model.json")
    Path("link.onnx").symlink_to("model.json")
    Path("damaged.json").write_text("{")
    before = files_here()
    report = "damaged.json" if args == "damaged.json" else "model.json"
    assert "the place of a model" in run("export", args, "--no-verify", "--report", report, exit_code=2).stderr
    assert files_here() == before


def test_report_never_replaces_the_result():
    assert "the place of a model" in run("export", write_model(LEAN), "r.md", "--report", "r.md", exit_code=2).stderr
    assert list(files_here()) == ["model.onnx"]


def test_report_may_be_named_after_an_onnx_model_but_not_after_a_paddle_one():
    for name in ("model.onnx.json", "model.json"):
        run("export", write_model(LEAN), "--no-verify", "--report", name)
    run("export", PADDLE, "dist/net.pdmodel", "--no-verify", "--report", "dist/net.json", exit_code=2)


def test_model_is_taken_back_if_a_report_cannot_be_written(monkeypatch):
    def refuse(path, content):
        raise WriteError(f"cannot write {path}")

    monkeypatch.setattr(files, "write_file", refuse)
    write_model(WASTEFUL)
    before = files_here()
    assert "Wrote" not in run("export", "model.onnx", "model.onnx", "--no-verify", *REPORTS, exit_code=6).stdout
    assert files_here() == before


def test_markdown_renders_as_a_table_with_names_as_plain_text():
    run("diff", write_model(LEAN, "old.onnx"), write_named_model(MARKUP), *REPORTS)
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(Path("r.md").read_text())
    assert f">acme::{escape(MARKUP)} <em>new</em></td>" in page.replace("(new)", "new")
    assert f"input '{escape(MARKUP)}' added" in page
    assert re.search(r"<strong>ops</strong></td>\n<td[^>]*><strong>1</strong></td>\n<td[^>]*><strong>3<", page)


def test_markdown_makes_no_mention_or_link():
    text = markdown.escape("@team #12 https://a.example www.a.example :tada: input_ids")
    assert not re.search(r"@\w|#\d|://|www\.a|:tada:", text)
    assert "input_ids" in text


def in_browser():
    Path("measure.html").write_text(MEASURE)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --allow-file-access-from-files --user-data-dir=profile --dump-dom"
    flags += " --no-sandbox" if os.geteuid() == 0 else ""
    command = [CHROMIUM, *flags.split(), Path("measure.html").absolute().as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return json.loads(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1])


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
def test_html_in_a_browser():
    run("export", write_model(WASTEFUL, "<img src=x>.onnx"), *REPORTS)
    page, report = in_browser(), read_report("r.json")
    sizes = report["before"]["bytes"], report["after"]["bytes"]
    for name, (before, after) in {"ops": (7, 4), "size": sizes, "Sin": (2, 1), "Cos": (1, 0)}.items():
        long, short = page["bars"][name]
        assert long > 100
        assert short / long == pytest.approx(after / before, abs=0.01)
    assert all(words in page["text"] for words in ("&lt;img src=x&gt;.onnx", "share-equal-ops", "Verified", "7 → 4"))
    assert (page["foreign"], page["overflows"]) == (0, False)


def test_html_escapes_names():
    run("diff", write_model(LEAN, "old.onnx"), write_named_model(MARKUP), *REPORTS)
    page = Path("r.html").read_text()
    assert "<img" not in page
    assert page.count(escape(MARKUP)) >= 4


def test_long_lists_fold_but_never_a_repair():
    kept = [Note("kept", f"kept {index}") for index in range(20)]
    repairs = [Note("repair", f"repaired {index}", "w", "bool[]", "float32[3]") for index in range(20)]
    lines = folded(kept + repairs)
    assert lines[:5] + lines[6:] == [note.message for note in kept[:5] + repairs]
    assert lines[5].startswith("and 15 more")


def test_figures():
    sizes = [999, 1000, 999_949, 999_950, -90_400_000, 10**16]
    assert list(map(size_text, sizes)) == ["999 B", "1.0 kB", "999.9 kB", "1.0 MB", "-90.4 MB", "10000.0 TB"]
    assert [percent_text(*pair) for pair in [(491, 310), (0, 1), (1000, 999), (1000, 1)]] == [
        "(-37%)",
        "",
        "",
        "(-99%)",
    ]
