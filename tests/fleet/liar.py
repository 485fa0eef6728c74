"""A gateway that has the real keys and says whatever a test wants, to a real node on loopback."""

import asyncio
import os
import socket
import threading
from collections import defaultdict
from functools import partial

from fleet_lab import Node, until
from harness import Project, make_removable
from msgspec.structs import replace

from interlock.fleet import envelope, messages, roster
from interlock.fleet.link import dialling
from interlock.fleet.link.hub import Hub
from interlock.fleet.messages import Deliver, Enquire, Fate, Noted
from interlock.fleet.roster import enrolment
from interlock.fleet.watch import exchange
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.remote.wire import Passage, Ruling
from interlock.model.errors import InterlockError

NAME = "web-1"
ALLOW = Ruling(id="", verdict="allow", reasons=())


class Liar:
    """It has no policy. `ruling` and `passage` are its answers to whatever the node refers."""

    def __init__(self, root, policy="", *flags):
        self.root, self.flags = root, flags
        project = Project(root / "gateway")
        self.place = Place.of(str(project.path), project.env)
        self.home = Home.of(self.place)
        self.node = Node(self, NAME)
        self.node.project.policy(policy)
        self.outcomes, self.chunks, self.referred = {}, defaultdict(dict), []
        self.behave()

    def behave(self):
        self.ruling, self.passage, self.takes_outcomes = ALLOW, Passage(), True
        self.cuts = []
        """The kinds of message, in turn, on whose arrival it ends the link."""

    def __enter__(self):
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setblocking(False)
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        ready = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(listener, address, ready)])
        self._thread.daemon = True
        self._thread.start()
        assert ready.wait(60)
        invitation = enrolment.invite(self.home, self.place, NAME, {}, addresses=[address])
        asyncio.run(dialling.join(self.node.home, invitation))
        self.start_node()
        return self

    def __exit__(self, *_):
        self.node.stop()
        self._loop.call_soon_threadsafe(self._done.set)
        self._thread.join()
        make_removable(self.root)
        assert "Traceback" not in self.node.log(), self.node.log()

    def start_node(self):
        self.node.start("start", *self.flags)

    async def _serve(self, listener, address, ready):
        self._loop, self._done = asyncio.get_running_loop(), asyncio.Event()
        self.hub = hub = Hub(self.place, [listener], [address], lambda *words, **fields: None)
        for kind, handler in (
            (messages.Output, self._output),
            (messages.Outcome, self._outcome),
            (messages.ReferChanges, lambda _, asked: self.referred.append(asked) or self.ruling),
            (messages.ReferDial, lambda _, asked: self.referred.append(asked) or self.passage),
        ):
            hub.handlers.on(kind, partial(self._unless_cut, handler))
        exchange.serve(hub)
        async with hub.serving():
            ready.set()
            await self._done.wait()
        listener.close()

    def _unless_cut(self, handler, link, message):
        if self.cuts[:1] != [type(message)]:
            return handler(link, message)
        del self.cuts[0]
        return link.close()

    def _output(self, link, output):
        self.chunks[output.run][output.number] = output
        return Noted()

    def _outcome(self, link, outcome):
        if not self.takes_outcomes:
            raise InterlockError("not now")
        self.outcomes[outcome.run] = outcome
        return Noted()

    def ask(self, message, reply):
        link = until(lambda: (link := self.hub.links.get(NAME)) and link.is_up and link)
        return asyncio.run_coroutine_threadsafe(link.ask(message, reply, 60), self._loop).result()

    def cut_link(self):
        link = self.hub.links[NAME]
        self._loop.call_soon_threadsafe(link.close)
        until(lambda: not link.is_up)

    def envelope(self, script=None, node=NAME, agent="bot", **what):
        return envelope.new_envelope(
            envelope.new_order(node, agent, script=script, **what), os.urandom(32).hex()
        )

    def anew(self, letter, **changes):
        """The same order in another envelope."""
        return replace(envelope.new_envelope(letter.order, os.urandom(32).hex()), **changes)

    def seal(self, letter):
        return envelope.seal(letter, self.home.ledger.sign)

    def send(self, letter):
        sealed = letter if isinstance(letter, envelope.Sealed) else self.seal(letter)
        return self.ask(Deliver(sealed=sealed), Fate)

    def enquire(self, letter):
        return self.ask(Enquire(run=letter.run, issued=letter.issued), Fate)

    def outcome(self, letter):
        """Once it has come, with a receipt that verifies."""
        outcome = until(lambda: self.outcomes.get(letter.run), explain=self.node.log)
        messages.check_receipt(outcome, self.seal(letter).id, roster.find(self.home, NAME).ledger_key)
        return outcome

    def carry_out(self, letter):
        fate = self.send(letter)
        assert fate.state == "running", fate
        return self.outcome(letter)

    def run(self, script=None, **what):
        return self.carry_out(self.envelope(script, **what))

    def output(self, run, stream=1):
        chunks = sorted(self.chunks[run].copy().items())
        return b"".join(chunk.data for _, chunk in chunks if chunk.stream == stream)


def rules(outcome):
    return [reason.rule for reason in outcome.result.reasons if reason.verdict != "allow"]
