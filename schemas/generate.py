"""Write the JSON Schema and AsyncAPI files from the wire types: `python -m schemas.generate`."""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from tidegate.wire import admin, subjects
from tidegate.wire.feed import FeedRow
from tidegate.wire.log import Entry
from tidegate.wire.results import Failure
from tidegate.wire.schemas import ADMIN_RESULTS, ReplyBody, RequestBody, tidied

FOLDER = Path(__file__).parent
DIALECT = "https://json-schema.org/draft/2020-12/schema"

MESSAGES = {
    "request": RequestBody,
    "reply": ReplyBody,
    "adminRequest": admin.AdminRequest,
    "askNotice": admin.AskNotice,
    "feedRow": FeedRow,
}
PARAMETERS = {
    "tenant": "The profile's `tenant`.",
    "principal": "The profile's `principal`.",
    "worker": "The `home` of the session's latest reply.",
}


def documents() -> dict[str, str]:
    """The text of each file, by its name."""
    built = {
        "request.schema.json": _json_schema("Requests", RequestBody),
        "reply.schema.json": _json_schema("Replies", ReplyBody),
        "log-entry.schema.json": _json_schema("LogEntry", Entry),
        "admin.schema.json": _admin_schema(),
        "feed-row.schema.json": _json_schema("FeedRow", FeedRow),
        "asyncapi.json": _asyncapi(),
    }
    return {name: json.dumps(document, indent=2) + "\n" for name, document in built.items()}


def _json_schema(title: str, kind: Any) -> dict[str, Any]:
    schema = tidied(msgspec.json.schema(kind))
    if "$ref" in schema:  # at the root, it stops some generators
        schema = schema["$defs"].pop(schema.pop("$ref").rpartition("/")[2]) | schema
    return {"$schema": DIALECT, **schema, "title": title}


def _admin_schema() -> dict[str, Any]:
    """A reply does not say its type, so this pairs it with its request, under their `op`."""
    kinds = [Failure, *ADMIN_RESULTS, *ADMIN_RESULTS.values()]
    (failure, *roots), definitions = msgspec.json.schema_components(kinds)
    pairs = {}
    for kind, request, result in zip(
        ADMIN_RESULTS, roots, roots[len(ADMIN_RESULTS) :], strict=False
    ):
        reply = {"type": "object", "properties": {"result": result, "error": failure}}
        pairs[kind.__struct_config__.tag] = _object({"request": request, "reply": reply})
    schema = tidied({**_object(pairs), "$defs": definitions})
    return {"$schema": DIALECT, "title": "AdminOperations", **schema}


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _asyncapi() -> dict[str, Any]:
    kinds = [*MESSAGES.values(), Failure, *dict.fromkeys(ADMIN_RESULTS.values())]
    template = "#/components/schemas/{name}"
    roots, components = msgspec.json.schema_components(kinds, ref_template=template)
    payloads = dict(zip(MESSAGES, roots, strict=False))
    failure, *results = roots[len(MESSAGES) :]
    payloads["adminReply"] = {
        "type": "object",
        "description": "Each admin request's description names its result.",
        "properties": {"result": {"anyOf": results}, "error": failure},
    }
    who = "{tenant}", "{principal}"
    inbox = f"The reply subject must lie under `{subjects.inbox(*who)}.`, or no reply is sent."
    channels = {
        "anyWorker": _channel(subjects.any_worker(*who), "request", "Any worker takes it."),
        "homeWorker": _channel(
            subjects.direct(*who, "{worker}"),
            "request",
            "Optional, and saves a hop. Go back to `anyWorker` when no reply comes.",
        ),
        "admin": _channel(subjects.admin(*who), "adminRequest", "For operators and approvers."),
        "approvals": _channel(subjects.approvals(who[0]), "askNotice", "For approvers."),
        "feed": _channel(subjects.feed(who[0]), "feedRow", "Each message is JSON Lines of these."),
        "inbox": _channel(None, "reply", inbox),
        "adminInbox": _channel(None, "adminReply", inbox),
    }
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "Tidegate",
            "version": version("tidegate"),
            "description": "Core NATS requests with JSON bodies, as a client sees them.",
        },
        "defaultContentType": "application/json",
        "channels": channels,
        "operations": {
            "request": _request("anyWorker", "inbox"),
            "requestDirectly": _request("homeWorker", "inbox"),
            "administer": _request("admin", "adminInbox"),
            "hearOfAsks": {"action": "receive", "channel": {"$ref": "#/channels/approvals"}},
            "readFeed": {"action": "receive", "channel": {"$ref": "#/channels/feed"}},
        },
        "components": {
            "messages": {name: {"payload": tidied(p)} for name, p in payloads.items()},
            "schemas": tidied(components),
        },
    }


def _channel(address: str | None, message: str, description: str) -> dict[str, Any]:
    used = {k: {"description": v} for k, v in PARAMETERS.items() if f"{{{k}}}" in (address or "")}
    return {
        "address": address,
        "description": description,
        **({"parameters": used} if used else {}),
        "messages": {message: {"$ref": f"#/components/messages/{message}"}},
    }


def _request(channel: str, reply: str) -> dict[str, Any]:
    return {
        "action": "send",
        "channel": {"$ref": f"#/channels/{channel}"},
        "reply": {"channel": {"$ref": f"#/channels/{reply}"}},
    }


if __name__ == "__main__":
    for name, text in documents().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
