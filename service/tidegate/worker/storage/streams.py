"""Whether a stream, and the server that holds it, can be trusted with what Tidegate stores."""

import re
from datetime import datetime
from typing import Any

from tidegate.errors import InvalidRequest
from tidegate.wire.base import Tolerant

OLDEST_CLUSTER = (2, 10, 23)  # earlier ones accept two racing writers, or lose streams in a crash
OLDEST_QUOTA = (2, 10, 11)  # earlier ones drop what a message replaces, and then refuse it
OLDEST_BYTE_LIMIT = (2, 10, 26)  # 2.9 drops old messages at the limit, even with `discard: new`
# Of `max_bytes` or a quota. The rest is for tombstones, and for what is added between two looks.
USABLE = 0.9

StreamSettings = dict[str, Any]  # fields of nats-py's StreamConfig


class StreamState(Tolerant, frozen=True):
    bytes: int
    last_seq: int
    last_ts: str
    num_subjects: int = 0

    @property
    def last_time(self) -> float:
        return datetime.fromisoformat(self.last_ts).timestamp()


class StreamInfo(Tolerant, frozen=True):
    """The server's description of a stream."""

    config: dict[str, Any]  # whole, so that an update keeps what Tidegate does not know of
    state: StreamState
    cluster: dict[str, Any] | None = None

    @property
    def replicas(self) -> int:
        return int(self.config["num_replicas"])

    @property
    def version(self) -> str:
        """Of the server that holds it. Empty before 2.11."""
        return str(self.config.get("metadata", {}).get("_nats.ver", ""))

    @property
    def max_bytes(self) -> int:
        """0 if there is no limit."""
        return max(int(self.config["max_bytes"]), 0)

    @property
    def room(self) -> int:
        """Bytes that sessions may still add, which is less than nothing if they have too many."""
        return int(self.max_bytes * USABLE) - self.state.bytes if self.max_bytes else 2**63


def check_stream(info: StreamInfo, wanted: StreamSettings, version: str) -> None:
    """`version` is the server's, if that is known."""
    config = info.config | {"max_age": info.config["max_age"] / 1e9}
    name, version = config["name"], info.version or version
    for key, value in wanted.items():
        if config.get(key) != value:
            raise InvalidRequest(
                f"the stream {name} has {key} = {config.get(key)}, and needs {value}: "
                "otherwise part of a live session can be lost"
            )
    if info.max_bytes and config["discard"] != wanted.get("discard", "new"):
        raise InvalidRequest(
            f"the stream {name} has max_bytes = {info.max_bytes} without discard = new, so the "
            "server can drop part of a live session"
        )
    if config.get("persist_mode") == "async":
        raise InvalidRequest(
            f"the stream {name} has persist_mode = async, so the server acknowledges what it "
            "has not yet written, and a crash would lose answered operations"
        )
    if config.get("deny_purge"):
        raise InvalidRequest(
            f"the stream {name} has deny_purge, so nothing could ever be erased from it"
        )
    clustered = info.replicas > 1 or bool(not version and info.cluster and info.cluster.get("name"))
    check_server(version, clustered=clustered, limited=bool(info.max_bytes))


def check_server(
    version: str, *, clustered: bool = False, limited: bool = False, quota: bool = False
) -> None:
    """An empty `version` is that of a hub before 2.11, which a leaf node cannot learn."""
    found = tuple(map(int, re.findall(r"\d+", version)[:3]))
    for applies, oldest, danger in (
        (clustered, OLDEST_CLUSTER, "is safe only as a single node: a cluster or replicas need"),
        (limited, OLDEST_BYTE_LIMIT, "can drop old entries under max_bytes: that needs"),
        (quota, OLDEST_QUOTA, "loses stored data when an account reaches its quota: one needs"),
    ):
        if applies and found < oldest:
            server = f"nats-server {version}" if version else "a hub of unknown version"
            needed = ".".join(map(str, oldest)) if version else "2.11"
            raise InvalidRequest(f"{server} {danger} {needed} or later")
