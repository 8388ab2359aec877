"""The OpenAPI document, from the types that the gateway and the workers use."""

from functools import cache
from importlib.metadata import version
from typing import Any

import msgspec

from tidegate.gateway import api, hooks
from tidegate.gateway.signing import OneTimeLink, SignedIn
from tidegate.hook.hosts import HOSTS
from tidegate.wire.admin import AdminRequest
from tidegate.wire.results import Failure
from tidegate.wire.schemas import ADMIN_RESULTS, ReplyBody, RequestBody, tidied

_FAILURES = {
    "400": "A request will never be accepted as it stands.",
    "401": "The credentials are missing, wrong or no longer valid.",
    "422": "A policy cannot be run.",
    "503": "No answer for now. Send the same request again.",
    "default": "The gateway refused the request, or failed.",
}
_SCHEMES = {
    "basic": "A login name, with its password or the text of its nkey or creds file.",
    "bearer": "A token from /v1/sign-in.",
    "link": "The code at the end of a one-time link.",
}


@cache
def document() -> bytes:
    kinds = [RequestBody, ReplyBody, AdminRequest, Failure, SignedIn, OneTimeLink]
    kinds += dict.fromkeys(ADMIN_RESULTS.values())
    template = "#/components/schemas/{name}"
    roots, schemas = msgspec.json.schema_components(kinds, ref_template=template)
    # Client generators take a field with a default for one that is always there, and it is not.
    for field in (
        each for kind in schemas.values() for each in kind.get("properties", {}).values()
    ):
        if "default" in field:
            field["x-default"] = field.pop("default")
    requests, replies, admin, failure, signed_in, link, *results = roots
    error = {"type": "object", "properties": {"error": failure}, "required": ["error"]}
    result = {"type": "object", "properties": {"result": {"anyOf": results}}}
    session = _post("request", "Act on sessions", "basic bearer", requests, replies, replies)
    session["post"]["parameters"] = [_parameter("traceparent", "header")]
    session["post"]["responses"] |= {
        "200": _json("Every request succeeded, and every check is allowed as it is.", replies),
        str(api.NOT_ALLOWED): _json("A check is denied, asks, or has transforms.", replies),
    }
    anything = {"type": "object"}
    hook = _post("hook", "A coding agent's hook event", "basic bearer", anything, anything, error)
    hook["post"]["responses"] = {"200": _json("The host's answer. A failure blocks.", anything)}
    hook["post"]["parameters"] = [
        _parameter("host", "path") | {"required": True, "schema": {"enum": list(HOSTS)}},
        *(_parameter(name, "query") for name in hooks.OPTIONS),
    ]
    paths = {
        hooks.PATH: hook,
        api.REQUESTS: session,
        api.ADMIN: _post("administer", "An admin operation", "basic bearer", admin, result, error),
        "/v1/sign-in": _post("signIn", "Get a token", "basic link", None, signed_in, error),
        "/v1/links": _post("makeLink", "Get a one-time link", "basic", None, link, error),
    }
    schemes = {
        name: {"type": "http", "scheme": name, "description": text}
        for name, text in _SCHEMES.items()
    }
    whole = {
        "openapi": "3.1.0",
        "info": {"title": "Tidegate", "version": version("tidegate")},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": schemes},
    }
    return msgspec.json.encode(tidied(whole))


def _post(id: str, summary: str, schemes: str, body: Any, good: Any, bad: Any) -> dict[str, Any]:
    failures = {status: _json(text, bad) for status, text in _FAILURES.items()}
    operation: dict[str, Any] = {
        "operationId": id,
        "summary": summary,
        "security": [{scheme: []} for scheme in schemes.split()],
        "responses": {"200": _json("It succeeded.", good), **failures},
    }
    if body is not None:
        operation["requestBody"] = {"required": True, **_json("Any content type will do.", body)}
    return {"post": operation}


def _json(description: str, schema: Any) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _parameter(name: str, place: str) -> dict[str, Any]:
    return {"name": name, "in": place, "schema": {"type": "string"}}
