"""Takes waiting answers to the nodes whose links this gateway holds, and hears how their actions stand."""

import asyncio
from contextlib import suppress
from functools import partial

import msgspec

from interlock.fleet.link.hub import Hub
from interlock.fleet.link.link import Link, LinkLostError, RefusedError
from interlock.fleet.questions import arrival
from interlock.fleet.questions.messages import HostQuestion, Look, Sight
from interlock.fleet.watch import RetiredKeyError
from interlock.gate import actions, keys
from interlock.gate.admit import stop_for
from interlock.gate.identity import agents
from interlock.gate.inbox.picture import Picture
from interlock.gate.on_node import answers, copies
from interlock.gate.on_node.answers import NodeAnswer, Reply
from interlock.gate.on_node.copies import Standing
from interlock.model.approval import OPERATOR
from interlock.model.errors import InterlockError, LedgerError
from interlock.store import Transaction, signals

_RETRY_SECONDS = 1


class Courier:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._home = hub, hub.home
        self._store = copies.tables(hub.home)
        self._again: dict[Link, bool] = {}
        """The links that are being served, and whether more has come for each since."""
        hub.handlers.on(Standing, self._hear)
        hub.handlers.on(HostQuestion, self._show)
        hub.on_up.append(self._nudge)
        hub.alongside.append(self._follow)

    async def _hear(self, link: Link, standing: Standing) -> bool:
        return await asyncio.to_thread(arrival.update, self._home, link.node, standing)

    async def _show(self, link: Link, question: HostQuestion) -> bool:
        return await asyncio.to_thread(arrival.raised, self._home, self._hub.place, link.node, question)

    async def _follow(self) -> None:
        async for signal in signals.listen(self._store, copies.TOPIC):
            for name in list(self._hub.links) if signal is signals.MISSED else [signal.payload]:
                if link := self._hub.links.get(name):
                    self._nudge(link)

    def _nudge(self, link: Link) -> None:
        if link not in self._again:
            self._hub.spawn(self._serve(link))
        self._again[link] = True

    async def _serve(self, link: Link) -> None:
        try:
            while self._again[link] and link.is_up:
                self._again[link] = False
                try:
                    await self._round(link)
                except LedgerError:
                    self._again[link] = True
                    await asyncio.sleep(_RETRY_SECONDS)
        finally:
            del self._again[link]

    async def _round(self, link: Link) -> None:
        def find() -> tuple[list[tuple[str, NodeAnswer]], list[copies.Copy]]:
            return (
                answers.waiting(self._store, "state IN ('queued', 'sent') AND node = ?", link.node),
                copies.select(self._store, "stale = 1 AND node = ?", link.node),
            )

        waiting, stale = await asyncio.to_thread(find)
        for copy in stale:
            try:
                sight = await link.ask(Look(copy.theirs), Sight)
            except RefusedError:
                continue  # It is asked again when the node next connects, or has other news.
            await self._update(link, sight.standing, sight.picture)
        for id, answer in waiting:
            await self._deliver(link, id, answer)

    async def _update(self, link: Link, standing: Standing, picture: Picture | None = None) -> None:
        with suppress(RetiredKeyError):  # The node tells of each change by itself, until that is taken.
            await asyncio.to_thread(arrival.update, self._home, link.node, standing, picture)

    async def _deliver(self, link: Link, id: str, answer: NodeAnswer) -> None:
        """After a lost link it goes again. The node uses a signature once, and lands a stage once."""
        try:
            if not await asyncio.to_thread(self._store.write, partial(_reserve, id, answer)):
                return
            reply = await link.ask(answer, Reply)
        except (LinkLostError, LedgerError):
            raise
        except InterlockError as error:
            reply = Reply(problem=str(error), hint=error.hint)
        if reply.standing is not None and reply.standing.id == answer.id:
            await self._update(link, reply.standing)
        done = (
            "UPDATE node_answers SET state = 'done', reply = ? WHERE id = ?",
            (msgspec.json.encode(reply), id),
        )
        await asyncio.to_thread(self._store.write, lambda tx: tx.execute(*done))


def _reserve(id: str, answer: NodeAnswer, tx: Transaction) -> bool:
    """A yes that has waited is not passed on if it could no longer be given."""
    if answer.verb != "reject":
        is_operator = answer.by.startswith(f"{OPERATOR}:")
        row = actions.get(tx, answer.id) if answer.verb == "approve" else None
        if stop := (not is_operator and agents.obstacle(tx, answer.by)) or (row and stop_for(tx, row.agent)):
            raise InterlockError(f"the gateway has held it back ({stop.rule})", hint="Answer again.")
        if answer.evidence and not keys.is_usable(tx, answer.evidence.key):
            raise InterlockError("its key was revoked while it waited", hint="Answer again.")
    return bool(tx.execute("UPDATE node_answers SET state = 'sent' WHERE id = ?", (id,)))
