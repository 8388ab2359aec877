"""The module-level functions: one client per process, and the session of the current context."""

import atexit
import os
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, Concatenate, ParamSpec, TypeVar, Unpack

from tidegate import forking
from tidegate.bus.profile import Profile, find_profile
from tidegate.client import blocking
from tidegate.client.connection import Client, PolicyLike, ProfileLike, SessionOptions, connect
from tidegate.client.joining import Headers
from tidegate.client.requests import Arguments, CheckOptions, check, tool_call
from tidegate.client.session import Session, current_session, entered_session
from tidegate.client.transport import DEADLINE_SECONDS
from tidegate.wire.decision import Decision

P = ParamSpec("P")
T = TypeVar("T")

_clients: dict[object, Client] = {}
_lock = forking.new_lock()


def default_client(profile: ProfileLike | None = None, roles: Iterable[str] = ()) -> Client:
    """The process's client of the configured service, or of an embedded engine if there is none.

    It can be used from any thread and any event loop, and it lasts until the process exits.
    """
    found = find_profile(profile)
    key = found and (found, os.getpid())  # a socket cannot be shared with a forked child
    with _lock:
        if key not in _clients:
            _clients[key] = connect(embedded=True) if found is None else _lasting_client(found)
        client = _clients[key]
    return client.with_roles(roles) if roles else client


def _lasting_client(profile: Profile) -> Client:
    from tidegate.client.remote import RemoteTransport  # nats-py is slow to import

    client = Client(RemoteTransport(profile, DEADLINE_SECONDS, blocking.background_loop()))
    atexit.register(_close, client, os.getpid())
    return client


def _close(client: Client, pid: int) -> None:
    if pid == os.getpid():
        blocking.run(client.transport.close())  # what was held has been sent by now


def session(
    policy: PolicyLike | None = None,
    *,
    roles: Iterable[str] = (),
    **options: Unpack[SessionOptions],
) -> Session:
    """A session for `with` or `async with`. Inside, the other functions here act on it."""
    return default_client(roles=roles).session(policy, **options)


def attach(session_id: str, *, roles: Iterable[str] = ()) -> Session:
    """A session that is already open, for `with` or `async with`."""
    return default_client(roles=roles).attach(session_id)


def join(headers: Headers, *, roles: Iterable[str] = ()) -> Session:
    """The session that `inject` made these headers in, for `with` or `async with`."""
    return default_client(roles=roles).join(headers)


def check_tool_call(
    name: str,
    args: Arguments = None,
    input_node_ids: Iterable[str] | None = None,
    **options: Unpack[CheckOptions],
) -> Decision:
    """Ask whether a tool may run. With no `input_node_ids`, the whole session counts."""
    return current_session().decide_blocking(check(tool_call(name, args), input_node_ids, options))


def discard_failed() -> None:
    """Declare that no model saw the messages whose records failed, so that checks resume."""
    current_session().discard_failed()


def _reviewing_client() -> Client:
    """The configured service's. With none, the asks are wherever the current session is."""
    entered = entered_session()
    return Client(entered._transport) if entered and not find_profile(None) else default_client()


H = TypeVar("H")


def _both_forms(
    find: Callable[[], H], method: Callable[Concatenate[H, P], Coroutine[Any, Any, T]]
) -> tuple[Callable[P, T], Callable[P, Coroutine[Any, Any, T]]]:
    run = blocking.run

    def sync_form(*args: P.args, **kwargs: P.kwargs) -> T:
        return run(method(find(), *args, **kwargs))

    def async_form(*args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        return method(find(), *args, **kwargs)

    sync_form.__name__, async_form.__name__ = method.__name__, f"{method.__name__}_async"
    sync_form.__doc__ = async_form.__doc__ = method.__doc__
    return sync_form, async_form


record, record_async = _both_forms(current_session, Session.record)
flush, flush_async = _both_forms(current_session, Session.flush)
_, check_tool_call_async = _both_forms(current_session, Session.check_tool_call)
check_tool_calls, check_tool_calls_async = _both_forms(current_session, Session.check_tool_calls)
check_http_request, check_http_request_async = _both_forms(
    current_session, Session.check_http_request
)
check_message, check_message_async = _both_forms(current_session, Session.check_message)
wait_for_approval, wait_for_approval_async = _both_forms(current_session, Session.wait_for_approval)
origin, origin_async = _both_forms(current_session, Session.origin)
inject, inject_async = _both_forms(current_session, Session.inject)
settle, settle_async = _both_forms(current_session, Session.settle)
record_call, record_call_async = _both_forms(current_session, Session.record_call)
asks, asks_async = _both_forms(_reviewing_client, Client.asks)
approve, approve_async = _both_forms(_reviewing_client, Client.approve)
reject, reject_async = _both_forms(_reviewing_client, Client.reject)
