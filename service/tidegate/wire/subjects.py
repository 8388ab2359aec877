"""Every NATS subject, and who may use which.

Identity is the tenant and principal tokens of a request's subject, so these permissions are the
whole of authentication.
"""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from typing import NewType
from zlib import crc32

from msgspec import Struct

from tidegate.errors import InvalidRequest

NAME_PATTERN = r"[A-Za-z0-9_-]{1,64}"  # of a tenant or a principal
QUEUE = "tidegate"
HEARTBEATS = "tidegate.workers"
ERASURES = "tidegate.workers.erased"  # carries the log subject of a session that has been erased
COMING_DATA = (
    "tidegate.workers.data"  # carries a tenant and the `PutData` that is being carried out
)
WORKER_INBOX = "_TIDEGATE.worker"
STORAGE_INBOX = "_TIDEGATE.storage"
IMPORTED_REPLIES = "_R_"  # the server's own prefix for a request from another account

is_name = re.compile(NAME_PATTERN).fullmatch

LogPart = NewType("LogPart", str)  # names the share of a tenant's sessions that one stream holds


class Permissions(Struct, frozen=True):
    """A NATS user's allow lists. Never add `allow_responses`: callers choose reply subjects."""

    publish: tuple[str, ...]
    subscribe: tuple[str, ...]


def checked_name(name: str, what: str) -> str:
    if not is_name(name):
        raise InvalidRequest(
            f"a {what} is 1 to 64 letters, digits, hyphens and underscores, not {name[:80]!r}"
        )
    return name


def token(text: str) -> str:
    """Any text as one subject token: itself if it is a plain name, else `~` and its base64url."""
    return text if is_name(text) else "~" + urlsafe_b64encode(text.encode()).decode().rstrip("=")


def text_of(encoded: str) -> str:
    """The inverse of `token`."""
    return urlsafe_b64decode(encoded[1:] + "==").decode() if encoded[0] == "~" else encoded


def any_worker(tenant: str, principal: str) -> str:
    """For a request to whichever worker takes it. That one forwards it to the session's home."""
    return f"tidegate.v1.{tenant}.{principal}.any"


def direct(tenant: str, principal: str, worker: str) -> str:
    """For a request to the worker that an earlier reply named as the home."""
    return f"tidegate.v1.{tenant}.{principal}.to.{worker}"


def forwarded(tenant: str, principal: str, worker: str) -> str:
    return f"tidegate.v1.{tenant}.{principal}.via.{worker}"


def admin(tenant: str, principal: str) -> str:
    return f"tidegate.v1.{tenant}.{principal}.admin"


def roll_call(tenant: str, principal: str) -> str:
    """Every worker that can serve replies with its id. A frozen one stays in the queue group."""
    return direct(tenant, principal, "all")


def direct_admin(tenant: str, principal: str, worker: str) -> str:
    return direct(tenant, principal, f"{worker}-admin")


def sender_of(subject: str) -> tuple[str, str]:
    """The tenant and the principal of a request."""
    _, _, tenant, principal, _ = subject.split(".", 4)
    return tenant, principal


def inbox(tenant: str, principal: str) -> str:
    """The prefix of the only subjects on which this principal is answered."""
    return f"_INBOX.{tenant}.{principal}"


def approvals(tenant: str) -> str:
    """Carries a `wire.admin.AskNotice` for each new ask."""
    return f"tidegate.approvals.{tenant}"


def reviews(tenant: str, principal: str) -> str:
    """Carries a `wire.admin.AskNotice` each time that one of this principal's asks changes."""
    return f"{inbox(tenant, principal)}.reviews"


def worker_status(worker: str) -> str:
    return f"{HEARTBEATS}.{worker}"


def worker_budgets(worker: str) -> str:
    """For orders on the ledgers whose home is this worker."""
    return f"{HEARTBEATS}.{worker}-budgets"


def worker_feed(worker: str) -> str:
    """For word of what has been fed, to the worker that keeps a tenant's feed whole."""
    return f"{HEARTBEATS}.{worker}-feed"


def parts(tenant: str, count: int) -> list[LogPart]:
    """Each name holds the count, so a worker that assumed another would reach no stream."""
    if count == 1:
        return [LogPart(tenant)]
    return [LogPart(f"{tenant}~{number}of{count}") for number in range(1, count + 1)]


def part_for(all_parts: Sequence[LogPart], session: str) -> LogPart:
    """Where a session's log is. Changing this would let every stored session be opened afresh."""
    return all_parts[crc32(session.encode()) % len(all_parts)]


def log_stream(part: LogPart) -> str:
    """The first part's has one name whatever the count, so a tenant cannot be made twice."""
    return f"TIDEGATE_LOG_{part.partition('~1of')[0]}"


def logs(part: LogPart) -> str:
    return f"tidegate.log.{part}.*"


def log(part: LogPart, session: str) -> str:
    return f"tidegate.log.{part}.{token(session)}"


def part_of(log_subject: str) -> LogPart:
    return LogPart(log_subject.split(".")[2])


def tenant_of(stored_subject: str) -> str:
    return part_of(stored_subject).partition("~")[0]


def stream_of(log_subject: str) -> str:
    return log_stream(part_of(log_subject))


def session_of(log_subject: str) -> str:
    return text_of(log_subject.rpartition(".")[2])


def budgets_stream(tenant: str) -> str:
    return f"TIDEGATE_BUDGETS_{tenant}"


def ledger(
    tenant: str, owner: str | None = None, name: str | None = None, key: str | None = None
) -> str:
    """One ledger, or with parts left out, all that have the others."""
    return f"tidegate.budgets.{tenant}.{_tokens(owner, name, key)}"


def ledger_of(subject: str) -> tuple[str, str, str]:
    owner, name, key = map(text_of, subject.split(".")[3:])
    return owner, name, key


def _tokens(*parts: str | None) -> str:
    return ".".join("*" if part is None else token(part) for part in parts)


def feed_stream(tenant: str) -> str:
    return f"TIDEGATE_FEED_{tenant}"


def feed(tenant: str) -> str:
    return f"tidegate.feed.{tenant}"


READER_PREFIX = "reader-"  # of the durable consumer that each of a feed's readers is given
READER_API = "FEED"  # what a reader's account has in place of `$JS.API`


def reader_consumer(principal: str) -> str:
    return READER_PREFIX + principal


STATE_STREAM = "TIDEGATE_STATE"
ALL_STATE = "tidegate.state.>"


def configuration(tenant: str) -> str:
    return f"tidegate.state.{tenant}.configuration"


def revision(tenant: str, revision_id: str) -> str:
    return f"tidegate.state.{tenant}.revision.{token(revision_id)}"


def policy_history(tenant: str, name: str | None) -> str:
    """Of a named policy, or for None of the floor."""
    return f"tidegate.state.{tenant}.history.{'floor' if name is None else f'named.{token(name)}'}"


def retention(part: LogPart) -> str:
    return f"tidegate.state.{part}.retention"


def feed_progress(tenant: str) -> str:
    return f"tidegate.state.{tenant}.feed"


def erasures(tenant: str) -> str:
    return f"tidegate.state.{tenant}.erasures"


def data_part(tenant: str, version: str = "*", part: str = "*") -> str:
    """One message of a data set's version, or with parts left out, all of them."""
    return f"tidegate.state.{tenant}.data.{version}.{part}"


def data_retention(part: LogPart) -> str:
    return f"{retention(part)}.data"


def room(name: str) -> str:
    """For what tells whether the store is full. No tenant can have the name that it is under."""
    return f"tidegate.state.~room.{name}"


def reserve(piece: str) -> str:
    return room(f"reserve.{piece}")


ASKS_STREAM = "TIDEGATE_ASKS"
ALL_ASKS = "tidegate.asks.>"


def asks(tenant: str, session: str | None = None, check: str | None = None) -> str:
    """One pending ask, or with parts left out, all of a session's or a tenant's."""
    return f"tidegate.asks.{tenant}.{_tokens(session, check)}"


def settling(tenant: str, session: str | None = None, sequence: int | None = None) -> str:
    """Holds a note that the log entry after this sequence may answer some of a session's asks."""
    return f"{asks(tenant, session, None if sequence is None else str(sequence))}.settling"


def agent_permissions(tenant: str, principal: str) -> Permissions:
    """For any principal. What `admin` answers depends on the roles that the operator stored."""
    return Permissions(
        (any_worker(tenant, principal), direct(tenant, principal, "*"), admin(tenant, principal)),
        (f"{inbox(tenant, principal)}.>",),
    )


def approver_permissions(tenant: str, principal: str) -> Permissions:
    agent = agent_permissions(tenant, principal)
    return Permissions(agent.publish, (*agent.subscribe, approvals(tenant)))


def worker_permissions() -> Permissions:
    """For the connection on which a worker takes requests and replies. It reaches no storage."""
    shared = (HEARTBEATS, worker_status("*"), f"{WORKER_INBOX}.>")
    return Permissions(
        (*shared, "_INBOX.>", f"{IMPORTED_REPLIES}.>", forwarded("*", "*", "*"), approvals("*")),
        (*shared, "tidegate.v1.>"),
    )


def jetstream_api(domain: str = "") -> str:
    return f"$JS.{domain}.API" if domain else "$JS.API"


def reader_subjects(tenant: str, principal: str, api: str = READER_API) -> tuple[str, ...]:
    """To pull from a reader's consumer, to describe it, and to acknowledge in either format."""
    own = f"{feed_stream(tenant)}.{reader_consumer(principal)}"
    calls = (f"{api}.CONSUMER.{call}.{own}" for call in ("MSG.NEXT", "INFO"))
    return (*calls, f"$JS.ACK.{own}.*.*.*.*.*", f"$JS.ACK.*.*.{own}.*.*.*.*.>")


def reader_permissions(tenant: str, principal: str) -> Permissions:
    """Only for a login that is alone in an account. JetStream answers on any subject that a
    request names, so in Tidegate's account these would let it write to a log or purge one.
    """
    return Permissions(reader_subjects(tenant, principal), ("_INBOX.>",))


def storage_permissions(domain: str = "") -> Permissions:
    """For the connection on which a worker uses JetStream: a profile's `storage_` credentials."""
    stored = (logs(LogPart("*")), ledger("*"), feed("*"), ALL_STATE, ALL_ASKS)
    # A server of the domain itself takes the domain out of a subject before it checks that.
    apis = dict.fromkeys(f"{jetstream_api(each)}.>" for each in ("", domain))
    return Permissions((*apis, *stored), (f"{STORAGE_INBOX}.>",))
