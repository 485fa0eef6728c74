"""The parts of A2A 1.0 that the endpoint reads or writes. Every other member passes untouched."""

import os
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct

Json = dict[str, Any]
Shape = TypeVar("Shape", bound=Struct)
Id = Annotated[str, Meta(max_length=1024, pattern=r"^[^\x00]*\Z")]
Count = Annotated[int, Meta(ge=0)]

VERSION = "1.0"
TaskState = Literal[
    "TASK_STATE_UNSPECIFIED",
    "TASK_STATE_SUBMITTED",
    "TASK_STATE_WORKING",
    "TASK_STATE_INPUT_REQUIRED",
    "TASK_STATE_AUTH_REQUIRED",
    "TASK_STATE_COMPLETED",
    "TASK_STATE_FAILED",
    "TASK_STATE_CANCELED",
    "TASK_STATE_REJECTED",
]
UNSPECIFIED, SUBMITTED, WORKING, _, AUTH_REQUIRED, COMPLETED, FAILED, CANCELED, REJECTED = get_args(TaskState)
ACTIVE = (UNSPECIFIED, SUBMITTED, WORKING)
UNSUCCESSFUL = (FAILED, CANCELED, REJECTED)
TERMINAL = (COMPLETED, *UNSUCCESSFUL)

# Each reason's JSON-RPC code, HTTP status and gRPC status.
_ERRORS = {
    "TASK_NOT_FOUND": (-32001, 404, "NOT_FOUND"),
    "TASK_NOT_CANCELABLE": (-32002, 400, "FAILED_PRECONDITION"),
    "PUSH_NOTIFICATION_NOT_SUPPORTED": (-32003, 400, "FAILED_PRECONDITION"),
    "UNSUPPORTED_OPERATION": (-32004, 400, "FAILED_PRECONDITION"),
    "CONTENT_TYPE_NOT_SUPPORTED": (-32005, 400, "INVALID_ARGUMENT"),
    "INVALID_AGENT_RESPONSE": (-32006, 500, "INTERNAL"),
    "EXTENSION_SUPPORT_REQUIRED": (-32008, 400, "FAILED_PRECONDITION"),
    "VERSION_NOT_SUPPORTED": (-32009, 400, "FAILED_PRECONDITION"),
    "INVALID_REQUEST": (-32600, 400, "INVALID_ARGUMENT"),
    "METHOD_NOT_FOUND": (-32601, 404, "NOT_FOUND"),
    "INVALID_PARAMS": (-32602, 400, "INVALID_ARGUMENT"),
    "INTERNAL_ERROR": (-32603, 500, "INTERNAL"),
    "JSON_PARSE": (-32700, 400, "INVALID_ARGUMENT"),
}
_REASONS = {code: reason for reason, (code, _, _) in _ERRORS.items()}


class A2AError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason

    @property
    def _details(self) -> list[Json]:
        kind = "type.googleapis.com/google.rpc.ErrorInfo"
        return [{"@type": kind, "reason": self.reason, "domain": "a2a-protocol.org"}]

    def as_rpc(self) -> Json:
        return {"code": _ERRORS[self.reason][0], "message": str(self), "data": self._details}

    def as_http(self) -> Json:
        _, code, status = _ERRORS[self.reason]
        return {"code": code, "status": status, "message": str(self), "details": self._details}


class RelayedError(A2AError):
    """The upstream agent's own answer."""

    def __init__(self, error: Json) -> None:
        code = error.get("code")
        super().__init__(
            _REASONS.get(code if isinstance(code, int) else 0, "INTERNAL_ERROR"), str(error.get("message"))
        )
        self._error = error

    def as_rpc(self) -> Json:
        return self._error


def no_push() -> A2AError:
    return A2AError(
        "PUSH_NOTIFICATION_NOT_SUPPORTED",
        "Push notifications would bypass Interlock. Use SubscribeToTask or GetTask.",
    )


class _Camel(Struct, rename="camel"):
    pass


class Part(_Camel):
    text: str | None = None


class Message(_Camel):
    message_id: Annotated[str, Meta(min_length=1)]
    parts: Annotated[list[Part], Meta(min_length=1)]
    task_id: Id | None = None
    context_id: Id | None = None
    reference_task_ids: Annotated[list[Id], Meta(max_length=1000)] | None = None


class Configuration(_Camel):
    history_length: Count | None = None
    return_immediately: bool | None = None
    task_push_notification_config: Any = None
    push_notification_config: Any = None
    """Its name in 0.3, which an agent that speaks both versions may still heed."""


class Send(_Camel):
    message: Message
    configuration: Configuration | None = None
    tenant: Literal[""] | None = None


class Lookup(_Camel):
    id: Id
    history_length: Count | None = None


class Listing(_Camel):
    context_id: Id = ""
    status: TaskState = "TASK_STATE_UNSPECIFIED"
    page_size: Annotated[int, Meta(ge=1, le=100)] = 50
    page_token: Annotated[str, Meta(pattern=r"^([0-9]{1,15}:[0-9a-f]{32})?\Z")] = ""
    history_length: Count | None = None
    status_timestamp_after: Annotated[datetime, Meta(tz=True)] | None = None
    include_artifacts: bool = False


def present(members: Any) -> Any:
    """In protobuf's JSON, a member that is null is one that is left out."""
    if not isinstance(members, dict):
        return members
    return {key: value for key, value in members.items() if value is not None}


def parse(params: object, shape: type[Shape]) -> Shape:
    try:
        parsed = msgspec.convert(present(params), shape, strict=False)
    except msgspec.ValidationError as error:
        raise A2AError("INVALID_PARAMS", str(error)) from error
    _check_spelling(params, parsed)
    return parsed


def _folded(key: str) -> str:
    return key.casefold().replace("_", "")


def _check_spelling(given: Any, parsed: object) -> None:
    """Protobuf also reads `task_id` as `taskId`, and Go ignores case: either would be a duplicate key."""
    if isinstance(parsed, list):
        for pair in zip(given, parsed, strict=True):
            _check_spelling(*pair)
    elif isinstance(parsed, _Camel):
        keys = dict(zip(parsed.__struct_encode_fields__, parsed.__struct_fields__, strict=True))
        proper = {_folded(key): key for key in keys}
        for key, value in given.items():
            if key in keys:
                _check_spelling(value, getattr(parsed, keys[key]))
            elif _folded(key) in proper:
                raise A2AError("INVALID_PARAMS", f"Spell `{key}` as `{proper[_folded(key)]}`.")


class _Said(_Camel):
    task_id: Id | None = None
    context_id: Id | None = None
    reference_task_ids: list[Id] | None = None


class _Status(_Camel):
    state: TaskState = "TASK_STATE_UNSPECIFIED"
    message: _Said | None = None


class _Update(_Said):
    status: _Status | None = None


class _Task(_Camel):
    id: Annotated[Id, Meta(min_length=1)]
    status: _Status
    context_id: Id | None = None
    history: list[_Said] | None = None
    artifacts: list[Json] | None = None


_EVENTS = {"task": _Task, "message": _Said, "statusUpdate": _Update, "artifactUpdate": _Update}


class Event(Struct, frozen=True):
    """One of the upstream's stream responses, with the ids that it has there."""

    kind: str
    whole: Json
    task: str
    context: str
    state: str | None

    @classmethod
    def of(cls, whole: Json) -> "Event":
        try:
            [kind] = (kind for kind in _EVENTS if whole.get(kind) is not None)
            body: Any = msgspec.convert(whole[kind], _EVENTS[kind])
        except ValueError as error:
            raise A2AError("INVALID_AGENT_RESPONSE", f"The agent's answer is not A2A 1.0: {error}") from error
        status = getattr(body, "status", None)
        task = body.id if kind == "task" else body.task_id
        return cls(kind, whole, task or "", body.context_id or "", status and status.state)

    def renamed(self, task: str, context: str, references: Callable[[list[str]], list[str]]) -> Json:
        """Give it the caller's ids, in place."""
        body = self.whole[self.kind]
        named = [body]
        if self.kind != "message":
            named.append((body.get("status") or {}).get("message"))
        if self.kind == "task":
            body["id"] = task
            named += body.get("history") or ()
        for each in filter(None, named):
            each["contextId"] = context
            if each.get("taskId"):
                each["taskId"] = task
            if each.get("referenceTaskIds"):
                each["referenceTaskIds"] = references(each["referenceTaskIds"])
        return self.whole


def new_id() -> str:
    return os.urandom(16).hex()


def timestamp(milliseconds: int) -> str:
    moment = datetime.fromtimestamp(milliseconds / 1000, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def as_updates(event: Json) -> Iterator[Json]:
    """A stream has a whole task only as its first event."""
    if (task := event.get("task")) is None:
        yield event
        return
    ids = {"taskId": task["id"], "contextId": task["contextId"]}
    for artifact in task.get("artifacts") or ():
        yield {"artifactUpdate": ids | {"artifact": artifact}}
    yield {"statusUpdate": ids | {"status": task["status"]}}
