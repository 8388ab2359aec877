"""The configuration files of nats-server."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from textwrap import indent

from tidegate.deploy.encryption import KEY_FILE
from tidegate.deploy.settings import Deployment
from tidegate.engine.tenant import Limits
from tidegate.wire import subjects
from tidegate.wire.subjects import Permissions

SERVER_FILE = "nats.conf"
USERS_FILE = "users.conf"
READERS_FILE = "readers.conf"
LOGIN_FILES = (USERS_FILE, READERS_FILE)  # what a server loads again on SIGHUP
ACCOUNT = "TIDEGATE"

User = tuple[dict[str, str], Permissions]  # its login fields, and what it may do

# JSON writes a control character as six bytes. The rest is room for the envelope.
MAX_PAYLOAD_BYTES = 6 * Limits().message_bytes + 2**20
MAX_PENDING_BYTES = 8 * MAX_PAYLOAD_BYTES  # queued for one connection before the server drops it

_HEADER = "# Written by tidegate from deployment.toml. Changes made here will be lost.\n"

# Whoever writes the file cannot know which server will read it.
_SYNC_ALWAYS = [
    "  sync_interval: always",
    "  # nats-server 2.9 cannot sync, and refuses a key that it does not know unless that is used",
    "  # as a variable. So the next line uses it, and the one after overrides that.",
    "  store_dir: $sync_interval",
]


def users_config(users: Sequence[User]) -> str:
    return _HEADER + _users(users)


def readers_config(readers: Mapping[tuple[str, str], User], domain: str) -> str:
    """An account for each tenant and name that reads a feed. It imports only its own consumer."""
    text = _HEADER
    for (tenant, name), user in readers.items():
        theirs = subjects.reader_subjects(tenant, name, subjects.jetstream_api(domain))
        imports = "".join(
            f"  {{ service: {{ account: {ACCOUNT}, subject: {_value(subject)} }}"
            + (f", to: {_value(own)} }}\n" if own != subject else " }\n")
            for subject, own in zip(theirs, subjects.reader_subjects(tenant, name), strict=True)
        )
        body = indent(f"{_users([user])}imports: [\n{imports}]\n", "  ")
        text += f"{_value(f'{ACCOUNT}_FEED~{tenant}~{name}')} {{\n{body}}}\n"
    return text


def _users(users: Sequence[User]) -> str:
    entries = "".join(
        "  {\n"
        + "".join(f"    {key}: {_value(value)}\n" for key, value in login.items())
        + "    permissions: {\n"
        + f"      publish: {{ allow: {_value(permissions.publish)} }}\n"
        + f"      subscribe: {{ allow: {_value(permissions.subscribe)} }}\n"
        + "    }\n  }\n"
        for login, permissions in users
    )
    return f"users: [\n{entries}]\n"


def server_config(folder: Path, settings: Deployment) -> str:
    def path(relative: str) -> str:
        return _value(str(folder / relative))

    lines = [
        f"listen: {_value(settings.listen)}",
        f"max_payload: {MAX_PAYLOAD_BYTES}",
        f"max_pending: {MAX_PENDING_BYTES}",
        "jetstream {",
        *(_SYNC_ALWAYS if settings.sync_always else []),
        f"  store_dir: {path(settings.store)}",
        f"  include {_value(KEY_FILE)}",
        "}",
    ]
    if settings.tls_cert:
        lines += [
            "tls {",
            f"  cert_file: {path(settings.tls_cert)}",
            f"  key_file: {path(settings.tls_key)}",
            "}",
        ]
    api = subjects.jetstream_api(settings.jetstream_domain)
    lines += [
        "accounts {",
        f"  {ACCOUNT} {{",
        "    jetstream: enabled",
        f"    include {_value(USERS_FILE)}",
        "    exports: [",
        f'      {{ service: "{api}.CONSUMER.MSG.NEXT.*.*", response_type: stream }}',
        f'      {{ service: "{api}.CONSUMER.INFO.*.*" }}',
        '      { service: "$JS.ACK.>" }',
        "    ]",
        "  }",
        f"  include {_value(READERS_FILE)}",
        "}",
    ]
    return _HEADER + "\n".join(lines) + "\n"


def _value(value: str | Sequence[str]) -> str:
    return json.dumps(value, ensure_ascii=False)
