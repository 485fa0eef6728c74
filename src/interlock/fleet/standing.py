"""Where an action stands. An order's row does not say whether its node can still be heard."""

from interlock.gate.actions import Row, State
from interlock.gate.home import Home


def standing(home: Home, row: Row, state: State) -> tuple[State, str]:
    """`state`, unless it is an order that has not ended. With a remark."""
    if row.node and state == "allowed":
        from interlock.fleet.dispatch import queue, steps

        if (order := queue.get(queue.tables(home), row.id)) and order.state != "ended":
            now, problem = steps.standing(home, order)
            why = problem or f"The gateway has lost {order.node}, and will ask once it is back."
            return now, f"It may have run, or may still. {why}" * (now == "unknown")
    return state, ""
