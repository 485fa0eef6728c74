"""Puts the fleet's parts into a gateway."""

import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from interlock.fleet.dispatch.dispatcher import Dispatcher
from interlock.fleet.invitation import join_address, split_address
from interlock.server.call import Gateway


def open_hub(gateway: Gateway, listeners: Sequence[socket.socket], given: Sequence[str]) -> list[str]:
    """Returns the addresses that invitations will carry."""
    from interlock.fleet.link.hub import Hub

    host, port = listeners[0].getsockname()[:2]
    own = socket.gethostname() if host in ("0.0.0.0", "::") else host
    addresses = [join_address(*split_address(each)) for each in given] or [join_address(own, port)]
    gateway.hub = Hub(gateway.place, listeners, addresses, gateway.journal.note)
    return addresses


@asynccontextmanager
async def running(gateway: Gateway) -> AsyncIterator[None]:
    """Parts plug into the hub before it serves. A gateway without one may still share another's nodes."""
    async with AsyncExitStack() as stack:
        gateway.dispatcher = Dispatcher(gateway.home, gateway.place, gateway.hub)
        await stack.enter_async_context(gateway.dispatcher.serving())
        if hub := gateway.hub:
            from interlock.fleet.questions.courier import Courier
            from interlock.fleet.watch import exchange

            Courier(hub)
            exchange.serve(hub)
            await stack.enter_async_context(hub.serving())
        yield
