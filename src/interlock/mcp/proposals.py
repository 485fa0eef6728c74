"""Puts MCP requests into the gate's words."""

import os
import re
from collections.abc import Callable, Sequence
from urllib.parse import unquote

from interlock.gate.place import Place, real_path
from interlock.gate.rules.policies import context_at
from interlock.mcp.framing import Json, Message, member
from interlock.model.change import is_within
from interlock.model.effect import Effect
from interlock.model.proposal import Claim, Proposal

GOVERNED = {"tools/call": "name", "resources/read": "uri"}
"""The client's requests that are actions, each with the parameter that names its subject."""
Proposed = tuple[Proposal, Sequence[Effect] | None]


def is_well_formed(request: Message) -> bool:
    params = request.params
    subject = params.get(GOVERNED[request.method or ""])
    return isinstance(subject, str) and subject != "" and isinstance(params.get("arguments"), dict | None)


def of_client(
    request: Message, definition: Callable[[str], Json | None], place: Place, server: str, task: str | None
) -> Proposed:
    params = request.params
    if request.method == "resources/read":
        uri = params["uri"]
        proposal = Proposal(tool="resources/read", args={"uri": uri}, server=server, task=task)
        return proposal, _reading(uri, place)
    # Only what the server really says. By the specification's defaults every tool would be destructive.
    hints = member(definition(params["name"]), "annotations")
    destroys = hints.get("destructiveHint") is True and hints.get("readOnlyHint") is not True
    claims = (Claim("tool.destroy", target=params["name"]),) if destroys else ()
    args = params.get("arguments") or {}
    return Proposal(tool=params["name"], args=args, effects=claims, server=server, task=task), None


def of_server(request: Json, server: str, task: str | None) -> Proposed:
    """A request of either era. Its `_meta` is left out, since that differs on each retry."""
    method = str(request.get("method"))
    args = {key: value for key, value in member(request, "params").items() if key != "_meta"}
    proposal = Proposal(tool=method, args=args, server=server, task=task)
    return proposal, [Effect("server.request", target=method)]


def _reading(uri: str, place: Place) -> list[Effect]:
    """A rule about a file, or about credentials, also holds when the file is read as a resource."""
    paths = _files_of(uri, place)
    if not paths:
        return [Effect("resource.read", target=uri)]
    from interlock.effects.shell.credentials import is_credential, is_project_secret

    effects, context = [], context_at(place, place.cwd)
    for path in paths:
        traits = frozenset(() if is_within(path, place.workspace) else ("outside",))
        effects.append(Effect("resource.read", path, traits, target=uri))
        if is_project_secret(path, place.workspace) or is_credential(path, place.user_home, context):
            effects.append(Effect("secret.read", path, traits))
    return effects


def _files_of(uri: str, place: Place) -> list[str]:
    """Servers differ in how they read a `file:` URI. The usual reading counts, and any other that exists."""
    tidied = re.sub(r"^[\0- ]+|[\t\n\r]", "", uri).strip()
    if not tidied.lower().startswith("file:"):
        return []
    whole, rest = uri.partition(":")[2], tidied.partition(":")[2]
    cut = re.sub(r"(?is)^//(localhost(?=/))?|[?#].*", "", rest)
    # Many servers merely cut off `file://`, so what looks like a host is the start of a relative path.
    # Others parse the URI, as Python does or as a browser does, and drop the host.
    parsed = (re.sub(r"(?s)^//[^/]*|[?#].*", "", each) for each in (rest, rest.replace("\\", "/")))
    paths: list[str] = []
    for text in (cut, whole.removeprefix("//"), *parsed):
        for spelled in (unquote(text, errors="surrogateescape"), text):
            named = re.sub(r"^~(?=/|$)", lambda _: place.user_home, spelled.partition("\0")[0])
            joined = os.path.join(place.cwd, named)
            paths += [joined, os.path.normpath(joined)] if named or not paths else []
    usual, *others = map(real_path, dict.fromkeys(paths))
    return list(dict.fromkeys([usual, *filter(os.path.lexists, others)]))
