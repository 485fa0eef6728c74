"""`interlock help`."""

import click


@click.command("help")
@click.argument("names", metavar="[COMMAND]...", nargs=-1)
@click.pass_context
def help_(ctx: click.Context, names: tuple[str, ...]) -> None:
    """Show what `interlock COMMAND --help` does."""
    ctx = ctx.find_root()
    for typed in names:
        if not isinstance(ctx.command, click.Group):
            break
        name, command, _ = ctx.command.resolve_command(ctx, [typed])
        assert command is not None
        ctx = click.Context(command, ctx, name)
    click.echo(ctx.get_help())
