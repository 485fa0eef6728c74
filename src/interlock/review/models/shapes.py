"""Turns the type of an answer into a schema that both providers accept, and a reply into that type."""

import re
from typing import Annotated, Any

import jiter
import msgspec

from interlock.review.models.results import NoAnswerError, T

Reason = Annotated[str, msgspec.Meta(extra_json_schema={"maxLength": 1000})]
"""Not every server enforces a length, and a long reason must not void the verdict beside it."""
_MOST_REPEATS = 2000
"""From this bound on, llama.cpp cannot compile a schema. `parsed` still checks it."""


def schema_of(shape: type) -> dict[str, Any]:
    """Strict modes want an object at the root, with each field required and no other allowed."""
    whole = msgspec.json.schema(shape)

    def strict(node: dict[str, Any]) -> dict[str, Any]:
        if "$ref" in node:
            return strict(whole["$defs"][node["$ref"].rpartition("/")[2]])
        node = {key: value for key, value in node.items() if key not in ("default", "title")}
        for bound in ("maxLength", "maxItems"):
            if node.get(bound, 0) >= _MOST_REPEATS:
                del node[bound]
        if "properties" in node:
            fields = {name: strict(field) for name, field in node["properties"].items()}
            node |= {"properties": fields, "required": list(fields), "additionalProperties": False}
        if isinstance(node.get("items"), dict):
            node["items"] = strict(node["items"])
        if "anyOf" in node:
            node["anyOf"] = [strict(each) for each in node["anyOf"]]
        if "enum" in node and all(isinstance(each, str) for each in node["enum"]):
            node["type"] = "string"
        return node

    return strict(whole)


def parsed(text: str, shape: type[T]) -> T:
    """The whole reply must be the answer. An object picked out of prose could be a quotation of the data."""
    text = text.strip()
    if text.startswith("<think>"):
        text = text.partition("</think>")[2].strip()
    if fenced := re.fullmatch(r"(?si)```(?:json)?(.*)```", text):
        text = fenced[1]
    try:
        value = jiter.from_json(text.encode(), allow_inf_nan=False, catch_duplicate_keys=True)
        return msgspec.convert(_as_spelt(value, schema_of(shape)), shape)
    except (ValueError, msgspec.ValidationError) as error:
        raise NoAnswerError(
            "malformed",
            f"gave an answer of the wrong form: {error}",
            hint="Use a model and a server that can follow a JSON Schema.",
        ) from None


def _as_spelt(value: Any, schema: dict[str, Any]) -> Any:
    """With each word of an `enum` in the schema's letter case, which Anthropic does not guarantee."""
    for each in schema.get("anyOf", ()):
        value = _as_spelt(value, each)
    if isinstance(value, str):
        return next((word for word in schema.get("enum", ()) if str(word).lower() == value.lower()), value)
    if isinstance(value, list):
        return [_as_spelt(each, schema.get("items", {})) for each in value]
    if isinstance(value, dict):
        return {
            key: _as_spelt(each, schema.get("properties", {}).get(key, {})) for key, each in value.items()
        }
    return value
