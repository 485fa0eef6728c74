"""`interlock completion`."""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands and ids.

    \b
      interlock completion bash >> ~/.bashrc
      interlock completion zsh >> ~/.zshrc
      interlock completion fish > ~/.config/fish/completions/interlock.fish
    """
    completer = get_completion_class(shell)
    assert completer is not None
    click.echo(completer(ctx.find_root().command, {}, "interlock", "_INTERLOCK_COMPLETE").source())
