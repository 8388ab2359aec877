"""Rules as the planner sees them: flat conjunctions of goals over variables and constants."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import Any, Final

from msgspec import Struct
from msgspec.structs import force_setattr

from tidegate.datalog.diagnostics import Problem
from tidegate.datalog.syntax import Span

MAX_COMPILE_EFFORT = 1_500_000  # goals handled; 100 KB of dense rules takes about a fifth of it

# What a function or a relation reads, which says how long its value lasts.
SETTINGS: Final = 1  # fixed for a session
OPAQUE: Final = 2  # registered code, which is called on demand and never ahead of time
QUESTION: Final = 4  # new for each question
LOG: Final = 8  # only grows
TIMELY: Final = QUESTION | LOG


class Const(Struct, frozen=True, gc=False):
    value: Any


Term = int | Const  # an int is a variable
ANY: Final = Const(...)  # a `_` under negation


class Log(Struct, frozen=True, eq=False):
    """A sequence that only grows, of entries that never change. An entry is known by its place.

    Here and below, a `code` is a Python expression over `run` that the host wrote. `cited` entries
    are reported as the witnesses of what they prove.
    """

    code: str
    cited: bool


class Subset(Struct, frozen=True, eq=False):
    """Some entries of a log, as a bitmap. `behind` holds them and all that links lead back to.

    A `narrow` one is where a question starts, and is usually small.
    """

    code: str
    behind: str
    narrow: bool = False


class Link(Struct, frozen=True, eq=False):
    """Pairs of entries, the first earlier than the second, fixed when the second joins its log."""

    holds: Callable[[Any, int, int], bool]
    sources: Callable[[Any, int], Any]
    targets: Callable[[Any, int], Any] | None = None  # None for a transitive link
    closure: "Link | None" = None


class Source(Struct, frozen=True, eq=False):
    """A relation whose rows the host supplies."""

    rows: Callable[[Any], Iterable[tuple[Any, ...]]]
    reads: int


class Function(Struct, frozen=True, eq=False):
    """`code` computes it from the arguments `{0}`, `{1}`… or `{args}`, with `{f}` for `call`.

    One with a `log` reads the entry that its first argument names. One with an `inverse` gives each
    entry a name of its own. A `fallible` one can raise, so it runs after whatever guards it.
    One that has `few` values in practice can be listed however long the log is.
    """

    name: str
    code: str
    call: Any = None
    params: tuple[str, ...] = ()
    result: str = ""
    reads: int = 0
    fallible: bool = False
    log: Log | None = None
    inverse: str = ""
    few: bool = False


class Shape(Struct, frozen=True):
    """A record, or with a `tag` a branch. A `nested` one can hold others, and so can grow."""

    tag: str | None
    nested: bool


class Kind(IntEnum):
    TEST = 0  # a Function is true of the arguments
    APPLY = 1  # the last argument is a Function of the others
    EACH = 2  # the last is one of the values that a Function gives for the others
    PACK = 3  # the last is a Shape made of the others
    CALL = 4  # the arguments are a row of a Relation
    ABSENT = 5  # they are not
    FOLD = 6  # the last is the aggregate of the Relation's rows that start with the others
    ENTRY = 7  # the argument is an entry of a Log
    WITHIN = 8  # it is in a Subset
    LINK = 9  # a Link joins the two


TEST, APPLY, EACH, PACK, CALL, ABSENT, FOLD, ENTRY, WITHIN, LINK = Kind
ON_RELATIONS: Final = (CALL, ABSENT, FOLD)


class Goal(Struct, frozen=True, eq=False):
    kind: Kind
    op: Any
    args: tuple[Term, ...]
    span: Span
    variables: tuple[int, ...] = ()  # those of `args`

    def __post_init__(self) -> None:
        force_setattr(self, "variables", tuple([arg for arg in self.args if type(arg) is int]))

    def over(self, args: Iterable[Term]) -> "Goal":
        return Goal(self.kind, self.op, tuple(args), self.span)

    @property
    def key(self) -> tuple[Kind, Any, tuple[Term, ...]]:
        return self.kind, self.op, self.args

    @property
    def reads(self) -> int:
        if self.kind >= ENTRY:
            return LOG if self.kind is ENTRY else TIMELY
        return 0 if self.kind is PACK else self.op.reads

    @property
    def is_name(self) -> bool:
        """Whether it gives an entry's name, from which the entry can be found again."""
        return self.kind is APPLY and bool(self.op.inverse)


class Clause(Struct, frozen=True, eq=False):
    """One alternative of a rule. Its variables are numbered below `size`."""

    head: tuple[Term, ...]
    goals: tuple[Goal, ...]
    size: int
    span: Span

    def shifted(self, by: int) -> "Clause":
        def shift(terms: tuple[Term, ...]) -> tuple[Term, ...]:
            return tuple([term + by if type(term) is int else term for term in terms])

        goals = tuple([goal.over(shift(goal.args)) for goal in self.goals])
        return Clause(shift(self.head), goals, self.size + by, self.span)

    @property
    def key(self) -> tuple[Any, ...]:
        return self.head, *(goal.key for goal in self.goals)


class Relation(Struct, eq=False):
    """A declared relation, or one that the compiler made.

    A `fold` holds an aggregate's `inputs`, then its target, then what tells its rows apart. Any
    relation with `inputs` can only be asked with that many leading columns known. The rest is
    worked out by `optimize`: `anchors` are the columns that name the one entry which each row
    comes from, and a `single` relation has at most one row for each entry in its first column.
    """

    name: str
    span: Span
    clauses: list[Clause] = []
    source: Source | None = None
    fold: str = ""
    inputs: int = 0
    reads: int = 0
    cycle: "tuple[Relation, ...]" = ()
    table: Any = None
    anchors: dict[int, Log | Function] = {}
    single: bool = False
    depth: int = 0

    @property
    def stored(self) -> bool:
        """Whether its rows are all worked out together, and not asked for by value."""
        lasting = not self.reads & ~SETTINGS and not self.inputs and not self.fold
        return lasting or bool(self.source or self.cycle)

    def __repr__(self) -> str:
        return self.name


class Effort:
    """What is left of the work that one compilation may do."""

    def __init__(self) -> None:
        self.left = MAX_COMPILE_EFFORT

    def spend(self, amount: int, span: Span) -> None:
        self.left -= amount
        if self.left < 0:
            help = "use fewer or shorter rules, and fewer `;` in each"
            raise Problem("the policy is too complex to compile", span, help)


def ready(goal: Goal, known: set[int]) -> bool:
    """Whether the goal can run, after which all of its variables are known."""
    kind, args = goal.kind, goal.args
    if kind is CALL:
        args = args[: goal.op.inputs]
    elif kind in (APPLY, EACH, PACK, FOLD):
        if (kind is PACK or goal.is_name) and all_known(args[-1:], known):
            return True
        args = args[:-1]
    return all_known(args, known)


def all_known(terms: Iterable[Term], known: set[int]) -> bool:
    for term in terms:  # noqa: SIM110 - the compiler's hottest loop
        if type(term) is int and term not in known:
            return False
    return True


def runnable(goals: Iterable[Goal], known: set[int]) -> list[Goal]:
    """The goals that can run in turn, adding to `known`. A scan with nothing to go on goes last."""
    waiting, done = list(goals), []
    while waiting:
        later, blind = [], None
        for goal in waiting:
            if not ready(goal, known):
                later.append(goal)
            elif goal.kind is CALL and known.isdisjoint(goal.variables):
                later.append(goal)
                blind = blind or goal
            else:
                done.append(goal)
                known.update(goal.variables)
        if len(later) == len(waiting):
            if blind is None:
                break
            later.remove(blind)
            done.append(blind)
            known.update(blind.variables)
        waiting = later
    return done


def connected(items: Sequence[Any], seeds: Iterable[int], fixed: Iterable[int] = ()) -> list[Any]:
    """The items that share variables with `seeds`, or with those that do, other than `fixed`."""
    users: dict[int, list[int]] = {}
    for place, item in enumerate(items):
        for variable in item.variables:
            users.setdefault(variable, []).append(place)
    for variable in fixed:
        users.pop(variable, None)
    found: set[int] = set()
    waiting = list(seeds)
    while waiting:
        for place in users.pop(waiting.pop(), ()):
            if place not in found:
                found.add(place)
                waiting += items[place].variables
    return [items[place] for place in sorted(found)]


def uses(items: Iterable[Any], *others: Iterable[Term]) -> Counter[Term]:
    """How often each variable appears."""
    counts: Counter[Term] = Counter([v for item in items for v in item.variables])
    for terms in others:
        counts.update(terms)
    return counts


def variables_of(terms: Iterable[Term]) -> set[int]:
    return {term for term in terms if type(term) is int}
