"""A pathway in words, for whoever is about to run or pin it."""

import json
from collections.abc import Iterator

from interlock.skills import prices
from interlock.skills.inputs import expected, is_required
from interlock.skills.skill import Check, Input, Pathway, Skill


def facts(pathway: Pathway) -> dict[str, list[str]]:
    """Lines under each label. What it may reach is stated even where that is nothing."""
    given = [f"${{{name}}}" for name, each in pathway.inputs.items() if each.type == "path"]
    writes = [*pathway.writes, *pathway.folders, *pathway.produces]
    reads = ["."] if pathway.reads is None else [*pathway.reads, *given, *writes]
    secrets = [*pathway.secrets, *(f"{each} (optional)" for each in pathway.optional_secrets)]
    price = pathway.price
    found = {
        "destructive": ["yes: a person must approve each run"] if pathway.destructive else [],
        "inputs": [input_line(name, each) for name, each in pathway.inputs.items()] or ["none"],
        "steps": [step.path for step in pathway.steps],
        "requires": [", ".join(pathway.requires)],
        "sets": [f"{name}={value}" for name, value in pathway.environment.items()],
        "reads": [_paths(reads)],
        "writes": [_paths(writes)],
        "hosts": [", ".join(pathway.hosts) or "none"],
        "secrets": [", ".join(secrets) or "none"],
        "produces": [", ".join(pathway.produces)],
        "checks": [sentence(each) for each in pathway.checks],
        "time limit": [f"{pathway.timeout:g} s"] if pathway.timeout else [],
        "price": prices.items(price) if price else [],
        "test cases": [str(len(pathway.cases) or "none")],
    }
    return {label: lines for label, lines in found.items() if any(lines)}


def lineage(skill: Skill) -> dict[str, list[str]]:
    """Who is paid royalties, for this skill and by it. A folder's ancestors are known only by name."""
    ancestors = [
        f"{each.name}, by {each.author or 'no named author'} (generation {each.generation})"
        for each in skill.ancestors
    ]
    return {"author": [skill.author] if skill.author else [], "ancestors": ancestors or list(skill.parents)}


def cost(pathway: Pathway) -> str:
    """A sentence to follow its summary, or nothing if it is free."""
    return f" It costs {prices.brief(pathway.price)}, paid only if it passes." if pathway.price else ""


def _paths(paths: list[str]) -> str:
    if "." in paths or "**" in paths:
        return "the whole workspace"
    return ", ".join(dict.fromkeys(paths)) or "nothing in the workspace"


def input_line(name: str, input: Input) -> str:
    need = (
        ""
        if is_required(input)
        else "; optional"
        if input.default is None
        else f"; default `{input.default}`"
    )
    return f"{name} ({expected(input)}{need})" + (f": {input.description}" if input.description else "")


def sentence(check: Check) -> str:
    """What a check demands."""
    if check.script:
        return f"{check.script.path} succeeds"
    return f"{check.path or 'the output'} {' and '.join(_demands(check)) or 'exists'}"


def _demands(check: Check) -> Iterator[str]:
    if not check.exists:
        yield "does not exist"
    if check.not_empty:
        yield "is not empty"
    yield from (f"contains `{text}`" for text in check.contains)
    if check.pattern:
        yield f"matches `{check.pattern}`"
    if check.json is not None:
        yield f"is JSON that matches {json.dumps(check.json, ensure_ascii=False)}"
    elif check.is_json:
        yield "is JSON"
