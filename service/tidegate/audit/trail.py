"""A session's log read back as messages and decisions, in the order in which they happened."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from tidegate.engine.approvals import AskState
from tidegate.engine.session import SessionState
from tidegate.engine.tenant import Tenant
from tidegate.errors import InvalidRequest
from tidegate.provenance.graph import Graph, Message
from tidegate.wire.decision import Decision, split_decision_id
from tidegate.wire.log import Event, Shadowed
from tidegate.wire.operations import Check, End, Join, Open, Record, RecordCall, Review, Settle
from tidegate.wire.terms import Needs


class MessageStep(Struct, frozen=True, gc=False):
    """A message as the engine understood it, with the operation that brought it."""

    message: Message
    record: Record
    time: float

    @property
    def inputs(self) -> Sequence[int]:
        return self.message.inputs


class CheckStep(Struct, frozen=True, gc=False):
    """A check and its answer. `inputs` holds message indexes."""

    check: Check
    decision: Decision
    inputs: Sequence[int]
    principal: str
    roles: tuple[str, ...]
    time: float
    shadows: tuple[Shadowed, ...] = ()


class CallStep(Struct, frozen=True, gc=False):
    """A call that ran without being allowed."""

    record: RecordCall
    inputs: Sequence[int]
    principal: str
    time: float


class Settled(NamedTuple):
    """Whether an allowed call `ran`. It was said when the trail had this many `steps`."""

    ran: bool
    time: float
    steps: int


class Reviewed(NamedTuple):
    """An approver's answer to an ask, and the approvals that it still `needs` after that."""

    review: Review
    reviewer: str
    time: float
    needs: Needs


TrailStep = MessageStep | CheckStep | CallStep


class Trail(Struct, frozen=True):
    """A session's messages and checks, as `steps` in the order in which they happened.

    `places` gives the index in `steps` of each, by its operation's id.
    `reviews` finds an ask's reviews by the id of any of them, and by that of its check.
    `settled` is by the id of the check. `guests` joined by a header.
    `asks` is by the check that opened each, as is `sequels`: the check that used or replaced it.
    """

    id: str
    opened: Open
    owner: str
    started: float
    ended: bool
    graph: Graph
    steps: list[TrailStep]
    places: dict[str, int]
    reviews: dict[str, list[Reviewed]]
    settled: dict[str, Settled]
    guests: list[str]
    asks: dict[str, AskState]
    sequels: dict[str, str]

    def checks(self) -> list[CheckStep]:
        return [step for step in self.steps if type(step) is CheckStep]

    def checked(self, check_id: str) -> CheckStep:
        step = self.steps[self.places[check_id]] if check_id in self.places else None
        if type(step) is not CheckStep:
            raise InvalidRequest(f"session {self.id!r} holds no check {check_id!r}")
        return step

    def message(self, message_id: str) -> Message | None:
        index = self.graph.index_of.get(message_id)
        return None if index is None else self.graph.messages[index]

    def reviews_of(self, step: CheckStep) -> list[Reviewed]:
        """The reviews of this ask, or of the ask that this check was allowed by, in order."""
        decision = step.decision
        return self.reviews.get(decision.approval or split_decision_id(decision.id)[1], [])


def read_trail(session_id: str, events: Sequence[Event]) -> Trail:
    """Read a session's whole log, without deciding anything again."""
    opened = opening(session_id, events)
    # The engine says what each record means. With no policy, label or guard to follow, it
    # compiles nothing, indexes no text and needs none of the operator's functors.
    session = SessionState(Tenant(""), session_id)
    session.restore(replace(events[0], operation=Open(opened.id, entity=opened.entity)))
    graph = session.history.graph
    steps: list[TrailStep] = []
    places: dict[str, int] = {}
    reviews: dict[str, list[Reviewed]] = {}
    settled: dict[str, Settled] = {}
    guests: list[str] = []
    sequels: dict[str, str] = {}
    for event in events:
        match op := event.operation:
            case Record():
                first = len(graph.messages)
                session.restore(replace(event, operation=replace(op, label=None)))
                for inherited in graph.messages[first:-1]:
                    places[inherited.id] = len(steps)
                    steps.append(MessageStep(inherited, Record(inherited.id, ""), event.time))
                places[op.id] = len(steps)
                steps.append(MessageStep(graph.messages[-1], op, event.time))
            case Check():
                assert event.decision is not None
                session.restore(event)
                places[op.id] = len(steps)
                inputs = session.inputs_of(op)
                asked = event.principal, event.roles, event.time
                steps.append(CheckStep(op, event.decision, inputs, *asked, event.shadows))
                if used := event.decision.grant_used:
                    sequels[reviews[used][0].review.check] = op.id
                elif event.decision.replaces:
                    sequels.setdefault(event.decision.replaces, op.id)
            case Join():
                guests.append(event.principal)
            case Review():
                session.restore(event)
                needs = {} if event.approval is None else event.approval.needs
                reviews[op.id] = reviews.setdefault(op.check, [])
                reviews[op.id].append(Reviewed(op, event.principal, event.time, needs))
            case RecordCall():
                places[op.id] = len(steps)
                inputs = session.inputs_of(op)
                steps.append(CallStep(op, inputs, event.principal, event.time))
            case Settle():
                settled[op.check] = Settled(op.ran, event.time, len(steps))
    owner, started, ended = events[0].principal, events[0].time, type(events[-1].operation) is End
    outcomes = reviews, settled, guests, session.decider.approvals.asks, sequels
    return Trail(session_id, opened, owner, started, ended, graph, steps, places, *outcomes)


def opening(session_id: str, events: Sequence[Event]) -> Open:
    """The operation that opened a session."""
    first = events[0].operation if events else None
    if type(first) is not Open:
        raise InvalidRequest(f"the log of session {session_id!r} lacks its first entry")
    return first
