"""The transport that runs the engine in this process."""

import copy
import time
from collections import OrderedDict
from collections.abc import Hashable
from itertools import zip_longest
from typing import Any

from tidegate import forking
from tidegate.client import tracing
from tidegate.client.transport import Parents, Route
from tidegate.client.waiting import Waiters
from tidegate.engine.datasets import DataSet, misfit
from tidegate.engine.history import Caller
from tidegate.engine.listing import listing
from tidegate.engine.policy import compile_policy
from tidegate.engine.session import SessionState
from tidegate.engine.tenant import Tenant
from tidegate.errors import InvalidRequest, TidegateError, Unavailable
from tidegate.wire.admin import Ask
from tidegate.wire.decision import Decision, split_decision_id
from tidegate.wire.operations import End, Open, Operation, Record, Review
from tidegate.wire.results import Failure, Result

MAX_ENDED_IDS = 100_000  # remembered so that they cannot be reopened, in about 15 MB


class EmbeddedTransport:
    remote = False

    def __init__(self, tenant: Tenant, caller: Caller, timeout: float) -> None:
        self.timeout = timeout
        self.service: Hashable = object()
        self.waiters = Waiters()
        self._tenant = tenant
        self._caller = caller
        self._approver = Caller(tenant.name, f"{caller.principal}-approver", ("approver",))
        self._judge = Caller(tenant.name, caller.principal, ("judge",))
        self._sessions: dict[str, SessionState] = {}
        self._ended: OrderedDict[str, None] = OrderedDict()
        self._lock = forking.new_lock()

    def with_roles(self, roles: tuple[str, ...]) -> "EmbeddedTransport":
        other = copy.copy(self)
        other._caller = Caller(self._caller.tenant, self._caller.principal, roles)
        return other

    def put_data(self, name: str, data: DataSet) -> None:
        """Live sessions' tables are built first: no check waits, and a bad version is refused."""
        with self._lock:
            opened = [session.opened for session in self._sessions.values()]
        sources = (each.policy for each in opened if each and each.policy)
        policies = {compile_policy(source, self._tenant.functors) for source in sources}
        readings = {each for policy in policies for each in policy.readings if each.data == name}
        if mistake := misfit(readings, {name: data}):
            raise InvalidRequest(mistake)
        with self._lock:
            self._tenant.data = {**self._tenant.data, name: data}

    def with_approver(self, name: str, roles: tuple[str, ...]) -> "EmbeddedTransport":
        other, name = copy.copy(self), name or self._approver.principal
        other._approver = Caller(self._caller.tenant, name, ("approver", *roles))
        return other

    def asks(self) -> list[Ask]:
        with self._lock:
            found = (
                listing(session, ask, time.time())
                for session in self._sessions.values()
                for ask in session.decider.approvals.asks.values()
            )
            return list(filter(None, found))

    async def start(self) -> None:
        pass

    async def send(self, route: Route, operation: Operation) -> Result:
        return self.send_blocking(route, operation)

    def send_blocking(self, route: Route, operation: Operation, parent: Any = None) -> Result:
        if (spans := tracing.spans) is None:
            return self._apply(route, operation)
        span = spans.start(route.session, operation, parent, remote=False)
        outcome: Result | Failure | None = None
        try:
            outcome = result = self._apply(route, operation)
            return result
        except TidegateError as error:
            outcome = Failure.of(error)
            raise
        finally:
            spans.end(span, outcome)

    def _apply(self, route: Route, operation: Operation) -> Result:
        caller, kind = self._caller, type(operation)
        if type(operation) is Review:
            caller = self._judge if operation.judge else self._approver
        with self._lock:
            session = self._sessions.get(route.session) or self._new(route.session)
            try:
                result, _ = session.apply(operation, caller, time.time())
                while kind is Record and (index := session.lagging(operation)) is not None:
                    index.work_slice()
            except TidegateError:
                raise
            except BaseException as error:
                # The session may be half changed, and there is no log to rebuild it from.
                self._forget(session.id)
                if isinstance(error, Exception):
                    raise Unavailable(
                        f"the engine failed, and session {session.id!r} ended"
                    ) from error
                raise
            if kind is End:
                self._forget(session.id)
            elif kind is Open:
                self._sessions[session.id] = session
            elif self.waiters and type(operation) is Review:
                self.waiters.wake(f"{session.id}/{operation.check}")
            elif self.waiters and type(result) is Decision and result.replaces:
                self.waiters.wake(f"{session.id}/{result.replaces}")
        return result

    async def send_all(self, route: Route, operations: list[Operation]) -> list[Result]:
        return [self.send_blocking(route, operation) for operation in operations]

    async def carry(
        self, route: Route, records: list[Record], operations: list[Operation], parents: Parents
    ) -> list[Result | Failure]:
        answers: list[Result | Failure] = []
        try:
            for operation, parent in zip_longest([*records, *operations], parents):
                answers.append(self.send_blocking(route, operation, parent))
        except TidegateError as error:
            answers.append(Failure.of(error))
        return answers

    async def close(self) -> None:
        with self._lock:
            for session_id in list(self._sessions):
                self._forget(session_id)

    def _new(self, session_id: str) -> SessionState:
        if session_id in self._ended:
            raise InvalidRequest(f"session {session_id!r} has ended")
        return SessionState(self._tenant, session_id)

    def _forget(self, session_id: str) -> None:
        self._sessions.pop(session_id, None)
        self._ended[session_id] = None
        for decision_id in list(self.waiters):
            if split_decision_id(decision_id)[0] == session_id:
                self.waiters.wake(decision_id)
        if len(self._ended) > MAX_ENDED_IDS:
            self._ended.popitem(last=False)
