"""`progopt completion`, and the values that a shell can complete."""

import click

from progopt.cli import flags, terminal


@click.command(cls=flags.Command)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that makes a shell complete progopt's flags.

    \b
    bash, zsh:  eval "$(progopt completion bash)"
    fish:       progopt completion fish | source
    """
    from click.shell_completion import get_completion_class

    script = get_completion_class(shell)
    assert script
    root = click.get_current_context().find_root().command
    terminal.print_text(script(root, {}, "progopt", "_PROGOPT_COMPLETE").source() + "\n")


def complete_rules(_ctx: click.Context, _param: click.Parameter, typed: str) -> list[str]:
    from progopt.optimizers import registry

    return sorted({name for step in registry.steps() for name in (step.name, step.family) if name.startswith(typed)})
