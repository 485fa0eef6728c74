"""What `review` shows of an item, its files, a diff and a drafted rule."""

from collections.abc import Collection, Iterator, Sequence

from interlock.cli.review.layout import Row, clip, fold, squeeze, wrap
from interlock.cli.terminal import local_minute
from interlock.gate.inbox import Counts, DiffPage, Item, Node, Tree
from interlock.gate.inbox.view import Consequence, Reason
from interlock.gate.reading.diff import NO_NEWLINE
from interlock.gate.reading.explain import count, describe_cost, describe_reached
from interlock.gate.remember import Draft
from interlock.model.change import is_within

_RISK_COLOURS = {"low": "green", "medium": "yellow"}
_SIGN_COLOURS = {"+": "green", "-": "red"}
_SIGNS = {"created": "+", "modified": "~", "deleted": "-", None: " "}
_MEANINGS = {
    "stage": "It has run. Its changes are held.",
    "command": "It has not run.",
    "call": "It has not been called.",
    "host": "A command wants to reach it.",
}


def _label(name: str) -> str:
    return name.ljust(7)


def describe_counts(counts: Counts) -> str:
    numbers = {
        "with LOST work": counts.lost,
        "deleted": counts.deleted,
        "modified": counts.modified,
        "created": counts.created,
        "in git": counts.git,
    }
    return ", ".join(f"{number:,} {what}" for what, number in numbers.items() if number) or "no changes"


def verdict(item: Item, width: int) -> list[Row]:
    """The two rows that stay on every screen of the overview."""
    colour = _RISK_COLOURS.get(item.risk or "", "red")
    return [
        clip(f"{_label('Risk')}{item.risk or 'unknown'}", width, colour, bold=True),
        clip(f"{_label('Undo')}{item.undo}. {item.undo_note}", width, None if item.undo == "yes" else "red"),
    ]


def parts(item: Item, first: Tree, left_out: Collection[str], width: int) -> list[list[Row]]:
    """The rest of the overview. `first` has the files that matter most."""
    found = [
        *(_who(item, width), _warnings(item, width), _demands(item, width), [Row()]),
        *(_text(item, width), [Row()]),
        *(_reason(reason, width) for reason in item.reasons),
        *(_besides(item, width), [Row()], _files(item, first, left_out, width)),
    ]
    return [rows for part in found if (rows := list(part))]


def _who(item: Item, width: int) -> Iterator[Row]:
    yield from wrap(item.agent, width, _label("Agent"))
    yield from wrap(item.workspace, width, _label("In"))
    folder = item.cwd if item.cwd != item.workspace else None
    for name, value in (("Folder", folder), ("For", item.user), ("Task", item.task and item.task[:12])):
        yield from wrap(value or "", width, _label(name))
    if item.cost:
        yield from wrap(describe_cost(item.cost), width, _label("Cost"))


def _warnings(item: Item, width: int) -> Iterator[Row]:
    warnings = [*filter(None, [item.blocked]), *item.caveats]
    for warning in warnings + ([describe_reached(item.sent)] if item.sent else []):
        yield from wrap(warning, width, _label("Mind"), "red")


def _demands(item: Item, width: int) -> Iterator[Row]:
    for sentence in item.demanded:
        yield from wrap(sentence, width, _label("Needs"), "yellow")


def _text(item: Item, width: int) -> Iterator[Row]:
    status = f" Exit status {item.exit_code}." if item.exit_code else ""
    until = f" Expires {local_minute(item.ballot.expires)}." if item.ballot and item.ballot.expires else ""
    yield clip(f"{_MEANINGS[item.kind]}{status}{until}", width, bold=True)
    tool = item.tool and (f"{item.tool} of {item.server}" if item.server else item.tool)
    for text in filter(None, (item.host, tool, item.command, item.arguments)):
        for line in squeeze(text.removesuffix("\n")).split("\n"):
            yield from fold(line, width, "│ ", "┆ ", "cyan")


def _effects(effects: Sequence[Consequence], more: int, width: int) -> Iterator[Row]:
    for effect in effects:
        yield from wrap(effect.text, width, "  - ", None if effect.reversible else "red")
    if more:
        yield clip(f"  and {more:,} more", width)


def _reason(reason: Reason, width: int) -> Iterator[Row]:
    yield from wrap(f"{reason.rule}: {reason.reason}" if reason.reason else reason.rule, width, "", "yellow")
    yield from _effects(reason.effects, reason.more, width)


def _besides(item: Item, width: int) -> Iterator[Row]:
    if item.besides:
        yield clip("It also:", width)
        yield from _effects(item.besides, item.more_besides, width)
    for note in (*item.panel, *item.notes):
        yield from wrap(note, width, _label("Note"))


def _files(item: Item, first: Tree, left_out: Collection[str], width: int) -> Iterator[Row]:
    if item.counts is None:
        return
    leaving = f"; leaving out {count(len(left_out), 'path')}" * bool(left_out)
    yield clip(f"{describe_counts(item.counts)}{leaving}", width, bold=True)
    # Of git's own files, only hooks and settings say more than its refs do.
    telling = (node for node in first.entries if node.leave_out or not node.git)
    yield from (entry(node, node.path, left_out, width) for node in telling)
    if first.next is not None:
        yield clip(f"    and {first.total - first.next:,} more: press f", width)
    for move in first.refs:
        old, new = ((value or "nothing")[:40] for value in (move.old, move.new))
        yield from wrap(f"{move.name}: {_short(old)} becomes {_short(new)}", width, _label("Git"))
    for sentence in [f"and {first.more_refs:,} more refs"] * bool(first.more_refs) + first.git:
        yield from wrap(sentence, width, _label("Git"))


def _short(value: str) -> str:
    return value if value.startswith("ref") else value[:10]


def is_left_out(node: Node, left_out: Collection[str]) -> bool:
    return any(is_within(node.leave_out or "", path) for path in left_out)


def entry(node: Node, name: str, left_out: Collection[str], width: int, *, chosen: bool = False) -> Row:
    """What is known of it comes before its name, which cannot then pass for that."""
    kept = is_left_out(node, left_out)
    mark = "left out" if kept else "LOST" if node.counts.lost else ""
    below = f"/  ({describe_counts(node.counts)})" if node.opens else "/" * (node.kind == "folder")
    text = f"{'>' if chosen else ' '}{mark:>8} {_SIGNS[node.change]} {squeeze(name)}{below}"
    colour = None if kept else "red" if node.counts.lost else _SIGN_COLOURS.get(_SIGNS[node.change])
    return clip(text, width, colour, bold=chosen)


def diff(page: DiffPage, width: int) -> list[Row]:
    rows = fold(page.path, width, "File ", "     ")
    rows += [row for note in page.notes for row in wrap(note, width, "Note ", "yellow")]
    digits = max((len(str(hunk.lines[-1].old or hunk.lines[-1].new)) for hunk in page.hunks), default=0)
    for hunk in page.hunks:
        rows.append(clip(hunk.header, width, "cyan"))
        for line in hunk.lines:
            numbers = f"{line.old or '':>{digits}} {line.new or '':>{digits}} " * (width >= 50)
            margins = f"{numbers}{line.sign}", f"{' ' * len(numbers)}┆"
            rows += fold(line.text.expandtabs(4), width, *margins, _SIGN_COLOURS.get(line.sign))
            rows += [] if line.newline else [clip(NO_NEWLINE, width)]
    return rows


def rule(draft: Draft, width: int) -> list[Row]:
    if draft.toml is None:
        return wrap(f"No rule can be made. {draft.refusal}", width, "", "red")
    return [
        *wrap(f"This is added to {draft.file}, and the action is approved:", width),
        Row(),
        *(row for line in draft.toml.splitlines() for row in fold(line, width, "│ ", "┆ ", "cyan")),
        Row(),
        *(row for sentence in draft.covers for row in wrap(sentence, width, "- ")),
    ]
