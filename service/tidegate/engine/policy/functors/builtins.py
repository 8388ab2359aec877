"""The functors that every policy can call as `@name(...)`. Tests return 1 or 0."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from msgspec import Struct

from tidegate.engine.policy.functors import json, text, unicode
from tidegate.engine.withheld import as_stored


class Builtin(Struct, frozen=True):
    """A functor and its Datalog types. `call` may raise `Unreadable`.

    With `json`, its first argument is not the text but what `read_json` makes of it. `miss` is
    what it gives for a value that is not there, if a limit could take that for a real one. With
    `shell`, it is what `read_line` makes of the text.
    """

    params: tuple[str, ...]
    result: str
    call: Callable[..., Any]
    json: bool = False
    miss: int | str | None = None
    shell: bool = False


def _deferred(module: str, name: str) -> Callable[..., Any]:
    """The shell reader is slow to import, and most policies never need it."""
    return lambda *args: getattr(import_module(f"{__package__}.{module}"), name)(*args)


read_line = _deferred("shell", "read_line")
_S, _N = "symbol", "number"

BUILTINS: dict[str, Builtin] = {
    "json_get_str": Builtin((_S, _S), _S, json.get_str, json=True, miss=""),
    "json_get_cmd": Builtin((_S, _S), _S, json.get_cmd, json=True, miss=""),
    "json_get_int": Builtin((_S, _S), _N, json.get_int, json=True, miss=-1),
    "json_has_field": Builtin((_S, _S), _N, json.has_field, json=True),
    "json_get_str_path": Builtin((_S, _S), _S, json.get_str_path, json=True, miss=""),
    "json_get_int_path": Builtin((_S, _S), _N, json.get_int_path, json=True, miss=-1),
    "json_array_len": Builtin((_S, _S), _N, json.array_len, json=True, miss=0),
    "json_array_get_str": Builtin((_S, _S, _N), _S, json.array_get_str, json=True, miss=""),
    "json_array_get_field_str": Builtin(
        (_S, _S, _N, _S), _S, json.array_get_field_str, json=True, miss=""
    ),
    "json_object_has_key": Builtin((_S, _S, _S), _N, json.object_has_key, json=True),
    "json_object_field_int": Builtin(
        (_S, _S, _S, _S), _N, json.object_field_int, json=True, miss=-1
    ),
    "str_contains": Builtin((_S, _S), _N, text.contains),
    "str_starts_with": Builtin((_S, _S), _N, text.starts_with),
    "str_to_lower": Builtin((_S,), _S, str.lower),
    "str_len": Builtin((_S,), _N, len),
    "as_stored": Builtin((_S,), _S, as_stored),
    "url_host": Builtin((_S,), _S, text.url_host),
    "registrable_domain": Builtin((_S,), _S, text.registrable_domain),
    "plain_mail_address": Builtin((_S,), _S, text.plain_mail_address),
    "plain_path": Builtin((_S,), _S, text.plain_path),
    "count_urls": Builtin((_S,), _N, text.count_urls),
    "hours_between": Builtin((_S, _S), _N, text.hours_between, miss=-1),
    "has_unicode_tags": Builtin((_S,), _N, unicode.has_unicode_tags),
    "decode_unicode_tags": Builtin((_S,), _S, unicode.decode_unicode_tags),
    "has_deceptive_unicode": Builtin((_S,), _N, unicode.has_deceptive_unicode),
    "deceptive_unicode_class": Builtin((_S,), _N, unicode.deceptive_class),
    "deceptive_unicode_summary": Builtin((_S,), _S, unicode.deceptive_summary),
    "normalize_cmd": Builtin((_S,), _S, _deferred("shell", "normalize_cmd")),
    "dangerous_rm": Builtin((_S,), _N, _deferred("shell", "dangerous_rm"), shell=True),
    "cmd_invokes": Builtin((_S, _S), _N, _deferred("shell", "cmd_invokes"), shell=True),
    "cmd_runs_sub": Builtin((_S, _S, _S), _N, _deferred("shell", "cmd_runs_sub"), shell=True),
    "cmd_egress_class": Builtin((_S, _S), _N, _deferred("shell", "cmd_egress_class"), shell=True),
    "cmd_hidden_in_code": Builtin((_S,), _N, _deferred("shell", "cmd_hidden_in_code"), shell=True),
    "cmd_effects": Builtin((_S, _S), _S, _deferred("effects", "cmd_effects"), shell=True),
    "patch_effects": Builtin((_S,), _S, _deferred("effects", "patch_effects")),
}
