"""Routes for earned autonomy, and for the record of the panels' members."""

from msgspec import Struct

from interlock.autonomy import promotion, record, suggest
from interlock.autonomy.grants import Issued
from interlock.autonomy.suggest import Suggestions
from interlock.gate.rules.policies import policy_for
from interlock.model.approval import member_name
from interlock.server.call import Call
from interlock.server.route import ADMINS, APPROVERS, OVERSEERS, Name, Routes

routes = Routes()


class Promotion(Struct, forbid_unknown_fields=True):
    """`digest` is that of the scope as it was shown."""

    agent: Name
    rule: Name
    digest: Name


class CertificateLine(Struct):
    id: str
    agent: str
    rule: str
    scope: list[str]
    expires: int
    ended: str | None


class MemberLine(Struct):
    name: str
    model: str
    agreed: int
    overturned: int
    overruled: int
    benched: bool


def _line(issued: Issued) -> CertificateLine:
    expires = issued.certificate.expires if issued.certificate else 0
    return CertificateLine(issued.id, issued.agent, issued.rule, issued.scope.lines(), expires, issued.ended)


@routes("GET", "/v1/autonomy/suggestions", OVERSEERS)
def suggest_promotions(call: Call) -> Suggestions:
    """Show where the questions come from, and what could be promoted."""
    return suggest.suggest(call.home, call.gateway.place)


@routes("GET", "/v1/autonomy/certificates", OVERSEERS)
def list_certificates(call: Call) -> list[CertificateLine]:
    """List the certificates in force."""
    return [_line(each) for each in suggest.in_force(call.home, call.gateway.place)]


@routes("POST", "/v1/autonomy/certificates", ADMINS)
def promote_agent(call: Call, body: Promotion) -> CertificateLine:
    """Let an agent pass an ask rule without a person, in the scope that it has earned."""
    home, by = call.home, call.manager()
    place = suggest.place_of(home, call.gateway.place, record.verified(home), body.agent, body.rule)
    return _line(promotion.promote(home, place, body.agent, body.rule, by=by, shown=body.digest))


@routes("POST", "/v1/autonomy/certificates/{id}/revoke", APPROVERS)
def revoke_certificate(call: Call, id: Name) -> CertificateLine:
    """End a certificate, so that its rule asks again."""
    return _line(promotion.revoke(call.home, id, by=call.by))


@routes("GET", "/v1/autonomy/members", OVERSEERS)
def list_panel_members(call: Call) -> list[MemberLine]:
    """Show how often people have agreed with each member of a panel."""
    from interlock.review.panel import reputation

    home, lines = call.home, []
    policy = policy_for(home, call.gateway.place)
    undone = reputation.undone(home) if policy.panels else {}
    for panel in policy.panels.values():
        known = reputation.reputations(home, panel.name, undone)
        for member in panel.members:
            name, model = member_name(panel.name, member.name), policy.models[member.model].model
            its = known[name, model]
            lines.append(MemberLine(name, model, its.agreed, its.overturned, its.overruled, its.is_benched))
    return lines
