"""Routes for tasks."""

from msgspec import Struct

from interlock.gate import tasks
from interlock.gate.rules.policies import policy_for
from interlock.gate.tasks import Draft, TaskError, View
from interlock.model.errors import PolicyError
from interlock.model.receipt import Receipt
from interlock.server.call import Call
from interlock.server.route import EVERYONE, PROPOSERS, Routes

routes = Routes()


class TaskSelection(Struct, forbid_unknown_fields=True):
    ended: bool = False


@routes("POST", "/v1/tasks", PROPOSERS)
def create_task(call: Call, body: Draft) -> View:
    """Grant a task. An agent can only make a sub-task of its own, by naming the `parent`."""
    call.manager()
    # First, so that an error of policy below is in the caller's patterns and not in the operator's file.
    policy_for(call.home, call.gateway.place)
    try:
        return tasks.create(call.home, call.gateway.place, body, by=call.who)
    except PolicyError as error:
        raise TaskError(str(error), hint=error.hint) from error


@routes("GET", "/v1/tasks", EVERYONE)
def list_tasks(call: Call, query: TaskSelection) -> list[View]:
    """List open tasks, newest first, and with `ended` the others too."""
    return tasks.listing(call.home, by=call.who, ended=query.ended)


@routes("GET", "/v1/tasks/{id}", EVERYONE)
def show_task(call: Call, id: str) -> View:
    """Show a task and what it has spent."""
    return tasks.show(call.home, id, by=call.who)


@routes("GET", "/v1/tasks/{id}/receipt", EVERYONE)
def task_receipt(call: Call, id: str) -> Receipt:
    """The signed record of a task's grant."""
    return tasks.receipt(call.home, id, by=call.who)


@routes("POST", "/v1/tasks/{id}/close", PROPOSERS)
def close_task(call: Call, id: str) -> View:
    """End a task and its sub-tasks."""
    return tasks.close(call.home, id, by=call.who)
