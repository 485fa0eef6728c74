"""`interlock skill add`, `list`, `remove`, `verify` and `sign`."""

import os
from collections.abc import Iterable

import click
import msgspec

from interlock.cli.home import open_home
from interlock.cli.terminal import complain, json_option, paint, print_json, visible
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.reading.explain import count
from interlock.model.errors import InterlockError
from interlock.skills import library, prices
from interlock.skills.library import pins, signing

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.argument("source")
@click.option("--ref", help="The branch, tag or commit of a git repository. Also written URL#REF.")
@click.option("--path", "inside", default="", metavar="FOLDER", help="A sub-folder of the source.")
@click.option("--name", help="Pin one skill under this name instead of its folder's.")
@click.option("--token-secret", metavar="NAME", help="The stored secret that opens a private repository.")
@click.option("--token-env", metavar="VARIABLE", help="Or the variable that holds its token.")
@click.option("--dry-run", is_flag=True, help="Check it and show the changes, but pin nothing.")
def add(
    source: str,
    ref: str | None,
    inside: str,
    name: str | None,
    token_secret: str | None,
    token_env: str | None,
    dry_run: bool,
) -> None:
    """Check a skill and pin a copy, or update one.

    SOURCE is a skill's folder, a folder of skills, a git URL, starter:NAME or starter:all.
    """
    from interlock.skills.library import changes, sources

    home, place = open_home()
    token = _token(home, place, token_secret, token_env)
    with (
        sources.found(place, source, ref=ref, inside=inside, token=token) as found,
        library.adding(home, place) as batch,
    ):
        if name and len(found) > 1:
            raise click.UsageError(
                f"--name is for one skill, and there are {len(found)}. Pick one with --path."
            )
        shown, outcomes = [], []
        for each in sources.elders_first(found):
            contents = library.read_tree(each.folder, origin=each.origin)
            new = batch.stage(contents, name=name or each.name, origin=each.origin)
            old = pins.find_if_sound(home, new.name)
            shown += [*(changes.of_files(old, new) if old else ()), *changes.of_pathways(old, new)]
            shown += changes.of_assumptions(new)
            outcomes.append(_outcome(old, new, dry_run))
            outcomes += changes.of_prices(old, new)
        if not dry_run:
            batch.commit()
    # Only now, so that a pager that is left open does not keep the library locked.
    _show(shown)
    click.echo("\n".join(outcomes))


def _token(home: Home, place: Place, secret: str | None, variable: str | None) -> str | None:
    if secret is None and variable is None:
        return None
    if secret is not None and variable is not None:
        raise click.UsageError("Give --token-secret or --token-env, not both.")
    value = (
        place.environment.get(variable, "")
        if variable
        else os.fsdecode(home.secrets().get(secret or "", b""))
    )
    if not value.strip():
        # Not with the name, which may be the token itself.
        problem = "no secret has that name" if variable is None else "that variable is unset or empty"
        raise InterlockError(
            problem, hint="Give a name, not the token. `interlock secret set NAME` stores one."
        )
    return value.strip()


def _show(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(paint(visible(line, keep="\t"), _COLOURS.get(line[:1]), bold=line[:1].isalnum()))


def _outcome(old: library.Pinned | None, new: library.Pinned, dry_run: bool) -> str:
    about = f"{new.hash[:12]}, {count(len(new.files), 'file')}"
    about += f", signed by {', '.join(new.signers)}" * bool(new.signers)
    if old and (old.hash, old.signers) == (new.hash, new.signers):
        try:
            library.verify(old, thorough=True)
        except library.DriftError as error:
            return visible(
                f"{'Would repair' if dry_run else 'Repaired'} {new.name} ({about}), since {error}."
            )
        return f"{new.name} is unchanged ({about})."
    verbs = ("Updated", "Would update") if old else ("Pinned", "Would pin")
    moved = f" It came from {old.origin} before." if old and _place(old) != _place(new) else ""
    return visible(f"{verbs[dry_run]} {new.name} ({about}).{moved}")


def _place(pinned: library.Pinned) -> str:
    return pinned.origin.partition("#")[0]


def _listed(name: str, pinned: library.Pinned | library.DriftError) -> dict[str, object]:
    if isinstance(pinned, library.DriftError):
        return {"name": name, "pathways": [], "drift": str(pinned)}
    return {
        "name": name,
        "pathways": list(pinned.skill.pathways),
        "prices": msgspec.to_builtins(prices.of(pinned.skill)),
        "description": pinned.skill.description,
        "hash": pinned.hash,
        "signers": pinned.signers,
        "origin": pinned.origin,
    }


@click.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the pinned skills and their pathways."""
    skills = library.every(open_home()[0])
    if as_json:
        print_json([_listed(name, each) for name, each in skills.items()])
        return
    for name, each in skills.items():
        if isinstance(each, library.DriftError):
            click.echo(f"{paint(visible(name), bold=True)}  blocked\n  {visible(f'{each}. {each.hint}')}")
            continue
        click.echo(f"{paint(name, bold=True)}  {each.hash[:12]}{', signed' * bool(each.signers)}")
        width = max(map(len, each.skill.pathways), default=0)
        for short, pathway in each.skill.pathways.items():
            mark = "(destructive) " * pathway.destructive
            mark += f"({prices.brief(pathway.price)}) " if pathway.price else ""
            click.echo(visible(f"  {short:{width}}  {mark}{' '.join(pathway.summary.split())}".rstrip()))
    if not skills:
        click.echo("No skill is pinned. Try `interlock skill add starter:all`.")


@click.command()
@click.argument("names", metavar="SKILL...", nargs=-1, required=True)
def remove(names: tuple[str, ...]) -> None:
    """Unpin skills."""
    library.remove(open_home()[0], *names)
    for name in dict.fromkeys(names):
        click.echo(visible(f"Removed {name}."))


@click.command()
@click.argument("names", metavar="[SKILL]...", nargs=-1)
@json_option
@click.pass_context
def verify(ctx: click.Context, names: tuple[str, ...], as_json: bool) -> None:
    """Check every byte of the pinned skills against the ledger."""
    home, _ = open_home()
    problems = list(library.problems(home, names))
    number = len(set(names) or pins.hashes(home))
    digest = None if problems or names else library.hash(home)
    if as_json:
        print_json({"skills": number, "hash": digest, "problems": list(map(str, problems))})
    elif not problems:
        click.echo(f"Verified {count(number, 'skill')}." + f" The library's hash is {digest}." * bool(digest))
    for problem in () if as_json else problems:
        complain(problem)
    ctx.exit(1 if problems else 0)


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False))
@click.option("--key", required=True, metavar="FILE", help="An Ed25519 key, as `ssh-keygen` makes it.")
@click.option("--name", help="The name that it will be pinned under, if not its folder's.")
def sign(folder: str, key: str, name: str | None) -> None:
    """Sign a skill's name and files, as its publisher."""
    from interlock.skills import reading

    name = reading.read(folder, name).name
    fingerprint = signing.sign(folder, name, key)
    click.echo(visible(f"Signed {name} with {fingerprint}. Publish {signing.SIGNATURES} with the skill."))
