"""`progopt targets`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import click

from progopt.cli import flags, terminal

if TYPE_CHECKING:
    from progopt.optimizers.targets import Target


@click.command(cls=flags.Command)
@click.option("--json", "as_json", is_flag=True, help="Print them as JSON.")
def targets(as_json: bool) -> None:
    """List the targets: what each changes, and whether its runtime is installed.

    --target also takes a FILE.toml that describes any other device.
    """
    from progopt.optimizers.targets.named import NAMED

    entries = list(map(_entry, NAMED.values()))
    if as_json:
        terminal.print_text(json.dumps(entries, indent=2) + "\n")
        return
    groups = [((entry["name"], "cyan"), _lines(entry)) for entry in entries]
    other = ["any other device: a base target, an opset, and lists of ops and types", "  checked in onnxruntime only"]
    terminal.print_lines(terminal.labelled([*groups, (("FILE.toml", "cyan"), other)]))


def _entry(target: Target) -> dict[str, Any]:
    from progopt.exporter.verify.on_target.catalog import ONNXRUNTIME, RUNTIMES

    runtime = RUNTIMES.get(target.runtime, ONNXRUNTIME)
    version = runtime.installed_version()
    return {
        "name": target.name,
        "summary": target.summary,
        "runtime": runtime.title,
        "installed": version is not None,
        "version": version,
        "install": None if version else runtime.how_to_install,
        "needs_fixed_sizes": target.needs_fixed_sizes,
        "table": target.table or None,
        "not_run": target.device or None,
    }


def _lines(entry: dict[str, Any]) -> list[str]:
    state = f"installed: {entry['version']}" if entry["installed"] else f"not installed; {entry['install']}"
    facts = [
        f"checked in {entry['runtime']} ({state})",
        entry["needs_fixed_sizes"] and "needs fixed sizes, from --input-shape or --dim",
        entry["not_run"] and f"{entry['not_run']} itself is not run",
        entry["table"] and f"follows {entry['table']}",
    ]
    return [entry["summary"], *(f"  {fact}" for fact in facts if fact)]
