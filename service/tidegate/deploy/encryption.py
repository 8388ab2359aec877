"""The key with which nats-server encrypts its store.

A server with another key passes over the streams that it cannot read, and deletes each when it is
asked to create it. So the store is marked with a digest of its key, and no other is let near it.
compose.yaml does the same in the server's own container, the only one that sees the store.
"""

import os
import secrets
from hashlib import sha256
from pathlib import Path

from tidegate.deploy.files import write_private
from tidegate.errors import InvalidRequest

KEY_FILE = "encryption.conf"  # written once, and apart from the secrets that can be made afresh
MARK_FILE = "tidegate-key.sha256"
_STREAMS = "jetstream/*/streams/*"

NOT_ENCRYPTED = (
    "Part of the store is not encrypted yet: stop nats-server, run `tidegate init`, and start "
    "the server again."
)


def provide_key(folder: Path, store: Path) -> None:
    """See that the folder has the store's key, which is a new one only if it can have none yet."""
    key, mark = folder / KEY_FILE, store / MARK_FILE
    # The store may be on a volume that is not mounted here, or be another user's.
    in_reach = os.access(store, os.R_OK | os.X_OK)
    if in_reach and (mark.exists() or any(store.glob(f"{_STREAMS}/meta.key"))):
        if not key.exists() or (mark.exists() and mark.read_text().strip() != _digest(key)):
            raise InvalidRequest(
                f"the store in {store} is encrypted, and {key} is missing or holds another key: "
                "restore that file, or move the store away to start with an empty one"
            )
    elif not key.exists():
        # AES decrypts a block that is not cached in half the time of the default, ChaCha.
        write_private(key, f'cipher: aes\nkey: "{secrets.token_hex(32)}"\n')
    if in_reach and os.access(store, os.W_OK):
        write_private(mark, _digest(key) + "\n")
        # With its index, a server would encrypt only those old blocks that it happens to read.
        for blocks in unencrypted(store):
            (blocks / "index.db").unlink(missing_ok=True)


def unencrypted(store: Path) -> set[Path]:
    """The folders that hold a block of messages in the clear."""
    blocks = store.glob(f"{_STREAMS}/msgs/*.blk") if os.access(store, os.X_OK) else ()
    return {block.parent for block in blocks if not block.with_suffix(".key").exists()}


def _digest(key: Path) -> str:
    return sha256(key.read_bytes()).hexdigest()
