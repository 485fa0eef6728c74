"""Routes that show an approver what awaits them, and turn an answer into a rule."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from interlock.gate import inbox, remember
from interlock.gate.reading.history import story
from interlock.model.proposal import Status
from interlock.server.call import Call
from interlock.server.route import ADMINS, OVERSEERS, Count, Name, Routes

routes = Routes()
Key = Annotated[str, Meta(max_length=16_384)]
PageSize = Annotated[int, Meta(ge=1, le=1000)]


class InboxQuery(Struct, forbid_unknown_fields=True):
    after: Count = 0
    limit: PageSize = 200


class TreeQuery(Struct, forbid_unknown_fields=True):
    """`flat` lists every file at any depth, in place of one folder."""

    folder: Key = ""
    flat: bool = False
    offset: Count = 0
    limit: PageSize = 200


class DiffQuery(Struct, forbid_unknown_fields=True):
    file: Key
    offset: Count = 0
    limit: Annotated[int, Meta(ge=1, le=20_000)] = 2000


class Terms(Struct, forbid_unknown_fields=True, rename={"excepted": "except"}):
    """`shown` is the item's own subject."""

    shown: Name
    excepted: tuple[Name, ...] = ()
    remember: bool = False


class Covered(Struct):
    subject: str


class DraftQuery(Struct, forbid_unknown_fields=True):
    any_arguments: bool = False


class Adoption(Struct, forbid_unknown_fields=True):
    """`digest` is the draft's, and `subject` the item's."""

    digest: Name
    subject: Name
    any_arguments: bool = False
    confirm: str | None = None


def _spelt(name: str) -> str:
    """JSON cannot carry a byte that is not UTF-8, and two such names must not look alike."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _sendable(node: inbox.Node) -> inbox.Node:
    leave_out = node.leave_out if _spelt(node.leave_out or "") == node.leave_out else None
    return replace(node, path=_spelt(node.path), name=_spelt(node.name), leave_out=leave_out)


@routes("GET", "/v1/inbox", OVERSEERS)
def list_inbox(call: Call, query: InboxQuery) -> inbox.Lines:
    """List what awaits a person, oldest first."""
    return inbox.items(call.home, query.after, query.limit)


@routes("GET", "/v1/inbox/{id}", OVERSEERS)
def show_item(call: Call, id: str) -> inbox.Item:
    """Show any action as an approver sees it."""
    row = call.find(id)
    return inbox.item(call.home, call.place_of(row), row)


@routes("POST", "/v1/inbox/{id}/subject", OVERSEERS)
def work_out_subject(call: Call, id: str, body: Terms) -> Covered:
    """The subject of a yes that leaves paths out, or remembers a host. Nothing is recorded."""
    row = call.find(id)
    ballot = inbox.terms(
        call.home, call.place_of(row), row, body.shown, body.excepted, remember=body.remember
    )
    return Covered(ballot.subject)


@routes("GET", "/v1/inbox/{id}/tree", OVERSEERS)
def show_tree(call: Call, id: str, query: TreeQuery) -> inbox.Tree:
    """One folder of the files that an action changes, lost work first."""
    row = call.find(id)
    if query.flat:
        tree = inbox.all_files(call.home, row, query.offset, query.limit)
    else:
        tree = inbox.tree(call.home, row, query.folder, query.offset, query.limit)
    return replace(tree, entries=list(map(_sendable, tree.entries)))


@routes("GET", "/v1/inbox/{id}/diff", OVERSEERS)
def show_file_diff(call: Call, id: str, query: DiffQuery) -> inbox.DiffPage:
    """One file's diff, with secrets masked."""
    page = inbox.file_diff(call.home, call.find(id), query.file, query.offset, query.limit)
    hunks = [
        replace(hunk, lines=[replace(line, text=_spelt(line.text)) for line in hunk.lines])
        for hunk in page.hunks
    ]
    return replace(page, path=_spelt(page.path), hunks=hunks)


@routes("GET", "/v1/inbox/{id}/rule", ADMINS)
def draft_rule(call: Call, id: str, query: DraftQuery) -> remember.Draft:
    """The narrowest rule that would have let the action through, or why there is none."""
    row = call.find(id)
    return remember.draft(call.home, call.place_of(row), row, any_arguments=query.any_arguments)


@routes("POST", "/v1/inbox/{id}/rule", ADMINS)
def save_rule(call: Call, id: str, body: Adoption) -> Status:
    """Approve the action, and add the rule that was shown to the policy."""
    row = call.find(id)
    call.action = row.id
    remember.save(
        call.home,
        call.place_of(row),
        row,
        body.digest,
        any_arguments=body.any_arguments,
        by=call.by,
        subject=body.subject,
        confirm=body.confirm,
    )
    return story(call.home, call.find(row.id)).status
