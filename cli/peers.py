"""Usage errors, with progopt's own spelling for a flag of onnxsim or onnxslim."""

import os

import click

from progopt.optimizers.errors import UsageError, suggest

_ANSWERS = {
    "Use --input-shape x:1,3,224,224, once for each input.": "--overwrite-input-shape --input-shapes",
    "Leave it out: progopt verifies by default. To make that required, use --verify.": "--model-check",
    "Use --sample FILE.npz. Without it, progopt finds inputs that fit the model.": (
        "--model-check-inputs --input-data-path --test-input-shape --input-fill"
    ),
    "Use --atol.": "--check-atol",
    "Use --rtol.": "--check-rtol",
    "Use --external-data.": "--save-as-external-data --external-data-threshold",
    "Use --skip NAME, or --normalize-only to skip them all. `progopt rules` lists the names.": (
        "--skip-optimization --skip-optimizations --skip-optimizer --skip-fusion-patterns --skip-fuse-bn "
        "--skip-constant-folding"
    ),
    "Use --outputs, and name the outputs to keep.": "--unused-output",
    "Use --opset N.": "--target-opset",
    "Use --fp16.": "--dtype --fp16-quantize",
    "Use `progopt inspect MODEL`.": "--inspect --dump-to-disk",
    "Use `progopt rules`.": "--list-default-optimizers --list-other-optimizers",
    "Use --profile to see every rule that fired.": "--verbose",
    "Leave it out: the files never grow by more than 1% plus 32 kB.": "--no-large-tensor --size-threshold",
    "Leave it out: dynamic sizes stay dynamic unless --dim or --input-shape pins them.": "--dynamic-input-shape",
    "Leave it out: subgraphs are always optimized.": "--include-subgraph",
    "Leave it out: a weight that a caller may override stays so.": "--mutable-initializer",
    "Leave it out: progopt infers shapes itself, and leaves alone what it cannot prove.": (
        "--skip-shape-inference --no-shape-infer"
    ),
    "Custom ops pass through unchanged. To verify them, use --custom-ops LIB.": "--custom-lib",
}
PEER_FLAGS = {flag: answer for answer, flags in _ANSWERS.items() for flag in flags.split()}


def usage_error(error: click.UsageError) -> UsageError:
    ctx = error.ctx
    see_help = f"See `{ctx.command_path if ctx else 'progopt'} --help`."
    if isinstance(error, click.NoSuchOption):
        typed = error.option_name
        if answer := PEER_FLAGS.get(typed.replace("_", "-")):
            return UsageError(f"{typed} is another optimizer's flag", answer)
        return UsageError(f"no such option: {typed}", suggest(typed, error.possibilities or ()), see_help)
    message = error.format_message().removesuffix(".")
    return UsageError(" ".join((message[:1].lower() + message[1:]).split()), see_help)


def refuse_unknown_command(name: str, commands: list[str]) -> None:
    if name not in commands and not name.startswith("-"):
        is_model = os.path.lexists(name) or "." in name
        hint = f"To optimize that model, run: progopt export {name}" if is_model else suggest(name, commands)
        raise UsageError(f"no such command: {name}", hint)
