"""An agent card, as it holds for the endpoint."""

from interlock.a2a.protocol import VERSION, Json

# These describe a way around the endpoint, in 1.0 or 0.3, or vouch for the card as it was.
_DROPPED = frozenset(
    """signatures securityRequirements security url additionalInterfaces preferredTransport protocolVersion
    supportsAuthenticatedExtendedCard""".split()
)


def _kept(members: Json) -> Json:
    return {key: value for key, value in members.items() if key not in _DROPPED}


def governed(card: Json, url: str) -> Json:
    scheme = {"scheme": "Bearer", "description": "A token from `interlock agent add`."}
    return _kept(card) | {
        "supportedInterfaces": [
            {"url": url, "protocolBinding": binding, "protocolVersion": VERSION}
            for binding in ("JSONRPC", "HTTP+JSON")
        ],
        "capabilities": card["capabilities"] | {"pushNotifications": False, "extendedAgentCard": False},
        "skills": [_kept(skill) for skill in card.get("skills") or ()],
        "securitySchemes": {"interlock": {"httpAuthSecurityScheme": scheme}},
        "securityRequirements": [{"schemes": {"interlock": {"list": []}}}],
    }
