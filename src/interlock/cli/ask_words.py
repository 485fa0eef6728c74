"""A request's stages in words, as JSON and as an exit status."""

from typing import Any

from interlock.cli.run import AWAITING_APPROVAL, DENIED, OWN_FAILURE
from interlock.gate.reading.explain import count
from interlock.review.ask.trail import Note, Trail

_STATUSES = {
    "answered": 0,
    "unfulfilled": 1,
    "asked": AWAITING_APPROVAL,
    "held": AWAITING_APPROVAL,
    "denied": DENIED,
    "stopped": DENIED,
    "interrupted": 130,
}


def describe(note: Note, id: str, *, in_full: bool) -> list[str]:
    """Unless `in_full`, only what a person needs to follow the work."""
    facts, stage = note.facts, note.stage
    verdict = facts.get("verdict")
    if stage == "request":
        return [f"request {id[:12]}" + f": {facts['intent']}" * in_full]
    if stage == "end":
        return _ending(facts, id, note.step) or [facts["outcome"]] * in_full
    if stage == "draft":
        said = [facts["command"], *[f"(no draft: {facts['problem']})"] * (verdict == "failed")]
        return [f"{facts['member']}: {' '.join(filter(None, said))}"] * (in_full or verdict == "failed")
    if verdict == "failed":
        return [f"{stage}: {facts['problem']}"] * in_full
    if stage == "reasoner":
        now, *later = facts["plan"] or [None]
        return [] if now is None else [f"step {note.step}: {now}", *(f"then: {each}" for each in later)]
    if stage == "agreement":
        tally = f"{len(facts['members'])} of {facts['of']} agree"
        if verdict == "agreed":
            return [f"{tally} on: {facts['command']}"]
        return [f"the drafts differ: {tally}, and it takes {facts['quorum']} with no tie"]
    if stage == "triage":
        return [f"triage: {verdict}"] * in_full
    if stage == "gate":
        status = f", exit status {facts['exit_code']}" * (facts["exit_code"] is not None)
        changed = "".join(f", {number:,} {verb}" for verb, number in facts["changed"].items())
        line = f"{facts['outcome']} {facts['ran'][:12]}{status}{changed}"
        return [line] * (in_full or facts["outcome"] == "committed")
    return [f"{stage}: {verdict}. {facts['reason']}"] * (in_full or verdict != "passed")


def _ending(facts: dict[str, Any], id: str, steps: int) -> list[str]:
    outcome = facts["outcome"]
    if outcome in ("asked", "held"):
        return [f"Once that is answered, `interlock ask --resume {id[:12]}` goes on from this step."]
    if outcome == "previewed":
        return ["The dry run ends here, since later steps would need these changes."]
    if outcome == "denied":
        return [f"Step {steps} was denied or rejected, so the request ends here."]
    if outcome == "answered":
        return ["The model has answered by itself. Nothing was run or looked at."]
    if outcome == "unfulfilled":
        return ["The request was not fulfilled."]
    if outcome == "unclear":
        return ["The request is unclear, so nothing has run. Ask again, with the answer to this:"]
    if outcome in ("stopped", "failed", "interrupted"):
        first = f"{outcome}: {facts['problem']}" if "problem" in facts else outcome
        so_far = f"{count(steps, 'step')} had run before. See `interlock ask --show {id[:12]}`."
        return [*first.split("\n"), *facts.get("hint", "").splitlines(), *[so_far] * (steps > 0)]
    return []


def exit_status(trail: Trail) -> int:
    outcome = trail.notes[-1].facts.get("outcome")
    if outcome in ("done", "previewed"):
        return int(trail.steps[-1]["exit_code"] or 0)
    return _STATUSES.get(outcome or "", OWN_FAILURE)


def as_json(trail: Trail | None, problem: str | None = None) -> dict[str, Any]:
    """Without a `trail`, the request was refused before it began."""
    end = trail.notes[-1].facts if trail and trail.notes[-1].stage == "end" else {}
    return {
        "id": trail and trail.id,
        "outcome": end.get("outcome", "unfinished" if trail else "failed"),
        "node": end.get("node"),
        "answer": end.get("answer"),
        "problem": end.get("problem", problem),
        "tokens": trail.tokens if trail else 0,
        "steps": trail.steps if trail else [],
        "stages": [{"stage": each.stage, "step": each.step, **each.facts} for each in trail.notes]
        if trail
        else [],
    }
