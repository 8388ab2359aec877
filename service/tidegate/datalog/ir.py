"""The intermediate representation: each rule as a flat list of goals.

The program that embeds the language is its *host*. It supplies *logs* that only grow (for the
engine, messages and allowed calls), and asks *questions* (checks) about them.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import Any, Final, Literal

from msgspec import Struct
from msgspec.structs import force_setattr

from tidegate.datalog.diagnostics import Problem
from tidegate.datalog.syntax import SourceSpan

MAX_COMPILE_EFFORT = 1_500_000  # goals handled; 100 KB of dense rules takes about a fifth of it

# What a function or a relation reads, which says how long its value lasts.
SETTINGS: Final = 1  # fixed for a session
OPAQUE: Final = 2  # registered code, which is called on demand and never ahead of time
QUESTION: Final = 4  # new for each question
LOG: Final = 8  # only grows
DATA: Final = 16  # a data set: fixed like settings, but too large to derive whole tables from
CHANGING: Final = QUESTION | LOG  # can differ from one question to the next


class Const(Struct, frozen=True, gc=False):
    value: Any


Term = int | Const  # an int is a variable
ANY: Final = Const(...)  # a `_` under negation


class Log(Struct, frozen=True, eq=False):
    """A sequence that only grows, of entries that never change. An entry is its position.

    Here and below, `code` is a Python expression over `run` that the host wrote. The entries of a
    `cited` log are reported as evidence for the rows that they prove. If entries can be withdrawn,
    `present` names the attribute that is true of the others, and the host takes them out of views.
    """

    code: str
    cited: bool
    present: str = ""


class Subset(Struct, frozen=True, eq=False):
    """Some entries of a log, as a bitmap, such as the inputs of a check.

    `behind` is the code for those entries with all their ancestors. A `narrow` subset is usually
    small, so it is a good place to start a search.
    """

    code: str
    behind: str
    narrow: bool = False


class Link(Struct, frozen=True, eq=False):
    """Edges from earlier entries to later ones, fixed when the later one joins its log.

    `sources` and `targets` give the entries at either end, and `closure` is the transitive link.
    One with `gaps` is the closure of only some edges, so a log can fall into many pieces.
    """

    holds: Callable[[Any, int, int], bool]
    sources: Callable[[Any, int], Any]
    targets: Callable[[Any, int], Any] | None = None  # None for a transitive link
    closure: "Link | None" = None
    gaps: bool = False


class Source(Struct, frozen=True, eq=False):
    """A relation whose rows the host supplies. One that reads `DATA` is in `run.settings`."""

    rows: Callable[[Any], Iterable[tuple[Any, ...]]]
    reads: int


class Function(Struct, frozen=True, eq=False):
    """An operator or a functor.

    `code` computes it from the arguments `{0}`, `{1}`… or `{args}`, with `{f}` for `call`. With a
    `log`, its first argument is an entry of that log. With an `inverse`, it gives an entry's unique
    name, and that code finds the entry again. A `fallible` one can raise, so it runs after the
    goals that could rule it out. One with `few` distinct values, such as a tool's name, can be
    listed however long the log is.

    One with a `listing` of an entry's sources gives each position of a source, its first argument,
    among those of its second. One that `searches` holds, or gives 1, only if the first of those two
    arguments has the second in it. `special` may rewrite the goals of a clause that calls it.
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
    listing: Callable[[Any, int], Sequence[int]] | None = None
    searches: tuple[int, int] | None = None
    special: "Callable[[Goal, list[Goal]], list[Goal] | None] | None" = None


class Shape(Struct, frozen=True):
    """The layout of a record or, with a `tag`, of a branch. A `nested` one holds other records."""

    tag: str | None
    nested: bool


class Kind(IntEnum):
    """What a goal says about its arguments."""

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
    """One condition of a clause. `op` is the function, shape, relation or log that `kind` names."""

    kind: Kind
    op: Any
    args: tuple[Term, ...]
    span: SourceSpan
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
            return LOG if self.kind is ENTRY else CHANGING
        return 0 if self.kind is PACK else self.op.reads

    @property
    def is_name(self) -> bool:
        """Whether it gives an entry's name, from which the entry can be found again."""
        return self.kind is APPLY and bool(self.op.inverse)

    @property
    def is_position(self) -> bool:
        return self.kind is EACH and self.op.listing is not None


class Clause(Struct, frozen=True, eq=False):
    """One alternative of a rule. Its variables are numbered below `size`."""

    head: tuple[Term, ...]
    goals: tuple[Goal, ...]
    size: int
    span: SourceSpan

    def shifted(self, by: int) -> "Clause":
        """The clause with its variables renumbered, so that it shares none with another."""

        def shift(terms: tuple[Term, ...]) -> tuple[Term, ...]:
            return tuple([term + by if type(term) is int else term for term in terms])

        goals = tuple([goal.over(shift(goal.args)) for goal in self.goals])
        return Clause(shift(self.head), goals, self.size + by, self.span)

    @property
    def key(self) -> tuple[Any, ...]:
        return self.head, *(goal.key for goal in self.goals)


class Relation(Struct, eq=False):
    """A declared relation, or one that the compiler made.

    One with `inputs` can only be asked with that many leading columns known. A `fold` is an
    aggregate, such as `sum`: its columns are its inputs, its target, then what tells rows apart.

    The optimizer fills in the rest. `cycle` is its recursive group, and `table` its rows if they
    never change. `anchors` are the columns that identify the one entry that each row comes from. A
    `single` relation has at most one row for each entry in its first column.
    """

    name: str
    span: SourceSpan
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

    @property
    def is_data(self) -> bool:
        return self.source is not None and self.reads == DATA

    def __repr__(self) -> str:
        return self.name


class View(Struct, eq=False):
    """The part of a rule that depends on one entry alone, worked out once for each and indexed.

    The clause's head is the entry, then the `keys` columns that it is looked up by, then a row. An
    `ordered` view sorts each key's rows by their first column. A view with a `tally` keeps only the
    count of its rows and the sum of their second column; equal rows count for `each` entry, or
    `once`. `code` gives an entry's keys and rows, and may read the views in `sources`. If it fails,
    `keys_code` gives the keys that the entry could have had.

    A `sieved` view can tell which entries may have a given text in their rows' first column. One
    with a `link` has no rows: it keeps the closure of the edges for which its clause holds. Its
    `traits` give all that the clause reads of an edge's later entry.
    """

    log: Log
    clause: Clause
    keys: int
    ordered: bool = False
    tally: Literal["", "each", "once"] = ""
    sources: "tuple[View, ...]" = ()
    sieved: bool = False
    link: Link | None = None
    traits: tuple[Clause, ...] = ()
    code: Any = None
    keys_code: Any = None


class Effort:
    """The work that one compilation may still do, so that no policy can stall the compiler."""

    def __init__(self) -> None:
        self.left = MAX_COMPILE_EFFORT

    def spend(self, amount: int, span: SourceSpan) -> None:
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
        if goal.is_position and all_known(args[1:], known):
            return True
        args = args[:-1]
    return all_known(args, known)


def all_known(terms: Iterable[Term], known: set[int]) -> bool:
    for term in terms:  # noqa: SIM110 - the compiler's hottest loop
        if type(term) is int and term not in known:
            return False
    return True


def runnable(goals: Iterable[Goal], known: set[int]) -> list[Goal]:
    """The goals that can run, in an order that works. It adds their variables to `known`."""
    waiting, done = list(goals), []
    while waiting:
        later, blind = [], None  # a scan with no known column waits until nothing else can run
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
    """The items that a chain of shared variables joins to `seeds`. `fixed` ones join nothing."""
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
