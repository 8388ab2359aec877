"""Everything that an operator can set on a worker. Give every worker of a pool the same."""

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from tidegate.engine.policy import Functors
from tidegate.engine.tenant import Limits
from tidegate.errors import InvalidRequest
from tidegate.wire.operations import ApprovalSeconds
from tidegate.wire.terms import ASK_SECONDS

Count = Annotated[int, Meta(gt=0)]
Seconds = Annotated[float, Meta(gt=0)]


class WorkerSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    limits: Limits = Limits()
    """Bounds on one session. Past one, an operation raises `InvalidRequest`."""

    memory_bytes: Count = 2**30
    """Budget for sessions, compiled policies, data sets and ledgers in memory, by estimate. What
    leaves to meet it reloads on demand. Allow the process 100 MB and twice this."""

    idle_seconds: Seconds = 900.0
    """A session or a tenant unused for this long leaves memory."""

    retention_seconds: Seconds = 30 * 86_400.0
    """A session unused for this long is erased from the log, and its id is refused for good."""

    feed_seconds: Annotated[float, Meta(ge=1, le=10**9)] = 30 * 86_400.0
    """How long the feed of decisions keeps a row. Lowering it drops the older ones for good."""

    ask_seconds: ApprovalSeconds = ASK_SECONDS
    """How long an ask waits for its reviews, unless its rule has `@expires`. 30 days at most."""

    tenant_bytes: Count = 64 * 2**30
    """Log that one tenant may hold; past it only `end` is accepted. Workers learn of each other's
    writes every few seconds, so keep the sum over tenants well short of the server's disk."""

    tenant_sessions: Count = 5_000_000
    """Sessions that one tenant's log may hold, ended ones included. Past it, none opens."""

    tenant_rate: Count = 200_000
    """Operations a second for one tenant on one worker. Past it, clients are told to back off."""

    pending_operations: Count = 8_192
    """Operations that may wait for one tenant; four times this for all. More would outlive their
    callers' deadlines, so they are refused at once as `unavailable`."""

    pending_bytes: Count = 64 * 2**20
    """The same bound, in bytes of requests."""

    replicas: Annotated[int, Meta(ge=1, le=5)] = 1
    """Copies of each stream; streams with fewer are raised to it. A cluster, which more than one
    takes, must run nats-server 2.10.23 or later."""

    http: str = ""
    """`host:port` for /metrics, /healthz (liveness) and /readyz; the host defaults to loopback.
    Empty for none. Port 0 picks a free one, which the `ready` line names."""

    functors: tuple[str, ...] = ()
    """The operator's functors, each as `module:attribute`: a function, which policies call by the
    attribute's name, or a mapping of names to functions."""

    secrets: dict[str, tuple[str, ...]] = {}
    """For each tool, the paths of the arguments that are stored only as digests. The name `*` is
    every tool, and `HTTPRequest` is every request. See docs/secrets.md."""

    allow_unauthenticated: bool = False
    """Serve on a NATS server that asks for no credentials, where anyone can be any principal."""

    cross_account: bool = False
    """Also answer requests that another NATS account imports, whose replies go under `_R_`."""

    def checked(self) -> "WorkerSettings":
        try:
            return msgspec.convert(msgspec.to_builtins(self), WorkerSettings)
        except msgspec.ValidationError as error:
            raise InvalidRequest(f"a worker's setting is not valid: {error}") from None


def load_functors(references: Iterable[str]) -> Functors:
    """Import the operator's functors, named as in `WorkerSettings.functors`."""
    found: dict[str, Callable[..., Any]] = {}
    for reference in references:
        module, _, attribute = reference.partition(":")
        try:
            value = getattr(import_module(module), attribute)
            found.update({attribute: value} if callable(value) else value)
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            raise InvalidRequest(
                f"cannot load functors from {reference!r} (module:attribute): {error}"
            ) from None
    return found
