"""Agent frameworks accept a governed function, and their contexts are left out."""

import asyncio
import threading
from typing import Annotated

import pytest

from interlock.gate.reading.history import stories

pytestmark = [
    pytest.mark.slow,  # to import
    pytest.mark.interlock_policy('[[rule]]\nid = "r"\nverdict = "allow"\ntool = "refund"'),
]


def recorded(gate):
    return next(stories(gate._door.home)).action.args


def test_langgraph(interlock_gate):
    from langchain_core.messages import AIMessage
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import InjectedToolCallId, tool
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.prebuilt import InjectedState, ToolNode, ToolRuntime

    @tool
    @interlock_gate.tool
    def refund(
        order: "str",
        config: RunnableConfig,
        runtime: ToolRuntime,
        state: Annotated[dict, InjectedState],
        call: Annotated[str, InjectedToolCallId],
        cents: int = 5,
    ) -> str:
        """Pays back."""
        return f"{order} {call}"

    assert (refund.description, list(refund.args)) == ("Pays back.", ["order", "cents"])
    graph = StateGraph(MessagesState).add_node("tools", ToolNode([refund])).set_entry_point("tools").compile()
    message = AIMessage("", tool_calls=[{"name": "refund", "args": {"order": "A1"}, "id": "c1"}])
    assert graph.invoke({"messages": [message]})["messages"][-1].content == "A1 c1"
    assert recorded(interlock_gate) == {"order": "A1", "cents": 5}


def test_openai_agents(interlock_gate):
    from agents import RunContextWrapper, function_tool
    from agents.tool_context import ToolContext

    @function_tool
    @interlock_gate.tool
    async def refund(ctx: RunContextWrapper[object], order: str) -> str:
        """Pays back."""
        return order

    assert (refund.description, list(refund.params_json_schema["properties"])) == ("Pays back.", ["order"])
    context = ToolContext(threading.Lock(), tool_name="refund", tool_call_id="c1", tool_arguments="")
    assert asyncio.run(refund.on_invoke_tool(context, '{"order": "A1"}')) == "A1"
    assert recorded(interlock_gate) == {"order": "A1"}
