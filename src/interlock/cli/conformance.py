"""`interlock conformance`."""

import json
import sys
from pathlib import Path

import click
from msgspec import to_builtins

from interlock.cli.terminal import json_option, paint, print_json, visible
from interlock.conformance import own, protocol, suites
from interlock.conformance.suites import SUITES, Result

_MOST_SHOWN = 300


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--suite",
    "chosen",
    multiple=True,
    type=click.Choice(SUITES, False),
    metavar="NAME",
    help=f"One of {', '.join(SUITES)}. Can be repeated.",
)
@click.option("--export", "folder", type=Path, metavar="DIR", help="Write the vectors' files there.")
@click.option("--answer", is_flag=True, help="Answer the line protocol's requests from stdin.")
@click.option(
    "--seconds", type=click.IntRange(1, 86400), default=60, show_default=True, help="COMMAND's time in all."
)
@json_option
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def conformance(
    chosen: tuple[str, ...],
    folder: Path | None,
    answer: bool,
    seconds: int,
    as_json: bool,
    command: tuple[str, ...],
) -> None:
    """Run the published test vectors against Interlock, or against another implementation's COMMAND.

    \b
      interlock conformance
      interlock conformance --suite receipts -- ./my-verifier
      interlock conformance --export vectors

    Exits with 0 only if every vector passes.
    """
    if bool(command) + answer + (folder is not None) > 1:
        raise click.UsageError("Give only one of COMMAND, --export and --answer.")
    names = [name for name in SUITES if name in chosen or not chosen]
    if answer:
        for line in protocol.serve(sys.stdin.buffer, own.answer):
            print(line, flush=True)
    elif folder is not None:
        files = [str(path) for path in suites.export(names, folder)]
        if as_json:
            print_json({"files": files})
        else:
            click.echo("\n".join(map(visible, files)))
    else:
        vectors = suites.load(names)
        if command:
            answers = protocol.ask(command, vectors, seconds)
        else:
            answers = [own.answer(vector.suite, vector.input) for vector in vectors]
        results = list(map(suites.mark, vectors, answers))
        failed = sum(not result.passed for result in results)
        if as_json:
            print_json({"passed": len(results) - failed, "failed": failed, "results": to_builtins(results)})
        else:
            _show(names, results)
        sys.exit(1 if failed else 0)


def _show(names: list[str], results: list[Result]) -> None:
    for result in results:
        if result.passed:
            continue
        found = "no answer" if result.found is None else json.dumps(result.found)
        lines = {"expected": json.dumps(result.expected), "found": found, "why": result.why}
        click.echo(f"{paint('FAIL', 'red')} {result.suite}: {result.name}")
        for label, text in lines.items():
            if text:
                click.echo(f"  {label:9}{visible(text[:_MOST_SHOWN])}")
    for name in names:
        marks = [result.passed for result in results if result.suite == name]
        click.echo(f"{name:13}{sum(marks):4} of {len(marks)} passed")
