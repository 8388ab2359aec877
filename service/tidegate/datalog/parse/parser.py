"""Text to a syntax tree: statements, and the files that they include."""

import posixpath
from collections.abc import Mapping

from tidegate.datalog import syntax as s
from tidegate.datalog.diagnostics import (
    MAX_DIAGNOSTICS,
    Diagnostic,
    Problem,
    ProgramError,
    near_miss,
)
from tidegate.datalog.parse.annotations import combine, find_annotations
from tidegate.datalog.parse.bodies import MAX_NESTING, BodyParser, too_deep, unsupported
from tidegate.datalog.parse.tokens import Lexeme, clean, unquote

MAX_SOURCE_CHARS = 1_000_000  # with includes; nine times the largest published policy
MAX_INCLUDE_DEPTH = 16  # files; each level recurses
MAX_HEADS = 32  # of one rule; each is compiled with its own copy of the body

_NO_ANNOTATIONS = s.Annotations()
_IGNORED = ("input", "output", "printsize")
_DIRECTIVES = ("decl", "type", "functor", "include", "once", "plan", *_IGNORED)
_UNSUPPORTED = {
    "comp": "components are",
    "init": "components are",
    "override": "components are",
    "lattice": "lattices are",
    "limitsize": "`.limitsize` is",
    "pragma": "`.pragma` is",
    "number_type": "`.number_type` is",
    "symbol_type": "`.symbol_type` is",
}
_QUALIFIERS = frozenset(
    {"inline", "no_inline", "magic", "no_magic", "btree", "btree_delete", "brie", "overridable"}
    | set(_IGNORED)
)


def parse(
    text: str, name: str = "policy.dl", includes: Mapping[str, str] | None = None
) -> s.Program:
    """Parse a program, or raise `PolicyError` with every statement that is malformed.

    `includes` holds the text of each included file, under the path that `include_path` gives.
    """
    unit = _Unit(includes or {})
    unit.read(text, name, "", 0)
    if unit.errors:
        raise ProgramError(unit.errors, unit.sources)
    parts = unit.rules, unit.declarations, unit.types, unit.functors, unit.strays
    return s.Program(*map(tuple, parts), unit.sources, tuple(unit.inputs))  # type: ignore[arg-type, call-arg]


def include_path(written: str, inside: str = "") -> str | None:
    """The path, from the main file's folder, that an include in the file `inside` names.

    None is for `common_policy.dl`, whose relations are built in.
    """
    if posixpath.basename(written) == "common_policy.dl":
        return None
    folder = "" if written.startswith("tidegate/") else posixpath.dirname(inside)
    return posixpath.normpath(posixpath.join(folder, written))


class _Unit:
    """The statements and errors gathered from a main file and its includes."""

    def __init__(self, includes: Mapping[str, str]) -> None:
        self.includes = includes
        self.sources: dict[str, str] = {}
        self.size = 0
        self.rules: list[s.Rule] = []
        self.declarations: list[s.Declaration] = []
        self.types: list[s.TypeDeclaration] = []
        self.functors: list[s.FunctorDeclaration] = []
        self.inputs: list[s.Input] = []
        self.strays: list[s.Annotation] = []
        self.errors: list[Diagnostic] = []

    def read(self, text: str, name: str, path: str, depth: int) -> None:
        self.size += len(text)
        if self.size > MAX_SOURCE_CHARS:
            message = f"the policy is longer than {MAX_SOURCE_CHARS:,} characters"
            raise ProgramError([Diagnostic(message, s.SourceSpan(name, 1, 1))], {})
        self.sources[name] = clean(text)
        _FileParser(self, name, path, depth).statements()


class _FileParser(BodyParser):
    def __init__(self, unit: _Unit, name: str, path: str, depth: int) -> None:
        super().__init__(unit.sources[name], name)
        self.unit, self.path, self.depth = unit, path, depth

    def statements(self) -> None:
        while self.token.kind != "end" and len(self.unit.errors) < MAX_DIAGNOSTICS:
            start = self.position
            try:
                if self.token.kind in (".", "#"):
                    self._directive()
                else:
                    self._rule()
            except Problem as problem:
                self.unit.errors.append(problem.diagnostic)
                self._recover(start)
        for comments in self.comments.values():
            for annotations in find_annotations(comments):
                self.unit.strays += annotations

    def _at_directive(self) -> bool:
        word = self.peek()
        known = word.text in _DIRECTIVES or word.text in _UNSUPPORTED
        here, there = self.token.span, word.span
        touching = (here.line, here.column + 1) == (there.line, there.column)
        return self.token.kind == "#" or (self.token.kind == "." and known and touching)

    def _recover(self, start: int) -> None:
        """Skip to where the next statement most likely begins."""
        if self.position == start:
            self.take()
        while self.token.kind != "end" and not self._at_directive():
            if self.token.kind == "name" and self.token.span.column == 1:
                return
            end = self.closer.get(self.position, 0) if self.token.kind == "{" else 0
            while self.position < end:
                self.take()
            if self.take().kind == ".":
                return

    def _rule(self) -> None:
        start = self.position
        if self.token.kind == "@" and self.peek().kind == "[":
            raise unsupported("`@[…]` annotations are", self.token.span, "write a `//` comment")
        annotations = self._annotations()
        heads = [self.atom()]
        while self.accept(","):
            heads.append(self.atom())
        if self.token.kind == "<=":
            raise unsupported("subsumption is", self.token.span)
        if len(heads) > MAX_HEADS:
            raise Problem(f"a rule may have at most {MAX_HEADS} heads", heads[0].span)
        body = self.body() if self.accept(":-") else ()
        if self.token.kind != "." or self._at_directive():
            expected = "`,` or `.`" if body else "`:-` or `.`"
            last = self.peek(-1).span
            if self.token.kind in ("name", ".", "#") and self.token.span.line > last.line:
                raise Problem(f"expected {expected} after this", last, "a rule ends with `.`")
            raise self.unexpected(expected)
        self.take()
        if self.position - start > MAX_NESTING:
            _check_depth([*heads, *body])
        self.unit.rules += (s.Rule(head, body, annotations, head.span) for head in heads)

    def _annotations(self) -> s.Annotations:
        previous = self.peek(-1).span.line if self.position else 0
        attached, stray = find_annotations(self.comments.pop(self.position, ()), previous)
        self.unit.strays += stray
        return combine(attached) if attached else _NO_ANNOTATIONS

    def _directive(self) -> None:
        mark = self.take()
        word = self.expect("name", "a directive such as `.decl`")
        if word.text == "include":
            self._include()
        elif mark.kind == "#":
            if word.text != "pragma" or self.take().text != "once":
                while self.token.kind != "end" and self.token.span.line == word.span.line:
                    self.take()
                help = "only `#include` is; a comment starts with `//`"
                raise unsupported(f"macros and `#{word.text}` are", word.span, help)
        elif word.text == "decl":
            self._declaration()
        elif word.text == "type":
            self.unit.types.append(self._type())
        elif word.text == "functor":
            self._functor()
        elif word.text == "input":
            self._input()
        elif word.text in _IGNORED:
            self._names()
            self._skip_brackets()
        elif word.text == "plan":
            while self.accept("number") and self.expect(":"):
                self._skip_brackets()
                self.accept(",")
        elif word.text in _UNSUPPORTED:
            raise unsupported(_UNSUPPORTED[word.text], word.span)
        elif word.text != "once":
            help = near_miss(word.text, _DIRECTIVES)
            raise Problem(f"unknown directive `.{word.text}`", word.span, help)

    def _skip_brackets(self) -> list[Lexeme]:
        inside = []
        if self.accept("("):
            while self.token.kind in ("name", "string", "number", "=", ","):
                inside.append(self.take())
            self.expect(")")
        return inside

    def _input(self) -> None:
        names, options, data = self._names(), self._skip_brackets(), None
        kinds = [option.kind for option in options]
        if kinds == ["name", "=", "string"] and options[0].text == "data":
            data = unquote(options[2].text)
        elif kinds == ["string"] or any(
            option.kind == "name" and option.text.lower().startswith("dat") for option in options
        ):  # to ignore a near miss would leave the relation empty
            help = f'write `.input {names[0].text}(data="name")`, with no other option'
            raise Problem("this does not name a data set", options[0].span, help)
        self.unit.inputs += (s.Input(name.text, data, name.span) for name in names)

    def _include(self) -> None:
        token = self.expect("string", "a path in double quotes")
        path = include_path(unquote(token.text), self.path)
        if path is None or path in self.unit.sources:
            return
        if path not in self.unit.includes:
            help = "a policy can include files in its own folder, and `tidegate/NAME.dl`"
            self.unit.errors.append(Diagnostic(f"cannot find `{path}`", token.span, help))
        elif self.depth >= MAX_INCLUDE_DEPTH:
            raise Problem(f"includes are nested more than {MAX_INCLUDE_DEPTH} deep", token.span)
        else:
            self.unit.read(self.unit.includes[path], path, path, self.depth + 1)

    def _names(self) -> list[Lexeme]:
        names = [self.expect("name", "a name")]
        while self.accept(","):
            names.append(self.expect("name", "a name"))
        return names

    def _attributes(self, opener: str, closer: str, named: bool = True) -> tuple[s.Attribute, ...]:
        self.expect(opener)
        attributes: list[s.Attribute] = []
        while not self.accept(closer):
            if attributes:
                self.expect(",", f"`,` or `{closer}`")
            name = ""
            if named or self.peek().kind == ":":
                name = self.expect("name", "a name").text
                self.expect(":", "`:` and a type")
            kind = self.expect("name", "a type")
            attributes.append(s.Attribute(name, kind.text, kind.span))
        return tuple(attributes)

    def _declaration(self) -> None:
        names = self._names()
        attributes = self._attributes("(", ")")
        while self.token.kind == "name" and self.peek().kind != "(":
            if self.token.text == "choice":
                raise unsupported("choice domains are", self.token.span)
            if self.token.text == "eqrel":
                raise unsupported("`eqrel` is", self.token.span, "write the closure as rules")
            if self.token.text not in _QUALIFIERS:
                break
            self.take()
        self.unit.declarations += (s.Declaration(n.text, attributes, n.span) for n in names)

    def _functor(self) -> None:
        name = self.expect("name", "a name")
        attributes = self._attributes("(", ")", named=False)
        self.expect(":", "`:` and the result's type")
        result = self.expect("name", "a type").text
        if self.token.text == "stateful":
            self.take()
        self.unit.functors.append(s.FunctorDeclaration(name.text, attributes, result, name.span))

    def _type(self) -> s.TypeDeclaration:
        name = self.expect("name", "a name")
        if self.accept("<:"):
            return s.UnionType(name.text, (self.expect("name", "a type").text,), name.span)
        if self.token.kind in (".", "end"):
            help = f"write `.type {name.text} <: symbol`"
            raise unsupported("a type with no definition is", name.span, help)
        self.expect("=", "`=` or `<:`")
        if self.token.kind == "[":
            return s.RecordType(name.text, self._attributes("[", "]"), name.span)
        if self.peek().kind != "{":
            members = [self.expect("name", "a type").text]
            while self.accept("|"):
                members.append(self.expect("name", "a type").text)
            return s.UnionType(name.text, tuple(members), name.span)
        branches: list[s.BranchType] = []
        while not branches or self.accept("|"):
            branch = self.expect("name", "a branch")
            branches.append(s.BranchType(branch.text, self._attributes("{", "}"), branch.span))
        return s.SumType(name.text, tuple(branches), name.span)


def _check_depth(level: list[s.Term | s.Literal]) -> None:
    """Refuse a deep tree. A long chain of operators makes one without recursion in the parser."""
    for _ in range(MAX_NESTING + 2):
        level = [child for node in level for child in s.children(node)]
    if level:
        raise too_deep(level[0].span)
