"""`interlock ask`."""

import os
import signal
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any

import click
import msgspec
from msgspec import Struct

from interlock.cli import ask_words as words
from interlock.cli.run import DENIED, OWN_FAILURE, CarryingCommand
from interlock.cli.terminal import complain, json_option, print_json, say, visible
from interlock.formats.secrets import scrub
from interlock.gate.admit import stop_for
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.rules.policies import policy_for
from interlock.model.errors import InterlockError
from interlock.review.ask.council import Council, StoppedError, require_models
from interlock.review.ask.request import WAITING, Request, check_intent
from interlock.review.ask.site import AGENT, Site
from interlock.review.ask.trail import Note, Trail
from interlock.sdk.run import Launch, Run, RunOptions

_MOST_BYTES = 256 << 10
_LONGEST_LINE = 64 << 10


class _Options(Struct, kw_only=True):
    intent: tuple[str, ...]
    task: str | None
    url: str | None
    token_file: str | None
    ca_file: str | None
    on: str | None
    here: bool
    sign_with: str | None
    wait: float
    dry_run: bool
    max_steps: int
    max_tokens: int
    resume: str | None
    show: str | None
    as_json: bool

    def misuse(self) -> str | None:
        if [bool(self.intent), self.resume is not None, self.show is not None].count(True) != 1:
            return 'Give a request, as in `interlock ask "free some disk space"`, or --resume or --show.'
        if (self.url is None) != (self.token_file is None):
            return "Give --url and --token-file together."
        if self.on is not None and (self.url is None or self.here):
            return "--on needs the gateway's --url and --token-file, and does not go with --here."
        if self.sign_with is not None and (self.url is None or self.here):
            return "--sign-with signs orders for a node, so it needs --url, and does not go with --here."
        if not self.intent and (self.on is not None or self.here or self.dry_run or self.task is not None):
            return "A request keeps the --on, --here, --task and --dry-run that it began with."
        return None


class _Command(CarryingCommand):
    def check_usage(self, ctx: click.Context) -> None:
        if misuse := _Options(**ctx.params).misuse():
            raise click.UsageError(misuse, ctx)


@click.command(cls=_Command)
@click.argument("intent", nargs=-1, metavar="REQUEST")
@click.option("--task", metavar="ID", help="Work under this task.  [default: $INTERLOCK_TASK]")
@click.option("--url", metavar="URL", help="Have this gateway decide. Its token names the agent.")
@click.option("--token-file", type=click.Path(), help="The file with the token for --url.")
@click.option("--ca-file", type=click.Path(), help="The certificates to trust for --url.")
@click.option("--on", metavar="NODE", help="Work on this node.  [default: the one that the request names]")
@click.option("--here", is_flag=True, help="Work on this machine, whichever the request names.")
@click.option("--sign-with", type=click.Path(), metavar="KEY", help="Sign orders with the agent's key.")
@click.option(
    "--wait", type=click.FloatRange(min=0), default=0, metavar="SECONDS", help="Wait for each approval."
)
@click.option("--dry-run", is_flag=True, help="Go as far as the first change, show it, and land nothing.")
@click.option("--max-steps", type=click.IntRange(1, 30), default=8, metavar="N", help="[default: 8]")
@click.option(
    "--max-tokens", type=click.IntRange(min=1), default=200_000, metavar="N", help="[default: 200000]"
)
@click.option("--resume", metavar="ID", help="Go on with a request that awaited a person.")
@click.option("--show", metavar="ID", help="Print each stage of an earlier request.")
@json_option
def ask(**given: Any) -> None:
    """Have models turn a request into commands, and run those through the gate.

    \b
      interlock ask "which folders here are the largest?"
      interlock ask --url URL --token-file FILE "free some disk space on web-1"

    Exits with the last command's status. Otherwise with 75 (awaits a person), 77 (denied, or
    stopped by the panel, the warden or the auditor) or 125 (no answer, a limit or another failure).
    """
    options = _Options(**given)
    try:
        place = Place.here()
        home = Home.of(place)
        with ExitStack() as stack:
            trail = _show(home, options) if options.show is not None else _work(stack, home, place, options)
    except (InterlockError, OSError) as error:
        complain(error)
        if options.as_json:
            print_json(words.as_json(None, scrub(str(error))))
        raise SystemExit(DENIED if isinstance(error, StoppedError) else OWN_FAILURE) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    with suppress(BrokenPipeError):
        if options.as_json:
            print_json(words.as_json(trail))
        elif answer := trail.notes[-1].facts.get("answer"):
            click.echo(visible(answer, keep="\n\t"))
    raise SystemExit(0 if options.show else words.exit_status(trail))


def _show(home: Home, options: _Options) -> Trail:
    trail = Trail.read(home, options.show or "", lambda note: None)
    for note in () if options.as_json else trail.notes:
        for line in words.describe(note, trail.id, in_full=True):
            click.echo(visible(line))
    return trail


def _work(stack: ExitStack, home: Home, place: Place, options: _Options) -> Trail:
    def tell(note: Note) -> None:
        if lines := words.describe(note, trail.id, in_full=False):
            with suppress(BrokenPipeError):
                say(*map(visible, lines))

    require_models(policy := policy_for(home, place))
    if stop := stop_for(home.store, AGENT):
        raise StoppedError(f"denied by {stop.rule}", hint=stop.reason)
    for number in (signal.SIGTERM, signal.SIGHUP):  # or the command would go on without its request
        if signal.getsignal(number) != signal.SIG_IGN:
            stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
    line = None
    if options.url is not None and options.token_file is not None:
        from interlock.cli.run_remote import gateway_at

        gateway = stack.enter_context(gateway_at(options.url, options.token_file, options.ca_file))
        stack.enter_context(gateway.guarding(place.environment))
        line = gateway.line
    terms = {"url": line and line.url, "folder": place.cwd, "dry_run": options.dry_run}
    if options.resume is None:
        intent = check_intent(" ".join(options.intent))
        task = place.environment.get("INTERLOCK_TASK") or None if options.task is None else options.task
        site = Site(home, place, line, task)
        if options.on is not None:
            site.move_to(options.on)
        trail = Trail.begin(home, place, tell)
    else:
        id = home.find(options.resume).id
        stack.enter_context(home.locked(id))  # so that of two, only one goes on
        trail = Trail.read(home, id, tell)
        began = _resumable(trail, terms)
        options.dry_run, site = began["dry_run"], Site(home, place, line, began["task"])
        site.node = trail.notes[-1].facts["node"]
    council = Council(home, policy, site, trail, options.max_tokens)
    runner = _Runner(place, site, options, council.mark)
    request = Request(site, council, trail, runner.run, options.max_steps)
    if options.resume is None:
        request.begin(intent, is_placed=options.here or options.on is not None, **terms)
    else:
        request.resume(options.wait)
    return trail


def _resumable(trail: Trail, terms: Mapping[str, object]) -> dict[str, Any]:
    began, last, short = trail.notes[0].facts, trail.notes[-1], trail.id[:12]
    if last.stage != "end" or last.facts["outcome"] not in WAITING:
        raise InterlockError(f"{short} awaits no one", hint=f"See `interlock ask --show {short}`.")
    if any(
        began[name] != terms[name] and began[name] != scrub(str(terms[name])) for name in ("url", "folder")
    ):
        flags = f"with --url {began['url']}" if began["url"] else "without --url"
        raise InterlockError(f"{short} began elsewhere", hint=f"Resume it in {began['folder']}, {flags}.")
    return began


class _Runner:
    """Each command is an `interlock run` of its own, so the gate treats it as it does any other."""

    def __init__(self, place: Place, site: Site, options: _Options, user: str) -> None:
        self._place, self._site, self._options, self._user = place, site, options, user
        self._partial = {1: b"", 2: b""}

    def run(self, command: str) -> dict[str, Any]:
        place, site, given = self._place, self._site, self._options
        flags = {"agent": AGENT, "url": given.url, "ca-file": given.ca_file, "token-file": given.token_file}
        options = RunOptions(wait=given.wait, dry_run=given.dry_run, user=self._user, most_bytes=_MOST_BYTES)
        if site.task:
            options["task"] = site.task
        if site.node:
            flags |= {"on": site.node, "sign-with": given.sign_with}
        launch = Launch(place.state, place.cwd, {"INTERLOCK_TASK": ""}, flags)
        try:
            report = Run(launch, None, command, options).finish(self._print)
        finally:
            for stream, rest in self._partial.items():
                self._print(stream, b"\n" * bool(rest))
        if report.signal == signal.SIGINT:
            raise KeyboardInterrupt
        return msgspec.structs.asdict(report) | {
            "changes": msgspec.structs.asdict(report.changes),
            "output": report.stdout + report.stderr,
        }

    def _print(self, stream: int, data: bytes) -> None:
        """A model chooses what its command prints, so that stays text too."""
        *lines, rest = (self._partial[stream] + data).split(b"\n")
        if len(rest) > _LONGEST_LINE:
            lines, rest = [*lines, rest], b""
        self._partial[stream] = rest
        if lines and not (stream == 1 and self._options.as_json):
            texts = (visible(os.fsdecode(line.removesuffix(b"\r")), keep="\t") for line in lines)
            with suppress(BrokenPipeError):
                click.echo("\n".join(texts), err=stream == 2)
