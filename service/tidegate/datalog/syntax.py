"""The syntax tree: a program as it was written, with the place of every part."""

from collections.abc import Iterator

from msgspec import Struct


class SourceSpan(Struct, frozen=True, gc=False):
    """`width` characters from `column` of `line`, both counted from 1."""

    file: str
    line: int
    column: int
    width: int = 1

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"


class Variable(Struct, frozen=True):
    name: str
    span: SourceSpan


class Wildcard(Struct, frozen=True):
    span: SourceSpan


class Constant(Struct, frozen=True):
    """A string or a number. A whole number takes its type from where it is used."""

    value: str | int | float
    span: SourceSpan


class Nil(Struct, frozen=True):
    span: SourceSpan


class Record(Struct, frozen=True):
    """`[a, b]`"""

    args: tuple["Term", ...]
    span: SourceSpan


class Branch(Struct, frozen=True):
    """`$Name(a, b)`"""

    name: str
    args: tuple["Term", ...]
    span: SourceSpan


class Field(Struct, frozen=True):
    """`record.name`"""

    record: "Term"
    name: str
    span: SourceSpan


class Operation(Struct, frozen=True):
    """One of `+ - * / % ^`, `neg` for a unary minus, or a function of the language, like `cat`."""

    name: str
    args: tuple["Term", ...]
    span: SourceSpan


class FunctorCall(Struct, frozen=True):
    """`@name(a, b)`"""

    name: str
    args: tuple["Term", ...]
    span: SourceSpan


class Cast(Struct, frozen=True):
    """`as(term, type)`"""

    term: "Term"
    type: str
    span: SourceSpan


class Aggregate(Struct, frozen=True):
    """`sum target : { body }`, and likewise `min`, `max` and `mean`. `count` has no target."""

    name: str
    target: "Term | None"
    body: tuple["Literal", ...]
    span: SourceSpan


Term = (
    Variable
    | Wildcard
    | Constant
    | Nil
    | Record
    | Branch
    | Field
    | Operation
    | FunctorCall
    | Cast
    | Aggregate
)


class Atom(Struct, frozen=True):
    """`Relation(a, b)`. The span is that of the name."""

    relation: str
    args: tuple[Term, ...]
    span: SourceSpan


class Comparison(Struct, frozen=True):
    """One of `= != < <= > >=`, or `match(left, right)`, or `contains(left, right)`."""

    op: str
    left: Term
    right: Term
    span: SourceSpan


class Negation(Struct, frozen=True):
    literal: "Literal"
    span: SourceSpan


class Disjunction(Struct, frozen=True):
    """`(a, b; c)`. `true` is one empty alternative, and `false` is none."""

    alternatives: tuple[tuple["Literal", ...], ...]
    span: SourceSpan


Literal = Atom | Comparison | Negation | Disjunction


class Annotation(Struct, frozen=True):
    """A comment line of the form `@name: text`, whether or not the name means anything."""

    name: str
    text: str
    span: SourceSpan


class Annotations(Struct, frozen=True):
    """What the annotations `written` above a rule say."""

    message: str = ""
    suggestion: str = ""
    ask: bool = False
    broad: bool = False
    tool_patterns: tuple[str, ...] = ()
    url_patterns: tuple[str, ...] = ()
    written: tuple[Annotation, ...] = ()
    expires: float = 0.0  # seconds
    approvers: int = 1
    role: str = ""


class Rule(Struct, frozen=True):
    """A fact has no body. A rule with several heads is one `Rule` for each."""

    head: Atom
    body: tuple[Literal, ...]
    annotations: Annotations
    span: SourceSpan


class Attribute(Struct, frozen=True):
    """`name: type`. The span is that of the type."""

    name: str
    type: str
    span: SourceSpan


class Declaration(Struct, frozen=True):
    """`.decl Name(a: symbol)`"""

    name: str
    attributes: tuple[Attribute, ...]
    span: SourceSpan


class Input(Struct, frozen=True):
    """`.input Name(data="set")`. Without `data` it has no effect."""

    relation: str
    data: str | None
    span: SourceSpan


class FunctorDeclaration(Struct, frozen=True):
    """`.functor name(a: symbol): number`"""

    name: str
    attributes: tuple[Attribute, ...]
    result: str
    span: SourceSpan


class UnionType(Struct, frozen=True):
    """`.type Name = A | B`. A subtype (`<:`) or an alias has one member."""

    name: str
    members: tuple[str, ...]
    span: SourceSpan


class RecordType(Struct, frozen=True):
    """`.type Name = [a: symbol]`"""

    name: str
    attributes: tuple[Attribute, ...]
    span: SourceSpan


class BranchType(Struct, frozen=True):
    name: str
    attributes: tuple[Attribute, ...]
    span: SourceSpan


class SumType(Struct, frozen=True):
    """`.type Name = A {a: symbol} | B {}`"""

    name: str
    branches: tuple[BranchType, ...]
    span: SourceSpan


TypeDeclaration = UnionType | RecordType | SumType


class Program(Struct, frozen=True):
    """A file with everything that it includes. `sources` holds their text, by file name.

    `stray_annotations` are those that apply to no rule.
    """

    rules: tuple[Rule, ...]
    declarations: tuple[Declaration, ...]
    types: tuple[TypeDeclaration, ...]
    functors: tuple[FunctorDeclaration, ...]
    stray_annotations: tuple[Annotation, ...]
    sources: dict[str, str]
    inputs: tuple[Input, ...] = ()


def children(node: Term | Literal) -> tuple[Term | Literal, ...]:
    match node:
        case Atom() | Operation() | FunctorCall() | Record() | Branch():
            return node.args
        case Comparison():
            return node.left, node.right
        case Negation():
            return (node.literal,)
        case Disjunction():
            return tuple(literal for body in node.alternatives for literal in body)
        case Field():
            return (node.record,)
        case Cast():
            return (node.term,)
        case Aggregate():
            return node.body if node.target is None else (node.target, *node.body)
    return ()


def walk(*nodes: Term | Literal) -> Iterator[Term | Literal]:
    """The nodes and everything inside them, in the order of the text."""
    stack = list(reversed(nodes))
    while stack:
        node = stack.pop()
        yield node
        if type(node) not in (Variable, Constant, Wildcard):  # most nodes, and slow to match
            stack += reversed(children(node))
