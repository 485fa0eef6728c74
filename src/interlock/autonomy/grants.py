"""Certificates as the gate's source of grants, and as a participant in its transactions."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from interlock.autonomy import certificate_store, revocation
from interlock.autonomy.certificate import Certificate
from interlock.autonomy.certificate_store import Stored
from interlock.autonomy.scope import Extent
from interlock.gate.actions import MovedOnError, now_ms
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.rules.policies import read_policy
from interlock.gate.running.versions import VERSION, versions
from interlock.model.action import Action
from interlock.model.decision import Decision, Match
from interlock.model.effect import Effect
from interlock.model.errors import InterlockError, LedgerError
from interlock.policy import Policy
from interlock.store import Transaction

_places: dict[str, Place] = {}
"""By home, where a policy was last put in force. An action brings its own workspace."""


class Issued(Struct, frozen=True):
    """A certificate as it stands now."""

    id: str
    agent: str
    rule: str
    certificate: Certificate | None
    """None if it does not verify."""
    scope: Extent
    ended: str | None
    """Why it authorizes nothing."""


def standing(home: Home, row: Stored) -> Issued:
    """A revocation that is found on the way gets its record."""
    certificate, extent, why = None, Extent(), row.ended
    try:
        certificate, extent = certificate_store.opened(home, row)
        if why is None and (why := revocation.why_ended(home, row)):
            certificate_store.end(home, row, why)
        elif why is None:
            revocation.leave_mark(home, row)
    except LedgerError as error:
        why = why or str(error)
    return Issued(row.id, row.agent, row.rule, certificate, extent, why)


def listing(home: Home) -> list[Issued]:
    """Newest first. Put a policy in force beforehand, so that a change to a rule shows."""
    return [standing(home, row) for row in certificate_store.select(home)]


def _has_rule(policy: Policy, certificate: Certificate) -> bool:
    rule = policy.rule(certificate.rule)
    return rule is not None and rule.hash == certificate.rule_hash


def covers_now(extent: Extent, action: Action, effects: Sequence[Effect]) -> bool:
    """Where people were asked about a command's scripts, those must be as they were for one of the yeses."""
    if (form := extent.form_of(action)) is None:
        return False
    is_pinned = any(str(each.effect[0]).startswith(f"{VERSION} ") for each in form.effects)
    return form.allows([*effects, *(versions(action, effects) if is_pinned else ())])


def answering(
    home: Home, policy: Policy, action: Action, effects: Sequence[Effect], asking: Match
) -> str | None:
    for row in certificate_store.unended(home):
        if (row.agent, row.rule) != (action.agent, asking.rule):
            continue
        with suppress(LedgerError):
            certificate, extent = certificate_store.opened(home, row)
            if (
                (certificate.agent, certificate.rule) == (action.agent, asking.rule)
                and _has_rule(policy, certificate)
                and covers_now(extent, action, effects)
                and standing(home, row).ended is None
            ):
                return row.id
    if policy.settings.autonomy.automatic and (place := _places.get(home.path)):
        from interlock.autonomy.automatic import promote_if_earned

        here = replace(place, cwd=action.workspace, workspace=action.workspace)
        with suppress(InterlockError):  # then a person is asked
            issued = promote_if_earned(home, here, policy, action, effects, asking.rule)
            if issued and issued.certificate and not issued.ended and _has_rule(policy, issued.certificate):
                return issued.id
    return None


def notice(home: Home, place: Place, policy: Policy) -> None:
    """Revoke for good what a changed rule leaves behind, whether or not any action meets that rule."""
    _places[home.path] = place
    if policy in (known := home.switches.known()):
        return
    for row in certificate_store.unended(home):
        # One that cannot be read or ended now is not honoured either, since its rule's hash is compared.
        with suppress(InterlockError):
            certificate = certificate_store.opened(home, row)[0]
            if now_ms() >= certificate.expires:
                certificate_store.end(home, row, "it has expired")
            elif not _has_rule(policy, certificate):
                # This policy may be another project's, or older than the certificate.
                own = replace(place, cwd=certificate.workspace, workspace=certificate.workspace)
                if not _has_rule(read_policy(home, own), certificate):
                    certificate_store.end(home, row, "its rule has changed")
    known[policy] = True


def take_part(home: Home, decision: Decision) -> Callable[[Transaction], None] | None:
    """Under the write lock, no revocation can come between this look and the record."""
    if not decision.certificates:
        return None

    def confirm(tx: Transaction) -> None:
        for _, id in decision.certificates:
            rows, why = certificate_store.select(home, "id = ? AND ended IS NULL", id), "it was revoked"
            try:
                if rows and not (why := revocation.why_ended(home, rows[0]) or ""):
                    continue
            except LedgerError as error:
                why = str(error)
            raise MovedOnError(f"the certificate {id[:12]} no longer stands, since {why}")

    return confirm
