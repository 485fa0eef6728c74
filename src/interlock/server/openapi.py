"""Derives the OpenAPI document from the declared routes."""

import inspect
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any, Literal

import msgspec

from interlock.server.app import HEALTH
from interlock.server.call import PATIENCE, Call
from interlock.server.problems import Problem
from interlock.server.route import EVERYONE, JSON, Route, Routes

routes = Routes()
Json = dict[str, Any]


class Health(msgspec.Struct):
    status: Literal["ok"]


@routes("GET", "/openapi.json", EVERYONE)
def openapi(call: Call) -> Json:
    """This document."""
    return _document(call.gateway.routes)


def _parameters(route: Route) -> Iterator[tuple[str, str, Any, bool]]:
    """The place, name and type of each, and whether it is required."""
    yield from (("path", name, type, True) for name, type in route.parameters.items())
    yield from (("header", name, type, False) for name, type in route.headers.items())
    for field in msgspec.structs.fields(route.query) if route.query else ():
        yield "query", field.encode_name, field.type, field.required


def _document(declared: Sequence[Route]) -> Json:
    types: list[Any] = [Problem, Health, str]
    for route in declared:
        types += [route.body or str, route.answer if route.media == JSON else str]
        types += [type for _, _, type, _ in _parameters(route)]
    found, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    # Python's `\Z` is `$` in the patterns of JSON Schema, where it would mean the letter.
    found, components = msgspec.json.decode(msgspec.json.encode([found, components]).replace(rb'\\Z"', b'$"'))
    schemas = dict(zip(types, found, strict=True))

    def content(type: Any, media: str = JSON) -> Json:
        return {"content": {media: {"schema": schemas[type]} if media == JSON else {}}}

    # What is not even HTTP, such as a URL past 64 KiB, is refused in plain text.
    malformed = content(Problem)["content"] | {"text/plain": {}}

    def operation(route: Route) -> Json:
        summary, _, more = (inspect.getdoc(route.handler) or "").partition("\n\n")
        described: Json = {
            "operationId": route.handler.__name__,
            "summary": summary,
            "description": f"{more}\n\nRoles: {', '.join(route.roles) or 'none is needed'}.".strip(),
            "parameters": [
                {"in": place, "name": name, "required": required, "schema": _not_null(schemas[type])}
                for place, name, type, required in _parameters(route)
            ],
            "responses": {
                "200": {"description": "Done.", **content(route.answer, route.media)},
                "400": {"description": "The request is malformed.", "content": malformed},
                "4XX": {"description": "The request is refused.", **content(Problem)},
                "503": {"description": "The policy or the ledger cannot be used.", **content(Problem)},
            },
        }
        if PATIENCE.keys() <= route.headers.keys():
            described["responses"]["428"] = {
                "description": "A review panel may take more seconds than were offered. Nothing is recorded.",
                "headers": {name: {"schema": schemas[type]} for name, type in PATIENCE.items()},
                **content(Problem),
            }
        if route.body:
            described["requestBody"] = content(route.body)
        return described

    alive = {"200": {"description": "The gateway is running.", **content(Health)}}
    paths: Json = {HEALTH: {"get": {"operationId": "health", "security": [], "responses": alive}}}
    for route in declared:
        paths.setdefault(route.path, {})[route.method.lower()] = operation(route)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Interlock", "version": version("interlock")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _not_null(schema: Json) -> Json:
    """A parameter can be left out, but it cannot be null."""
    choices = [each for each in schema.get("anyOf", [schema]) if each != {"type": "null"}]
    return choices[0] if len(choices) == 1 else {"anyOf": choices}
