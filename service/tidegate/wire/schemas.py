"""What the JSON Schema, AsyncAPI and OpenAPI documents share."""

import re
import sys
from typing import Annotated, Any, get_args

import msgspec

from tidegate.wire import admin
from tidegate.wire.envelope import MAX_REQUESTS, Reply, Request

RequestBody = Request | Annotated[list[Request], msgspec.Meta(max_length=MAX_REQUESTS)]
ReplyBody = Reply | list[Reply]
# Code generators name types by their titles, and these would hide JavaScript's own.
TITLES = {"Record": "RecordMessage", "Request": "SessionRequest", "Event": "LogEvent"}


def _result_of(request: Any) -> Any:
    """The type that an admin request's docstring names as its answer."""
    said = re.search(r"(?:Answer:|Otherwise as)[^`]*`(\w+)`(?: of[^`]*`(\w+)`)?", request.__doc__)
    assert said, f"the docstring of {request.__name__} should say: Answer: `SomeType`"
    wire = [module for name, module in sys.modules.items() if name.startswith("tidegate.wire.")]
    types = {name: kind for module in wire for name, kind in vars(module).items()}
    if (named := types[said[1]]) in get_args(admin.AdminRequest):
        return _result_of(named)
    return named[types[said[2]]] if named is admin.Page else named


ADMIN_RESULTS = {request: _result_of(request) for request in get_args(admin.AdminRequest)}


def tidied(node: Any) -> Any:
    """With the same text on every Python, in words that AsyncAPI's older dialect shares."""
    if isinstance(node, list | tuple):
        return [tidied(item) for item in node]
    if not isinstance(node, dict):
        return msgspec.to_builtins(node)
    node = {key: tidied(value) for key, value in node.items()}
    node.pop("discriminator", None)  # OpenAPI's word, which strict validators refuse
    if isinstance(node.get("description"), str):
        node["description"] = " ".join(node["description"].split())
    if isinstance(node.get("pattern"), str):
        node["pattern"] = node["pattern"].replace(r"\Z", "$")  # as JavaScript spells it
    if isinstance(node.get("title"), str):
        node["title"] = TITLES.get(node["title"], node["title"])
    # Many generators overlook `prefixItems`, and then read `"items": false` as "always empty".
    if (items := node.get("prefixItems")) and all(item == items[0] for item in items):
        node["items"] = node.pop("prefixItems")[0]
    return node
