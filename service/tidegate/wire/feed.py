"""The rows of a tenant's feed, and the request for them on the `admin` subject."""

from typing import Annotated, Literal

from msgspec import Meta

from tidegate.wire.base import Strict, Tolerant
from tidegate.wire.log import Shadowed

FeedKind = Literal["tool", "http", "message", "review"]
FeedVerdict = Literal["allow", "ask", "deny", "grant", "reject", "ran"]

AnyOf = Annotated[tuple[str, ...], Meta(max_length=256)]


class FeedRow(Tolerant, frozen=True):
    """A check, a review (`grant` or `reject`), or a call that `ran` without being allowed.

    `id` is the session's id, a slash and the operation's. A row can be fed twice, with one id.
    `decision` is the earlier check that the row repeats, reviews or ran in spite of.
    """

    id: str
    time: float
    session: str
    principal: str
    entity: str
    kind: FeedKind
    tool: str
    verdict: FeedVerdict
    rule_ids: tuple[str, ...]
    policy: str = ""
    floor: str = ""
    enforced: bool | None = None
    decision: str = ""
    transform_ids: tuple[str, ...] = ()
    approval: str = ""
    shadows: tuple[Shadowed, ...] = ()
    by: str = ""
    judge: bool = False

    @property
    def differing(self) -> list[Shadowed]:
        """The shadows that would have given the caller another answer."""
        told = self.verdict, set(self.transform_ids)
        return [each for each in self.shadows if (each.verdict, set(each.transform_ids)) != told]


class FeedFilter(Strict, frozen=True, kw_only=True):
    """A row must fit each field that is given, by any one of its values."""

    since: Annotated[float, Meta(ge=0, description="Unix seconds.")] = 0.0
    verdicts: Annotated[tuple[FeedVerdict, ...], Meta(max_length=256)] = ()
    rules: AnyOf = ()
    tools: AnyOf = ()
    entities: AnyOf = ()
    shadow_differs: bool = False
    not_enforced: bool = False


class ReadFeed(Strict, frozen=True, tag_field="op", tag="read_feed"):
    """Answer: a `FeedPage`, in the order of feeding and with any repeats."""

    where: FeedFilter = FeedFilter()
    cursor: Annotated[int, Meta(ge=0, lt=2**53)] = 0


class FeedPage(Tolerant, frozen=True):
    """`cursor` is for the next request, now or later. `left` counts the batches after it.

    A first page has the feed's `lag`: the age in seconds of the oldest entry that it may lack.
    """

    rows: list[FeedRow]
    cursor: int
    left: int = 0
    lag: float = 0.0
