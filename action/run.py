"""The step of the GitHub Action: runs `progopt export`, then fills the job summary and the step's outputs."""

import json
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
import uuid
from pathlib import Path
from typing import Any

WRONG_USAGE = 2


def main() -> int:
    try:
        flags = shlex.split(setting("args").replace("\\\n", " "))
    except ValueError as error:
        annotate("error", f"cannot read the input 'args': {error}")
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
    named = [f"--{name}={setting(name)}" for name in ("output", "baseline") if setting(name)]
    reports = [f"--report={Path(setting('reports'), f'report.{kind}')}" for kind in ("json", "md", "html")]
    command = [str(Path(sysconfig.get_path("scripts"), "progopt")), "export", *named, *reports, *flags]
    token = uuid.uuid4().hex  # The log shows a model's names, which the runner must not take for commands.
    print(f"::stop-commands::{token}", flush=True)
    code = subprocess.run([*command, "--", setting("model")], stderr=subprocess.STDOUT, check=False).returncode
    print(f"::{token}::")
    return code


def publish(report: dict[str, Any], code: int) -> None:
    after = report.get("after") or {}
    outputs = {
        "exit-code": code,
        "model": next(iter(report.get("written", [])), ""),
        "ops": after.get("ops", ""),
        "bytes": after.get("bytes", ""),
        "verification": report.get("verification", {}).get("status", "skipped"),
    }
    append("GITHUB_OUTPUT", "".join(f"{name}={one_line(str(value))}\n" for name, value in outputs.items()))
    for warning in report.get("warnings", []):
        annotate("warning", warning)
    if error := report.get("error"):
        annotate("error", "\n".join([error["message"], *error["hints"]]))
    elif outputs["verification"] == "unavailable":
        annotate("warning", f"not verified: {report['verification']['reason']}")


def annotate(level: str, message: str) -> None:
    print(f"::{level} title=progopt::{one_line(message.replace('%', '%25'))}")


def one_line(text: str) -> str:
    return text.replace("\r", "%0D").replace("\n", "%0A")


def append(variable: str, text: str) -> None:
    with Path(os.environ[variable]).open("a", encoding="utf-8") as file:
        file.write(text)


if __name__ == "__main__":
    sys.exit(main())
