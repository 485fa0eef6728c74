"""What the operator is told after answering."""

from interlock.gate.calls import pins
from interlock.gate.calls.door import Door
from interlock.gate.place import Place


def test_approving_a_changed_tool_promises_no_call(folder):
    door = Door(Place.of(str(folder.path), folder.env), "mcp")
    pins.screen(door, "shop", [{"name": "stock", "description": "Counts."}])
    question = pins.accept(door, "shop", {"name": "stock", "description": "Sells."})
    told = folder.interlock("approve", question.id).out
    assert "new definition is accepted" in told
    assert "may now run" not in told
