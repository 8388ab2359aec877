"""Writing private files, reading TOML, and locking a deployment's folder."""

import os
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

import msgspec
import tomli_w

from tidegate.errors import InvalidRequest, Unavailable

T = TypeVar("T")


def require_unix() -> None:
    """Refuse before anything is written or started."""
    if find_spec("fcntl") is None:
        raise InvalidRequest(
            "setting up or running a local service needs a Unix, for private files, locks and "
            "signals. On Windows use WSL or Docker, or `tidegate demo --embedded`. Agents and the "
            "other commands work here, with a profile that was made there"
        )


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step. It has mode 0600 from its first byte."""
    data = text.encode()
    if path.exists() and path.read_bytes() == data:
        path.chmod(0o600)
        return
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)


def write_toml(path: Path, value: object, header: str = "") -> None:
    write_private(path, header + tomli_w.dumps(msgspec.to_builtins(value)))


def read_toml(path: Path, kind: type[T], missing: T | None = None) -> T:
    """A file as `kind`, or `missing`, if that is given and there is no file."""
    if missing is not None and not path.exists():
        return missing
    try:
        return msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), kind)
    except (ValueError, msgspec.ValidationError) as error:
        raise InvalidRequest(f"{path}: {error}") from None


@contextmanager
def locked(path: Path, busy: str = "") -> Iterator[None]:
    """Hold a lock. With `busy`, raise that message instead of waiting for another holder."""
    import fcntl  # which Windows lacks

    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (fcntl.LOCK_NB if busy else 0))
        except BlockingIOError:
            raise Unavailable(busy) from None
        yield
    finally:
        os.close(descriptor)
