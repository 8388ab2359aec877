"""What the feed says of a logged event: ids, names and times, and nothing that was said."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from tidegate.text.masking import mask
from tidegate.text.memo import memoized
from tidegate.wire.actions import HttpRequest, SendMessage, ToolCall
from tidegate.wire.feed import FeedFilter, FeedKind, FeedRow
from tidegate.wire.log import Event, Shadowed
from tidegate.wire.operations import Check, RecordCall, Review

# A model can invent a tool's name, and an agent its policy. Yet every row must fit in a message.
MAX_NAME_CHARS = 200
MAX_IDS = 32

_KINDS: dict[type, FeedKind] = {ToolCall: "tool", HttpRequest: "http", SendMessage: "message"}


@memoized
def shown(name: str) -> str:
    """A tool, an entity or a person, as a row has it."""
    return mask(name[: 2 * MAX_NAME_CHARS])[:MAX_NAME_CHARS]  # so that no secret is cut in two


def add_rows(rows: list[FeedRow], session: str, entity: str, events: Iterable[Event]) -> None:
    """`entity` is the session's. Every step pays for this, so it makes few calls."""
    for event in events:
        op = event.operation
        if (decision := event.decision) is not None and type(op) is Check:
            action, id = op.action, f"{session}/{op.id}"
            row = FeedRow(
                id,
                event.time,
                session,
                event.principal,
                shown(op.entity or entity),
                _KINDS[type(action)],
                shown(action.name) if type(action) is ToolCall else "",
                decision.verdict,
                _bounded(decision.rule_ids),
                decision.policy,
                decision.floor,
                op.enforce,
                "" if decision.id == id else decision.id,
                _bounded(decision.transform_ids),
                decision.approval,
                event.shadows and tuple(map(_bounded_shadow, event.shadows)),
            )
            rows.append(row)
        elif type(op) is Review or type(op) is RecordCall:
            head = f"{session}/{op.id}", event.time, session, event.principal, shown(entity)
            if isinstance(op, Review):
                row = FeedRow(*head, "review", "", "grant" if op.grant else "reject", ())
                row = replace(row, by=shown(op.by), judge=op.judge)
            else:
                row = FeedRow(*head, "tool", shown(op.call.name), "ran", ())
            rows.append(replace(row, decision=f"{session}/{op.check}") if op.check else row)


def selected(rows: Sequence[FeedRow], where: FeedFilter) -> list[FeedRow]:
    verdicts, rules = set(where.verdicts), {rule[:MAX_NAME_CHARS] for rule in where.rules}
    tools, entities = set(map(shown, where.tools)), set(map(shown, where.entities))
    return [
        row
        for row in rows
        if (not verdicts or row.verdict in verdicts)
        and row.time >= where.since
        and (not rules or not rules.isdisjoint(row.rule_ids))
        and (not tools or row.tool in tools)
        and (not entities or row.entity in entities)
        and (not where.not_enforced or row.enforced is False)
        and (not where.shadow_differs or (row.shadows and row.differing))
    ]


@memoized
def _bounded(ids: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(id[:MAX_NAME_CHARS] for id in ids[:MAX_IDS])


def _bounded_shadow(shadow: Shadowed) -> Shadowed:
    rules, transforms = _bounded(shadow.rule_ids), _bounded(shadow.transform_ids)
    return replace(shadow, rule_ids=rules, transform_ids=transforms)
