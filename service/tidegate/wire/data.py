"""Data sets: their stored form, their limits, and the requests for them on the `admin` subject.

A set's rows are cut into chunks. A chunk is lines of text, each a JSON list of one row's cells as
strings, and each ending in a line feed.
"""

from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import Annotated

from msgspec import Meta, field

from tidegate.wire.base import ID_PATTERN, Strict, Tolerant

MAX_DATA_ROWS = 5_000_000  # of one set; each index of it takes seconds to build
MAX_DATA_BYTES = 256 * 2**20  # of one set's chunks
MAX_DATA_COLUMNS = 64  # as for a relation
MAX_ROW_BYTES = 16 * 1024  # a lookup reads a whole row for one step of its budget
MAX_CHUNK_BYTES = 256 * 1024  # in a request it may double, and still fits NATS's default of 1 MiB
MAX_CHUNKS = 2 * MAX_DATA_BYTES // MAX_CHUNK_BYTES
MAX_DATA_SETS = 256  # of one tenant; its configuration lists them, and is read every second
MAX_TENANT_DATA_BYTES = 512 * 2**20  # of the sets in force, which every worker may have to hold

DataName = Annotated[str, Meta(pattern=ID_PATTERN)]
DataVersion = Annotated[str, Meta(pattern=ID_PATTERN)]  # as `version_of` gives it
ChunkNumber = Annotated[int, Meta(ge=0, le=MAX_CHUNKS)]
Headings = Annotated[
    tuple[Annotated[str, Meta(max_length=128)], ...], Meta(max_length=MAX_DATA_COLUMNS)
]
Precondition = Annotated[int, Meta(ge=0, lt=2**53)] | None


class PutChunk(Strict, frozen=True, tag_field="op", tag="put_chunk"):
    """Store one chunk of a version, counting from 0. No policy sees it yet. Answer: `Done`."""

    data_version: DataVersion
    number: ChunkNumber
    text: str


class PutData(Strict, frozen=True, tag_field="op", tag="put_data"):
    """Put a version in force, once all its `chunks` are stored. Answer: `DataInfo`.

    `columns` is empty if they have no names. `version` is as for `PushPolicy`.
    """

    name: DataName
    data_version: DataVersion
    chunks: ChunkNumber
    columns: Headings = ()
    version: Precondition = None


class DeleteData(Strict, frozen=True, tag_field="op", tag="delete_data"):
    """Take a set out of force, unless a published policy or a shadow reads it. Answer: `Done`."""

    name: DataName
    version: Precondition = None


class ListData(Strict, frozen=True, tag_field="op", tag="list_data"):
    """Answer: `DataListing`."""


class GetChunk(Strict, frozen=True, tag_field="op", tag="get_chunk"):
    """Read a version that is in force, or is kept for a session's log. Answer: `DataChunk`."""

    data_version: DataVersion
    number: ChunkNumber = 0


DataRequest = PutChunk | PutData | DeleteData | ListData | GetChunk


class DataInfo(Tolerant, frozen=True):
    """A version of a data set, and who put it in force."""

    name: str
    version: str
    columns: tuple[str, ...]
    rows: int
    bytes: int
    chunks: int
    by: str
    time: float


class DataListing(Tolerant, frozen=True):
    sets: dict[str, DataInfo] = field(default_factory=dict)


class DataChunk(Tolerant, frozen=True):
    """A set with no rows has no chunks, and gives an empty `text` for number 0."""

    info: DataInfo
    text: str


def version_of(columns: Sequence[str], chunks: Iterable[bytes]) -> str:
    """Name a set by its content: the columns' names with commas between, then each chunk.

    A NUL comes before each chunk.
    """
    digest = sha256(",".join(columns).encode())
    for chunk in chunks:
        digest.update(b"\0")
        digest.update(chunk)
    return digest.hexdigest()[:24]
