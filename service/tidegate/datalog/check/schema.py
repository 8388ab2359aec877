"""Declarations: what each name of a type, a relation or a functor stands for."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from msgspec import Struct

from tidegate.datalog import syntax as s
from tidegate.datalog.diagnostics import MAX_DIAGNOSTICS, Diagnostic, Problem, near_miss
from tidegate.datalog.ir import Function, Link, Log, Relation, Shape, Source, Subset
from tidegate.datalog.runtime.operations import registered_function

MAX_COLUMNS = 64  # of a relation, a record or a functor
MAX_ALIAS_DEPTH = 64  # types defined by other types; a longer chain is taken to be a cycle

Native = Log | Subset | Link | Source
_NOTHING = s.Program((), (), (), (), (), {})


class Host(Struct, frozen=True):
    """What the program that embeds the language adds to it.

    The `prelude` is Datalog that every program can use, except for names that start with `?`. A
    program may not add rules to a `sealed` relation. It may declare its own in place of an
    `overridable` one, though files whose names start with `library` still see the built-in. The
    host ignores an `unread` one, so a program may derive it with no columns. Aggregates count
    every row of a `counted` one, even rows that differ only at a `_`. `declined` says why a functor
    that an author may expect is not built in.
    """

    prelude: s.Program = _NOTHING
    natives: Mapping[str, Native] = {}
    functors: Mapping[str, Function] = {}
    operations: Mapping[str, Function] = {}  # in place of the language's own
    registered: Mapping[str, Callable[..., Any]] = {}
    sealed: frozenset[str] = frozenset()
    overridable: frozenset[str] = frozenset()
    outputs: frozenset[str] = frozenset()  # overridable, but only with other columns
    unread: frozenset[str] = frozenset()
    counted: frozenset[str] = frozenset()
    declined: Mapping[str, str] = {}
    library: str = "\0"


class Composite(Struct, eq=False):
    """A sum type with the fields of each branch, or a record type, whose one branch is None."""

    name: str
    branches: dict[str | None, list[tuple[str, "Type"]]] = {}

    def shape(self, tag: str | None) -> Shape:
        return Shape(tag, any(isinstance(kind, Composite) for _, kind in self.branches[tag]))

    def __str__(self) -> str:
        return self.name


# A subtype is its base, and `unsigned` is `number`. Numbers never wrap, so no result differs.
Type = str | Composite
UNKNOWN = ""  # of something whose declaration is wrong; it fits anywhere, so as to be reported once


class DeclaredRelation(Struct, frozen=True):
    relation: Relation
    columns: tuple[Type, ...]
    native: Native | None = None


class Signature(Struct, frozen=True):
    function: Function | None
    params: tuple[Type, ...]
    result: Type


class Schema:
    """The declared names of a prelude or, given the prelude's as `builtin`, of a program."""

    def __init__(self, program: s.Program, host: Host, builtin: "Schema | None" = None) -> None:
        self.host = host
        self.builtin = builtin
        self.errors: list[Diagnostic] = []
        self._guesses: dict[tuple[str, int], str] = {}
        self.types: dict[str, Type] = {"symbol": "symbol", "float": "float"}
        self.types |= {"number": "number", "unsigned": "number"}
        self.branches: dict[str, Composite] = {}
        self.relations: dict[str, DeclaredRelation] = {}
        self.functors: dict[str, Signature] = {}
        self._undeclared: dict[tuple[str, str], Function] = {}
        if builtin:
            self.types |= builtin.types
            self.branches |= builtin.branches
            self.relations |= {k: v for k, v in builtin.relations.items() if k[0] != "?"}
            self.functors |= {k: v for k, v in builtin.functors.items() if k[0] != "?"}
        self._declare_types(self._first_of_each(program.types))
        heads = {rule.head.relation: rule.head for rule in program.rules}
        for name in host.unread & heads.keys() if builtin else ():
            if self.relations[name].columns and not heads[name].args:
                self.relations[name] = DeclaredRelation(Relation(name, heads[name].span), ())
        for declaration in self._first_of_each(program.declarations):
            self._declare_relation(declaration, declaration.name in heads)
        for name, function in () if builtin else host.functors.items():
            params = tuple(self.types[param] for param in function.params)
            self.functors[name] = Signature(function, params, self.types[function.result])
        for functor in self._first_of_each(program.functors):
            self._declare_functor(functor)

    def relation(self, atom: s.Atom) -> DeclaredRelation:
        name = atom.relation
        if self.builtin and name in self.host.overridable and self.in_library(atom.span):
            return self.builtin.relations[name]
        if name not in self.relations:
            help = self.guess(name, self.relations, f"declare it, as in `.decl {name}(x: symbol)`")
            raise Problem(f"the relation `{name}` is not declared", atom.span, help)
        return self.relations[name]

    def is_builtin(self, declared: DeclaredRelation) -> bool:
        return not self.builtin or self.builtin.relations.get(declared.relation.name) is declared

    def in_library(self, span: s.SourceSpan) -> bool:
        return span.file.startswith(self.host.library)

    def functor(self, call: s.FunctorCall) -> Signature:
        """A registered one that has no declaration takes its types from where it is used."""
        own = self.builtin.functors if self.builtin and self.in_library(call.span) else {}
        if known := own.get(call.name) or self.functors.get(call.name):
            return known
        if call.name in self.host.registered:
            return Signature(None, (UNKNOWN,) * len(call.args), UNKNOWN)
        help = "have the operator register its Python function"
        if reason := self.host.declined.get(call.name):
            help = f"{reason}; remove the rule, or {help}"
        elif guess := self.guess(call.name, self.functors) or self.guess(
            call.name, self.host.registered
        ):
            help = f"{guess} If not, {help}"
        raise Problem(f"unknown functor `@{call.name}`", call.span, help)

    def function(self, call: s.FunctorCall, result: Type) -> Function:
        """What computes the call, whose type has turned out to be `result`."""
        if function := self.functor(call).function:
            return function
        if isinstance(result, Composite) or result == UNKNOWN:
            help = f"declare it, as in `.functor {call.name}(text: symbol): number`"
            raise Problem(f"nothing says if `@{call.name}` gives text or a number", call.span, help)
        function = registered_function(call.name, self.host.registered[call.name], result)
        return self._undeclared.setdefault((call.name, result), function)

    def type(self, name: str, span: s.SourceSpan) -> Type:
        if name not in self.types:
            help = self.guess(name, self.types, "text is `symbol`, and a whole number is `number`")
            self._report(f"unknown type `{name}`", span, help)
        return self.types.get(name, UNKNOWN)

    def guess(self, name: str, known: Iterable[str], otherwise: str = "") -> str:
        """`near_miss` with a cache: it is slow, and a wrong name may appear very many times."""
        key = name, id(known)
        if key not in self._guesses and len(self._guesses) < MAX_DIAGNOSTICS:
            self._guesses[key] = near_miss(name, known)
        return self._guesses.get(key) or otherwise

    def _report(self, message: str, span: s.SourceSpan, help: str = "") -> None:
        self.errors.append(Diagnostic(message, span, help))

    def _first_of_each(self, declarations: tuple[Any, ...]) -> list[Any]:
        first: dict[str, Any] = {}
        for item in declarations:
            if (earlier := first.setdefault(item.name, item)) is not item:
                help = f"the first is at {earlier.span.place}"
                self._report(f"`{item.name}` is declared twice", item.span, help)
        return list(first.values())

    def _columns(self, attributes: tuple[s.Attribute, ...]) -> tuple[Type, ...]:
        if len(attributes) > MAX_COLUMNS:
            self._report(f"more than {MAX_COLUMNS} columns", attributes[MAX_COLUMNS].span)
        return tuple(self.type(attribute.type, attribute.span) for attribute in attributes)

    def _declare_types(self, declarations: list[s.TypeDeclaration]) -> None:
        unions: list[s.UnionType] = []
        composites: list[
            tuple[Composite, dict[str | None, tuple[s.Attribute, ...]], s.SourceSpan]
        ] = []
        for item in declarations:
            if item.name in ("symbol", "number", "unsigned", "float"):
                self._report(f"`{item.name}` is a type of the language", item.span)
            elif isinstance(item, s.UnionType):
                unions.append(item)
                self.types.pop(item.name, None)
            elif not self._restates(item.name, branches := self._branches_of(item)):
                composite = self.types[item.name] = Composite(item.name)
                composites.append((composite, branches, item.span))
        self._declare_unions(unions)
        tags: set[str] = set()
        for composite, branches, span in composites:
            for tag, attributes in branches.items():
                names = [attribute.name for attribute in attributes]
                composite.branches[tag] = list(zip(names, self._columns(attributes), strict=True))
                if tag in tags:
                    self._report(f"the branch `{tag}` is declared twice", span)
                elif tag is not None:
                    tags.add(tag)
                    self.branches[tag] = composite

    def _branches_of(
        self, item: s.RecordType | s.SumType
    ) -> dict[str | None, tuple[s.Attribute, ...]]:
        if isinstance(item, s.RecordType):
            return {None: item.attributes}
        return {branch.name: branch.attributes for branch in self._first_of_each(item.branches)}

    def _restates(self, name: str, branches: dict[str | None, tuple[s.Attribute, ...]]) -> bool:
        """Whether a type's declaration only repeats a built-in one."""
        known = self.types.get(name)
        return isinstance(known, Composite) and (
            {tag: [field for field, _ in fields] for tag, fields in known.branches.items()}
            == {tag: [field.name for field in fields] for tag, fields in branches.items()}
        )

    def _declare_unions(self, unions: list[s.UnionType]) -> None:
        for _ in range(MAX_ALIAS_DEPTH):
            pending = {union.name for union in unions}
            for union in unions:
                if pending.isdisjoint(union.members):
                    bases = {self.type(member, union.span) for member in union.members}
                    if len(bases - {UNKNOWN}) > 1:
                        self._report(f"the members of `{union.name}` differ in type", union.span)
                    self.types[union.name] = bases.pop() if len(bases) == 1 else UNKNOWN
            unions = [union for union in unions if union.name not in self.types]
        for union in unions:
            self._report(f"the type `{union.name}` is defined by itself", union.span)
            self.types[union.name] = UNKNOWN

    def _declare_relation(self, declaration: s.Declaration, has_rules: bool) -> None:
        name, span = declaration.name, declaration.span
        columns = self._columns(declaration.attributes)
        known = self.relations.get(name)
        takes_rules = name in self.host.unread or name in self.host.outputs
        if known and columns == known.columns and (not has_rules or takes_rules):
            return  # restated: as a relation of its own it would be empty, and no rule would deny
        if known is None or name in self.host.overridable:
            native = None if self.builtin else self.host.natives.get(name)
            relation = Relation(name, span)
            if isinstance(native, Source):
                relation.source, relation.reads, native = native, native.reads, None
            self.relations[name] = DeclaredRelation(relation, columns, native)
        elif columns != known.columns and UNKNOWN not in columns:
            help = f"it is `{name}({', '.join(map(str, known.columns))})`; remove this or rename it"
            self._report(f"`{name}` is built in, with other columns", span, help)

    def _declare_functor(self, declaration: s.FunctorDeclaration) -> None:
        name, span = declaration.name, declaration.span
        params, result = self._columns(declaration.attributes), self.type(declaration.result, span)
        call = self.host.registered.get(name)
        # The operator's own comes first, so that a new built-in changes no stored policy.
        if call is None and (known := self.functors.get(name)):
            if (params, result) != (known.params, known.result):
                self._report(f"`@{name}` is built in, with other types", span, "remove this line")
            return
        if call is None:
            help = "a `.functor` names a Python function that the operator has registered"
            help = self.guess(name, self.host.registered, help)
            self._report(f"no functor `{name}` is registered", span, help)
        elif isinstance(result, Composite):
            self._report("a functor that returns a record is not supported", span)
        self.functors[name] = Signature(
            registered_function(name, call, str(result)), params, result
        )
