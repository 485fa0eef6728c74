"""How a route is declared. Dispatch, access and the OpenAPI document all follow from that one declaration."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, TypeVar, get_args, get_type_hints

from msgspec import Meta
from starlette.routing import compile_path

from interlock.gate.identity.agents import Role

Handler = TypeVar("Handler", bound=Callable[..., Any])

EVERYONE: tuple[Role, ...] = get_args(Role)
PROPOSERS: tuple[Role, ...] = ("agent", "admin")
APPROVERS: tuple[Role, ...] = ("approver", "admin")
OVERSEERS: tuple[Role, ...] = ("approver", "auditor", "admin")
ADMINS: tuple[Role, ...] = ("admin",)
STRANGERS: tuple[Role, ...] = ()
"""For the ways in to the dashboard, whose handlers check a credential of their own kind."""
JSON = "application/json"

Count = Annotated[int, Meta(ge=0, le=2**53 - 1)]
Name = Annotated[str, Meta(min_length=1, max_length=4096, pattern="^[^\\x00]*$")]


class Route:
    """A handler takes the `Call`, and by name the path's parameters, a `body` and a `query`.

    Their annotations are the types to decode, and the return annotation is the answer's. A handler with
    another `media` type returns a Starlette response. A plain function runs on a worker thread, so only
    a handler that never blocks may be a coroutine.
    """

    def __init__(
        self,
        method: str,
        path: str,
        roles: Collection[Role],
        handler: Callable[..., Any],
        media: str,
        headers: Mapping[str, Any],
        room: int,
    ) -> None:
        self.method, self.path, self.roles, self.handler = method, path, roles, handler
        self.media, self.headers, self.room = media, headers, room
        self.name = f"{method} {path}"
        self.pattern, _, names = compile_path(path)
        types = get_type_hints(handler, include_extras=True)
        self.parameters = {name: types[name] for name in names}
        self.body, self.query, self.answer = types.get("body"), types.get("query"), types["return"]
        self.blocks = not inspect.iscoroutinefunction(handler)


class Routes(list[Route]):
    """One topic's routes: `@routes("POST", "/v1/things/{id}", ADMINS)` adds one."""

    def __call__(
        self,
        method: str,
        path: str,
        roles: Collection[Role],
        *,
        media: str = JSON,
        headers: Mapping[str, Any] | None = None,
        room: int = 0,
    ) -> Callable[[Handler], Handler]:
        """`headers` gives the types of the optional request headers that the handler reads.

        A body of up to `room` bytes is taken even where the gateway's limit is lower.
        """

        def declare(handler: Handler) -> Handler:
            self.append(Route(method, path, roles, handler, media, headers or {}, room))
            return handler

        return declare
