"""`tidegate hook`: one event on stdin, and its answer on stdout.

The agent waits for this at every call, so it imports neither typer nor the engine.
"""

import argparse
import contextlib
import fcntl
import gc
import json
import os
import sys
import threading
from hashlib import sha256
from pathlib import Path
from typing import NoReturn

import msgspec
from msgspec.structs import replace

from tidegate.errors import InvalidRequest
from tidegate.hook.events import HookEvent, read_event, refused_lately
from tidegate.hook.hosts import HOSTS, NO_SERVICE, HookReply

GIVE_UP_SECONDS = 20  # twice a request's deadline, and well inside the timeout that `install` sets
BLOCK = 2  # the exit code that stops a call in every host, if stderr says why


def run(arguments: list[str]) -> NoReturn:
    gc.disable()
    watchdog = threading.Timer(GIVE_UP_SECONDS, _exit, ["it was still waiting, and gave up"])
    watchdog.daemon = True
    watchdog.start()
    parser = argparse.ArgumentParser("tidegate hook", add_help=False, allow_abbrev=False)
    parser.add_argument("--host", choices=HOSTS, default="claude")
    for option in ("--profile", "--policy", "--policy-name", "--project"):
        parser.add_argument(option)
    given = parser.parse_args(arguments)
    if sys.stdin.isatty():
        _exit("it reads an agent's event on stdin. See `tidegate hook --help`")
    try:
        event = read_event(given.host, sys.stdin.buffer.read())
        if event is not None and (reply := _answer(event, given)):
            print(json.dumps(reply), flush=True)
    except Exception as error:
        _exit(str(error) if isinstance(error, InvalidRequest) else repr(error))
    os._exit(0)  # all is acknowledged, and an orderly end would take a tenth of the time again


def _answer(event: HookEvent, given: argparse.Namespace) -> HookReply:
    """A result has a file until it is recorded, so that even a kill leaves word of it."""
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "tidegate"
    folder, name = state / "unrecorded", sha256(event.session.encode()).hexdigest()
    notes = list(filter(_is_abandoned, folder.glob(f"{name}.*")))
    missed = list(map(_read, notes))
    if event.kind == "result":
        with contextlib.suppress(OSError):  # a full disk is no reason to lose the result too
            notes.append(_hold(folder / f"{name}.{os.urandom(8).hex()}", event))
    reply, recorded = _ask(event, given, missed, state)
    for note in notes if recorded else ():
        note.unlink(missing_ok=True)
    return reply


def _hold(note: Path, event: HookEvent) -> Path:
    """Make the file, locked from when it can be seen until this process ends."""
    note.parent.mkdir(0o700, parents=True, exist_ok=True)
    unseen = note.with_name(f".{note.name}")
    fcntl.flock(file := os.open(unseen, os.O_CREAT | os.O_WRONLY, 0o600), fcntl.LOCK_EX)
    with contextlib.suppress(OSError):  # even an empty one tells of the loss
        os.write(file, msgspec.json.encode(replace(event, text="")))
    return unseen.rename(note)


def _read(note: Path) -> HookEvent | None:
    try:
        return msgspec.json.decode(note.read_bytes(), type=HookEvent)
    except (OSError, ValueError):
        return None


def _is_abandoned(note: Path) -> bool:
    try:
        with note.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, FileNotFoundError):  # a parallel call's result is on its way, or in
        return False
    return note.exists()


def _ask(
    event: HookEvent, given: argparse.Namespace, missed: list[HookEvent | None], state: Path
) -> tuple[HookReply, bool]:
    """The reply, and whether the service gave it."""
    import asyncio

    from tidegate.bus.profile import find_profile
    from tidegate.client.remote import RemoteTransport
    from tidegate.client.transport import DEADLINE_SECONDS
    from tidegate.hook.answering import HookOptions, failed, private_folders, respond

    if event.transcript:
        event = replace(event, refused=refused_lately(event.transcript))
    login = given.profile or os.environ.get("TIDEGATE_PROFILE")
    files = (given.policy, login, state, Path(__file__).parents[1])
    try:
        options = HookOptions(
            Path(given.policy) if given.policy is not None else None,
            given.policy_name,
            os.path.abspath(given.project) if given.project else "",
            tuple(os.path.abspath(path) for path in files if path),
            private_folders(login, given.project or event.cwd) if login else (),
            remembers=True,
        )
        profile = find_profile(given.profile)
        if profile is None:
            raise InvalidRequest(NO_SERVICE)
        loop = asyncio.new_event_loop()
        transport = RemoteTransport(profile, DEADLINE_SECONDS, loop)
        return loop.run_until_complete(respond(transport, event, options, missed)), True
    except Exception as error:
        return failed(event, error), False


def _exit(cause: str) -> NoReturn:
    try:
        print(f"Tidegate's hook failed: {cause}", file=sys.stderr, flush=True)
    finally:
        os._exit(BLOCK)
