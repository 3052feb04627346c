"""Runpod's OpenAPI spec and prime-rl's config schema, from `$TRAINSMITH_CONTRACTS`."""

import copy
import json
import os
from functools import cache
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

RUNPOD_SPEC, PRIME_RL_SCHEMA = "runpod-openapi-v2.json", "prime-rl-config.schema.json"
UNCHECKED = (
    "TRAINSMITH_CONTRACTS is not set, so nothing was checked against Runpod's OpenAPI spec or "
    "prime-rl's config schema. The Runpod stand-in took any request and gave any reply."
)


@cache
def find_contract(name):
    folder = os.environ.get("TRAINSMITH_CONTRACTS")
    return json.loads(Path(folder, name).read_text()) if folder else None


def contract(name):
    if (found := find_contract(name)) is None:
        pytest.skip(f"TRAINSMITH_CONTRACTS does not name a folder with {name}")
    return found


def _object(**properties):
    return {"type": "object", "required": list(properties), "properties": properties}


@cache
def runpod_spec():
    """The saved spec, with what Runpod has added since, as far as it lacks that. None if unset.

    Paging is as Runpod's MCP server declares it, and the two reads as its users report them.
    """
    if (spec := copy.deepcopy(find_contract(RUNPOD_SPEC))) is None:
        return None
    listing, number = spec["paths"]["/v2/pods"]["get"], {"type": "number"}
    if (
        "pagination"
        not in (page := spec["components"]["schemas"]["ListPodsResponse"])["properties"]
    ):
        listing["parameters"] += [
            {"name": "limit", "schema": {"type": "integer", "minimum": 1, "maximum": 1000}},
            {"name": "cursor", "schema": {"type": "string", "minLength": 1}},
        ]
        page["required"].append("pagination")
        page["properties"]["pagination"] = _object(
            hasNextPage={"type": "boolean"}, nextCursor={"type": ["string", "null"]}
        )
    for route, schema in {
        "/v2/billing/balance": _object(balanceAmount=number, billingMode={"type": "string"}),
        "/v2/account/limits": _object(spendRate=_object(current=number, limit=number)),
    }.items():
        found = {"200": {"content": {"application/json": {"schema": schema}}}}
        spec["paths"].setdefault(route, {"get": {"responses": listing["responses"] | found}})
    return OpenApi(spec)


class OpenApi:
    def __init__(self, spec):
        self._spec, self._known = spec, {}

    def request_errors(self, method, route, query, body):
        operation = self._spec["paths"].get(route, {}).get(method.lower())
        if operation is None:
            return [f"there is no {method} {route}"]
        known = {p["name"]: p for p in map(self._resolved, operation.get("parameters", ()))}
        errors = [f"no parameter {name}" for name in query.keys() - known.keys()]
        for name in query.keys() & known.keys():
            schema, text = known[name]["schema"], query[name]
            read = {"array": lambda t: t.split(","), "integer": int}.get(schema.get("type"), str)
            errors += self._errors(schema, read(text))
        if "requestBody" in operation:
            return errors + self._errors(
                operation["requestBody"]["content"]["application/json"]["schema"], body
            )
        return errors + ([] if body is None else ["it takes no body"])

    def reply_errors(self, method, route, status, content_type, body):
        replies = self._spec["paths"][route][method.lower()]["responses"]
        reply = replies.get(str(status)) or (status >= 400 and replies["default"])
        if not reply:
            return [f"it never answers {status}"]
        content = self._resolved(reply).get("content", {})
        if not content:
            return [] if body is None else ["the reply has no body"]
        if content_type not in content:
            return [f"the reply is not {content_type}"]
        return self._errors(content[content_type]["schema"], body)

    def _resolved(self, node):
        if "$ref" not in node:
            return node
        _, *path = node["$ref"].split("/")
        node = self._spec
        for name in path:
            node = node[name]
        return node

    def _errors(self, schema, value):
        # A pool lists the same pods again and again.
        if (key := json.dumps([schema, value])) not in self._known:
            validator = Draft202012Validator({**schema, "components": self._spec["components"]})
            self._known[key] = [error.message[:300] for error in validator.iter_errors(value)]
        return list(self._known[key])
