"""A gateway, as the machine that refers its runs to it knows it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct

from interlock.formats.secrets import is_secret_variable, learn
from interlock.gate.running.request import Request
from interlock.model.errors import InterlockError
from interlock.model.proposal import Status

if TYPE_CHECKING:
    from interlock.gate.remote.referral import Referral


_SHORTEST_SECRET = 8


class Line(Protocol):
    """The way to a gateway. Its methods raise an InterlockError when there is no usable answer."""

    url: str
    token: str

    def request(self, method: str, path: str, body: Any = None, type: Any = Any, **options: Any) -> Any: ...

    def wait(self, id: str, seconds: float) -> Status: ...


class _Identity(Struct):
    name: str


class Gateway:
    node: str | None = None
    """This machine's name, if it is a node and the gateway has sent the work."""
    order: str | None = None
    """In that case, the gateway's id for the run."""
    marks: Mapping[str, str] = {}
    """What else the action's `args` say, so that an approval fits nothing else."""

    def __init__(self, line: Line, token_file: str) -> None:
        self.line, self.token_file = line, token_file
        self.failure: InterlockError | None = None

    def agent(self, unless_known: str) -> str:
        """Whose token it is. Without an answer, the run is recorded as denied under the other name."""
        try:
            name: str = self.line.request("GET", "/v1/me", None, _Identity).name
        except InterlockError as error:
            self.failure, name = error, unless_known
        return name

    def referral(self, request: Request, task: str | None) -> "Referral":
        """The `task` is one of the gateway's."""
        from interlock.gate.remote.referral import Referral

        return Referral(self, request, task)

    @contextmanager
    def guarding(self, environment: Mapping[str, str]) -> Iterator[dict[str, str]]:
        """Gives the variables without the token. Meanwhile it and their secrets are scrubbed."""
        secrets = [value for name, value in environment.items() if is_secret_variable(name, value)]
        learn(
            __name__,
            [os.fsencode(each) for each in (self.line.token, *secrets) if len(each) >= _SHORTEST_SECRET],
        )
        try:
            yield {name: value for name, value in environment.items() if self.line.token not in value}
        finally:
            learn(__name__, [])
