"""What a panel of models has said of an action, for the person who comes after it."""

from interlock.gate.reading.history import Story

_VERBS = {"approve": "says yes", "reject": "says no", "none": "gave no vote"}
_FINDINGS = {
    "approved": "The panel has approved this.",
    "advised": "The panel only advises here, so a person decides.",
    "no-quorum": "The panel has no quorum, so a person decides.",
    "incomplete": "The panel could not be shown all of this, so a person decides.",
    "too-large": "This is too large for the panel, so a person decides.",
    "repeated": "The panel was not asked: this came up before, and did not stand.",
    "objected": "The panel was not asked: there has been a no under this rule within the hour.",
    "limit": "The panel was not asked: it has had its sittings for this hour.",
    "busy": "The panel was not asked: it was busy with other questions under this rule.",
    "failed": "The panel could not finish, so a person decides.",
}


def describe_panel(told: Story) -> list[str]:
    """The reasons are a model's words, and may repeat an agent's."""
    lines = []
    for record in told.records:
        fields, details = record.fields, record.details or {}
        if record.kind == "opinion":
            said = f"{fields['by']} ({fields['model']}) {_VERBS[fields['answer']]}"
            lines.append(f"{said}: {details['reason']}" if details.get("reason") else f"{said}.")
        elif record.kind == "finding":
            lines.insert(0, f"{_FINDINGS[fields['finding']]} {details.get('problem', '')}".rstrip())
            lines += [f"{name} is benched, so its yes does not count." for name in fields.get("benched", ())]
    if any(record.kind == "sitting" for record in told.records) and not lines:
        return ["A panel was asked, and has not answered."]
    return lines
