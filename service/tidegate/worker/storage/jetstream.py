"""The JetStream calls that Tidegate makes. nats-py's errors become Tidegate's here."""

import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from datetime import datetime
from functools import partial
from time import monotonic
from typing import Any, TypeVar

import msgspec
import nats.errors
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy
from nats.js.errors import APIError

from tidegate.bus.connection import Bus, open_bus
from tidegate.bus.profile import Profile
from tidegate.errors import InvalidRequest, Unavailable
from tidegate.wire import subjects
from tidegate.wire.base import Tolerant
from tidegate.wire.log import FORMAT_VERSION
from tidegate.worker.storage.clock import ServerClock
from tidegate.worker.storage.consumer import PageReader, Stored
from tidegate.worker.storage.streams import StreamInfo, StreamSettings, check_server, check_stream

T = TypeVar("T")

API_SECONDS = 2.0  # a request that meets a leader election is never answered, so ask again soon
FENCE = "Nats-Expected-Last-Subject-Sequence"

NO_STREAM, NO_MESSAGE, WRONG_SEQUENCE, APPEND_IN_FLIGHT = 10059, 10037, 10071, 10164
NEEDS_MAX_BYTES, TOO_MANY_STREAMS = 10113, 10027
_ALREADY_REMOVED = (10043, 10057)
_NO_ROOM = (10002, 10023, 10047)  # in the account, on the server, or for a new stream


class StoreFull(Unavailable):
    """A write was refused for want of room: on the server, in the account or in the stream."""


def _stream(name: str, subject: str, **limits: float) -> StreamSettings:
    # Any of these limits would drop the head of a live session, and the fence would not notice.
    unlimited = {"max_age": 0, "max_msgs": -1, "max_msgs_per_subject": -1}
    durable = {"storage": "file", "retention": "limits"}
    return {"name": name, "subjects": [subject], **durable, **unlimited, **limits}


STATE = _stream(subjects.STATE_STREAM, subjects.ALL_STATE, max_msgs_per_subject=1)
ASKS = _stream(subjects.ASKS_STREAM, subjects.ALL_ASKS, max_msgs_per_subject=1)
FORMAT_1_ASKS_AGE = 3_600  # seconds: the `max_age` that the stream had while no ask waited longer


def log_settings(part: subjects.LogPart) -> StreamSettings:
    return _stream(subjects.log_stream(part), subjects.logs(part))


def budgets_settings(tenant: str) -> StreamSettings:
    return _stream(subjects.budgets_stream(tenant), subjects.ledger(tenant))


def feed_settings(tenant: str) -> StreamSettings:
    """Unlike a log, a full feed drops its oldest messages. Workers set its `max_age`."""
    settings = _stream(subjects.feed_stream(tenant), subjects.feed(tenant)) | {"discard": "old"}
    del settings["max_age"]
    return settings


class Versioned(Tolerant, frozen=True):
    """The base of everything stored as JSON: it names its format."""

    version: int


V = TypeVar("V", bound=Versioned)


def decode(stored: Stored, kind: type[T]) -> T:
    """A stored message as `kind`. A format that is newer than this worker is refused."""
    try:
        # First by itself, since a later format may fit `kind` and yet mean something else.
        version = msgspec.json.decode(stored.data, type=Versioned).version
        if version > FORMAT_VERSION:
            raise Unavailable(f"a newer worker stored this, in format {version}: upgrade this one")
        return msgspec.json.decode(stored.data, type=kind)
    except ValueError as error:
        raise InvalidRequest(
            f"what is stored at {stored.subject} cannot be read: {error}"
        ) from None


class Storage:
    """A worker's streams, over the connection that holds the right to use JetStream."""

    def __init__(self, bus: Bus, domain: str = "", digest_key: str = "") -> None:
        self.bus = bus
        self.digest_key = digest_key  # for what is stored of secrets; it is never stored itself
        self.domain = domain
        self._prefix = subjects.jetstream_api(domain)
        self.js = bus.jetstream(prefix=self._prefix, timeout=API_SECONDS)
        self.full = ""  # why no session can be appended to, as `room.check` last found
        self.refused = ""  # why a write has found no room since then
        self.clock = ServerClock()
        self.can_sync = False  # whether JetStream is 2.10 or later, which `read_clock` finds out

    async def read_clock(self) -> None:
        """Set `clock` by the leader of the state stream, so that all workers follow one node.

        It stores nothing, and so works when the store is full.
        """
        stream, asked = subjects.STATE_STREAM, monotonic()
        reading = (await self._call(self._api(f"STREAM.INFO.{stream}"))).get("ts")
        self.can_sync = reading is not None
        if reading is None:  # 2.9 puts the present time only on what it creates
            name = secrets.token_hex(8)
            config = {"name": name, "deliver_policy": "new", "mem_storage": True}
            asking = self._api(
                f"CONSUMER.CREATE.{stream}.{name}", stream_name=stream, config=config
            )
            reading = (await self._call(asking))["created"]
            self._drop_consumer(stream, name)
        self.clock.correct(datetime.fromisoformat(reading).timestamp(), asked, monotonic())

    @property
    def version(self) -> str:
        """Of the server that runs JetStream. Empty if that is a hub, beyond a leaf node."""
        server = self.bus.server
        here = server.get("jetstream") or server.get("cluster")
        return server["version"] if here and self.domain in ("", server.get("domain")) else ""

    async def describe(self, stream: str) -> StreamInfo | None:
        answer = await self._try(self._api(f"STREAM.INFO.{stream}"), NO_STREAM)
        return msgspec.convert(answer, StreamInfo | None)

    async def ensure(
        self, wanted: StreamSettings, replicas: int, *, create: bool, max_bytes: int = 0
    ) -> StreamInfo:
        """Check that a stream has these settings, and raise it to `replicas` copies.

        `max_bytes` limits a new stream, and raises a lower limit. Lowering one would drop entries.
        """
        name = wanted["name"]
        if self.version:
            clustered = replicas > 1 or bool(self.bus.server.get("cluster"))
            check_server(self.version, clustered=clustered, limited=bool(max_bytes))
        if (info := await self.describe(name)) is None and create:
            limit: StreamSettings = {"max_bytes": max_bytes, "discard": "new"} if max_bytes else {}
            adding = self.js.add_stream(**limit | wanted, num_replicas=replicas)
            if await self._try(adding, NEEDS_MAX_BYTES) is None:
                raise InvalidRequest(
                    "this NATS account needs a size for each stream: set `stream_bytes` in "
                    "deployment.toml, and run `tidegate init apply`"
                )
            info = await self.describe(name)
        if info is None:
            raise Unavailable(f"the stream {name} is missing: run `tidegate init apply`")
        if wanted is ASKS and info.config["max_age"] == FORMAT_1_ASKS_AGE * 10**9:
            info = await self._change(info, {"max_age": 0})
        check_stream(info, wanted, self.version)
        raised = {"num_replicas": replicas} if info.replicas < replicas else {}
        raised |= {"max_bytes": max_bytes} if 0 < info.max_bytes < max_bytes else {}
        return await self._change(info, raised) if raised else info

    async def delete(self, stream: str) -> None:
        await self._try(self.js.delete_stream(stream), NO_STREAM)

    async def limit_age(self, info: StreamInfo, seconds: float) -> None:
        if info.config["max_age"] != (age := round(seconds * 1e9)):
            window = min(age, info.config["duplicate_window"])  # or the server would refuse
            await self._change(info, {"max_age": age, "duplicate_window": window})

    async def keep_consumers(self, stream: str, prefix: str, names: Collection[str]) -> None:
        """Have these durable pull consumers, and no others whose names start with `prefix`."""
        listed = (await self._call(self._api(f"CONSUMER.NAMES.{stream}")))["consumers"] or ()
        found = {name for name in listed if name.startswith(prefix)}
        for name in found.difference(names):
            await self._call(self.js.delete_consumer(stream, name))
        for name in set(names) - found:
            await self._call(self.js.add_consumer(stream, durable_name=name))

    async def _change(self, info: StreamInfo, changes: StreamSettings) -> StreamInfo:
        asking = self._api(f"STREAM.UPDATE.{info.config['name']}", **info.config | changes)
        return msgspec.convert(await self._call(asking), StreamInfo)

    async def account_use(self) -> list[tuple[int, int]]:
        """The bytes used and allowed, all copies counted, under each quota that the account has."""
        account = await self._call(self._api("INFO"))
        tiers = account.get("tiers") or {"R1": account}  # a tier's limit is for one copy
        use = [(t["storage"], t["limits"]["max_storage"] * int(r[1:])) for r, t in tiers.items()]
        return [(used, allowed) for used, allowed in use if allowed > 0]

    async def listing(self, stream: str, match: str = "", skip: int = 0) -> tuple[list[str], int]:
        """A sorted page of a stream's subjects that fit `match`, and how many it has in all."""
        # nats-py's `stream_info` takes no offset, and drops the count.
        asking = self._api(f"STREAM.INFO.{stream}", subjects_filter=match, offset=skip)
        state = (await self._call(asking))["state"]
        return sorted(state.get("subjects") or ()), state.get("num_subjects", 0)

    async def count(self, stream: str, subject: str) -> int:
        """How many messages one subject has."""
        answer = await self._call(self._api(f"STREAM.INFO.{stream}", subjects_filter=subject))
        return sum((answer["state"].get("subjects") or {}).values())

    async def last(self, stream: str, subject: str) -> Stored | None:
        """A subject's last message. The stream's leader answers, so it is never stale."""
        # Every answer that appends nothing waits for this, and nats-py's `get_msg` would slow
        # it by parsing headers and a date that nobody reads.
        asking = self._api(f"STREAM.MSG.GET.{stream}", last_by_subj=subject)
        if (answer := await self._try(asking, NO_MESSAGE)) is None:
            return None
        found = answer["message"]
        return Stored(found["subject"], found["seq"], msgspec.convert(found.get("data", ""), bytes))

    async def first(self, stream: str, subject: str, start: int = 1) -> Stored | None:
        """A subject's first message at or after the sequence `start`, also from the leader."""
        found = await self._try(self.js.get_msg(stream, start, subject, next=True), NO_MESSAGE)
        if found is None or found.time is None:
            return None
        return Stored(
            found.subject or "", found.seq or 0, found.data or b"", found.time.timestamp()
        )

    async def put(self, subject: str, data: bytes) -> None:
        await self._call(self.js.publish(subject, self._fitting(data)))

    async def swap(self, subject: str, data: bytes, expected: int) -> bool:
        """Append if the subject's last message is still the one at `expected`. False if not."""
        publishing = self.js.publish(subject, self._fitting(data), headers={FENCE: str(expected)})
        return await self._try(publishing, WRONG_SEQUENCE, APPEND_IN_FLIGHT) is not None

    async def purge(self, stream: str, subject: str, keep: int = 0) -> None:
        await self._call(self.js.purge_stream(stream, subject=subject, keep=keep))

    async def purge_before(self, stream: str, subject: str, sequence: int) -> None:
        if sequence > 1:  # the server would take 0 or 1 for "everything"
            await self._call(self.js.purge_stream(stream, sequence, subject))

    async def remove_first(self, stream: str, subject: str) -> bool:
        """False if there is none. 2.9.10 goes on counting what is purged, but not this."""
        if found := await self.first(stream, subject):
            await self.remove(stream, found.sequence)
        return found is not None

    async def remove(self, stream: str, sequence: int) -> None:
        asking = self._api(f"STREAM.MSG.DELETE.{stream}", seq=sequence, no_erase=True)
        await self._try(asking, *_ALREADY_REMOVED)

    async def load(self, subject: str, kind: type[V]) -> tuple[V, int]:
        """A value of the state stream and its sequence, or else an empty value and 0."""
        stored = await self.last(subjects.STATE_STREAM, subject)
        return (decode(stored, kind), stored.sequence) if stored else (kind(FORMAT_VERSION), 0)

    async def update(self, subject: str, kind: type[V], change: Callable[[V, int], V]) -> V:
        """Apply `change` to what `load` gives, again if another writer won. Returns the old one."""
        while True:
            old, sequence = await self.load(subject, kind)
            new = change(old, sequence)
            if new == old or await self.swap(subject, msgspec.json.encode(new), sequence):
                return old

    async def read(
        self, stream: str, subject: str, start: int, *, bodies: bool = True, page_bytes: int = 0
    ) -> AsyncGenerator[list[Stored], None]:
        """Pages of a subject's messages from the sequence `start`. Use it in `aclosing`.

        They may stop short: a replica can lag, and 2.9 can count too few as pending.
        """
        name = secrets.token_hex(8)
        config = ConsumerConfig(
            name=name,
            filter_subject=subject,
            deliver_policy=DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=max(start, 1),
            ack_policy=AckPolicy.NONE,
            headers_only=not bodies,
            mem_storage=True,
            num_replicas=1,
            inactive_threshold=30,  # seconds, in case this worker dies before deleting it
        )
        pull = f"{self._prefix}.CONSUMER.MSG.NEXT.{stream}.{name}"
        reader = PageReader(
            self.bus, pull, max(start, 1), partial(self.first, stream, subject or ">")
        )
        subscription = await self._call(self.bus.listen(f"{reader.inbox}.*", reader.on_message))
        try:
            reader.left = (await self._call(self.js.add_consumer(stream, config))).num_pending or 0
            while page := await reader.next_page(page_bytes):
                yield page
        finally:
            self._drop_consumer(stream, name)
            await self.bus.stop_listening(subscription)

    def _drop_consumer(self, stream: str, name: str) -> None:
        # With nats-py's `delete_consumer`, a check would wait for an answer that it cannot use.
        self.bus.post(f"{self._prefix}.CONSUMER.DELETE.{stream}.{name}".encode(), b"", b"_")

    async def _api(self, call: str, /, **request: object) -> dict[str, Any]:
        """A request made without nats-py's JetStream client. It raises that client's errors."""
        reply = await self.bus.request(
            f"{self._prefix}.{call}", msgspec.json.encode(request), API_SECONDS
        )
        answer: dict[str, Any] = msgspec.json.decode(reply.data)
        if "error" in answer:
            raise APIError(**answer["error"])
        return answer

    def refusal(self, code: int, description: str) -> Unavailable:
        """JetStream's error as Tidegate's. One for want of room is noted in `refused`."""
        if code == TOO_MANY_STREAMS:
            return StoreFull(
                "this NATS account may have no more streams: raise its `max_streams`, or give a "
                "new tenant fewer with `tidegate init --log-streams`"
            )
        if code not in _NO_ROOM and "maximum bytes exceeded" not in description:
            return Unavailable(f"JetStream says: {description}")
        self.refused = f"the store is full (JetStream says: {description})"
        return StoreFull(self.refused)

    def _fitting(self, data: bytes) -> bytes:
        # nats-py's own check leaves out the headers, and the server would close the connection.
        if len(data) > self.bus.max_body:
            raise self.bus.too_large(len(data))
        return data

    async def _call(self, request: Awaitable[T]) -> T:
        answer = await self._try(request)
        assert answer is not None
        return answer

    async def _try(self, request: Awaitable[T], *expected: int) -> T | None:
        """The answer, or None for an error whose code is `expected`. Others are `Unavailable`."""
        try:
            return await request
        except nats.errors.Error as error:
            if isinstance(error, APIError) and error.description:
                if error.err_code in expected:
                    return None
                raise self.refusal(error.err_code or 0, error.description) from None
            why = self.bus.why_unanswered(error)
            detail = f" ({self.bus.latest_error})" if self.bus.latest_error else ""
            raise Unavailable(f"JetStream did not answer: {why}{detail}") from None


@asynccontextmanager
async def open_storage(profile: Profile, name: str) -> AsyncIterator[Storage]:
    """Connect with the storage credentials of a worker's profile."""
    bus = await open_bus(profile.for_storage(), subjects.STORAGE_INBOX, name)
    try:
        yield Storage(bus, profile.jetstream_domain, profile.digest_key)
    finally:
        await bus.shut()
