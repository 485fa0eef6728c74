"""Schemathesis tries the gateway with what the OpenAPI document allows, and with what it does not."""

import json

import pytest
from gateway_lab import Gateway

from interlock.server.serving import ROUTES

# A stream that is followed has no end, after a halt no proposal would reach the policy, and the
# fuzzer would find its own name in a list and shut itself out.
SETTINGS = """
[[operations]]
include-path = "/v1/events"
parameters = { "query.follow" = "false" }

[[operations]]
include-name = "POST /v1/halt"
enabled = false

[[operations]]
include-path-regex = "/(revoke|rotate)$"
parameters = { "path.name" = "bot" }
"""
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_the_document_has_every_route(bot):
    paths = bot.get("/openapi.json").json()["paths"]
    described = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    assert described == {"GET /health", *(route.name for route in ROUTES)}
    names = [operation["operationId"] for methods in paths.values() for operation in methods.values()]
    assert len(set(names)) == len(names)


def test_patterns_are_in_the_dialect_of_json_schema(bot):
    text = bot.get("/openapi.json").text
    assert "{64}$" in text and "\\Z" not in text


@pytest.mark.parametrize(
    ("phases", "examples"),
    [
        ("fuzzing", 5),
        pytest.param("coverage,fuzzing", 60, marks=[pytest.mark.slow, pytest.mark.timeout(1200)]),
    ],
)
def test_schemathesis_finds_no_server_error(governed, phases, examples):
    with Gateway(governed) as gateway:
        gateway.token("bot")
        document = gateway.client("root", "admin").get("/openapi.json").json()
        (governed / "openapi.json").write_text(json.dumps(document))
        (governed / "schemathesis.toml").write_text(SETTINGS)
        done = governed.call(
            *("schemathesis", "run", "openapi.json", "--url", gateway.url, "--checks", CHECKS),
            *("--header", f"Authorization: Bearer {gateway.token('root')}", "--phases", phases),
            *("--max-examples", examples, "--seed", 5, "--generation-database", "none", "--no-shrink"),
            *("--suppress-health-check", "all"),
        )
    log = gateway.log()
    assert done.returncode == 0, f"{done.stdout}{done.stderr}{[line for line in log if 'trace' in line]}"
    tried = {line["route"] for line in log if line.get("status") not in (None, 401, 403)}
    assert tried >= {route.name for route in ROUTES if route.roles} - {"POST /v1/halt"}
