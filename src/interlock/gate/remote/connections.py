"""A connection of a referred run needs the word of the gateway and of this machine."""

from collections.abc import Callable, Sequence

from interlock.gate.access.connect import Connections
from interlock.gate.remote.referral import Referral
from interlock.gate.rules.policies import policy_for
from interlock.gate.running.request import Request
from interlock.model.decision import Decision, Match
from interlock.policy import Policy
from interlock.sandbox.proxy.destination import Destination, ProxyError


class Referred(Connections):
    def __init__(self, request: Request, referral: Referral, only: tuple[str, ...] | None) -> None:
        super().__init__(request, only)
        self._referral = referral
        self._answered: dict[str, Sequence[str]] = {}

    def permit(self, to: Destination, resolve: Callable[[], list[str]]) -> list[str]:
        policy = policy_for(self._home, self._request.place)
        # What is denied here uses up no approval there, and its name stays on this machine.
        if self._on_host(policy, to.host).verdict != "deny":
            self._refer(policy, to, None)
        found = super().permit(to, resolve)
        permitted = self._refer(policy, to, found)
        if found and not (found := [each for each in found if each in permitted]):
            raise ProxyError(403, f"The gateway permits no address of {to.host}.")
        return found

    def _refer(self, policy: Policy, to: Destination, addresses: Sequence[str] | None) -> Sequence[str]:
        passage = self._referral.dial(to.host, to.port, addresses)
        if passage.refusal:
            refusal = f"{passage.refusal} That is the word of the gateway, {self._referral.gateway.line.url}."
            with self._lock:
                decision = Decision("deny", (Match("gateway", "deny", "", ()),), policy.hash)
                self._record("connection", to, decision, None, refusal)
            raise ProxyError(403, refusal)
        self._answered[to.host] = passage.answered
        return passage.addresses

    def _decide(self, policy: Policy, host: str) -> Decision:
        return self._referral.left_of(super()._decide(policy, host), policy, self._answered.get(host, ()))
