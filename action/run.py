"""The step of the GitHub Action: runs `progopt export`, then fills the job summary and the step's outputs."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path
from typing import Any

from progopt.exporter.reports.text import plain

WRONG_USAGE = 2
WORST_FIRST = ("failed", "unavailable", "skipped", "passed")


def main() -> int:
    try:
        flags = shlex.split(setting("args").replace("\\\n", " "))
    except ValueError as error:
        annotate("error", f"cannot read the input 'args': {error}")
        return WRONG_USAGE
    if setting("all").lower() not in ("", "true", "false"):
        annotate("error", "the input 'all' must be true or false")
        return WRONG_USAGE
    if not setting("model"):
        annotate("error", "the input 'model' is required")
        return WRONG_USAGE
    # Copies of its own, so that a report left by an earlier run is never taken for this one's.
    with tempfile.TemporaryDirectory() as scratch:
        data, summary = Path(scratch, "report.json"), Path(scratch, "report.md")
        code = export([*flags, f"--report={data}", f"--report={summary}"])
        report = json.loads(data.read_bytes()) if data.exists() else {}
        fallback = f"## ❌ progopt export: failed (exit {code})\n\nThe log has the error.\n"
        append("GITHUB_STEP_SUMMARY", summary.read_text(encoding="utf-8") if summary.exists() else fallback)
    publish(report, code)
    return code


def setting(name: str) -> str:
    return os.environ.get(f"INPUT_{name.upper()}", "").strip()


def export(flags: list[str]) -> int:
    named = [f"--{name}={setting(name)}" for name in ("output", "target", "baseline") if setting(name)]
    named += ["--all"] if setting("all").lower() == "true" else []
    reports = [f"--report={Path(setting('reports'), f'report.{kind}')}" for kind in ("json", "md", "html")]
    command = [sys.executable, "-P", "-m", "progopt", "export", *named, *reports, *flags]
    token = uuid.uuid4().hex  # The log shows a model's names, which the runner must not take for commands.
    print(f"::stop-commands::{token}", flush=True)
    code = subprocess.run([*command, "--", setting("model")], stderr=subprocess.STDOUT, check=False).returncode
    print(f"::{token}::")
    return code


def publish(report: dict[str, Any], code: int) -> None:
    is_folder = "models" in report
    models = {f"{path}: ": model for path, model in report["models"].items()} if is_folder else {"": report}
    results = [model.get("after") or {} for model in models.values()]
    is_complete = results and all(results)
    statuses = [model.get("verification", {}).get("status", "skipped") for model in models.values()]
    written = [setting("output")] if is_folder and not code else report.get("written", [])
    outputs = {
        "exit-code": code,
        "model": next(iter(written), ""),
        "ops": sum(result["ops"] for result in results) if is_complete else "",
        "bytes": sum(result["bytes"] for result in results) if is_complete else "",
        "verification": min(statuses, key=WORST_FIRST.index, default="skipped"),
    }
    append("GITHUB_OUTPUT", "".join(f"{name}={plain(str(value))}\n" for name, value in outputs.items()))
    warnings = list(report.get("warnings", []))
    for (label, model), status in zip(models.items(), statuses, strict=True):
        warnings += [label + warning for warning in model.get("warnings", [])]
        if status == "unavailable" and not code:
            warnings.append(f"{label}not verified: {model['verification']['reason']}")
    for warning in dict.fromkeys(warnings):
        annotate("warning", warning)
    if error := report.get("error"):
        annotate("error", error["message"], *error["hints"])


def annotate(level: str, *lines: str) -> None:
    print(f"::{level} title=progopt::" + "%0A".join(plain(line).replace("%", "%25") for line in lines))


def append(variable: str, text: str) -> None:
    with Path(os.environ[variable]).open("a", encoding="utf-8", newline="\n") as file:
        file.write(text)


if __name__ == "__main__":
    sys.exit(main())
