"""The built-in functors as generated code calls them: metered, and parsing each JSON text once.

Each comes in two forms. Reading recorded history, what cannot be read is a miss. Reading the call
that is being checked, it denies.
"""

from collections.abc import Callable
from functools import cache
from itertools import compress
from typing import Any, Final

from tidegate.datalog.ir import Function
from tidegate.datalog.runtime.execution import CHARS_COMPARED_PER_STEP, Fault
from tidegate.datalog.runtime.operations import CHARS_READ_PER_STEP
from tidegate.engine.policy.functors.builtins import BUILTINS, read_line
from tidegate.engine.policy.functors.json import BY_KEY, NOT_JSON, Unreadable, read_json
from tidegate.engine.policy.state import State
from tidegate.engine.withheld import Withheld, as_stored, withheld

STRICT: Final = 16  # joins the flags in `reads`, for whatever may raise `UnreadableCall`

CHARS_EXAMINED_PER_STEP = 16  # by a parser or a regex
ADDRESS_STEPS = 32  # to parse a URL or a time
STEPS_PER_SHELL_WORK = 8  # so that the most that the shell reader does fits one message's limit
STEPS_PER_SHELL_WORD = 4
STEPS_PER_EFFECTS_OF_A_WORD = 24
MIN_REMEMBERED_CHARS = 256  # a shorter text is quicker to go through again
MAX_REMEMBERED_CHARS = 262_144  # parsed JSON is several times its text
MAX_REMEMBERED_TEXTS = 8  # parsed, between a session's checks: its latest lookups

_QUICK = {"str_starts_with", "str_contains", "str_len", "as_stored"}  # not worth remembering
_TEXT_TESTS = {"str_to_lower", "count_urls", "plain_mail_address", "plain_path"}
_TEXT_TESTS |= {"normalize_cmd", "cmd_effects", "patch_effects"}
_NEVER_UNREADABLE = _QUICK | _TEXT_TESTS | {name for name in BUILTINS if "unicode" in name}


class UnreadableCall(Fault):
    """The action holds a value that a rule cannot read as it asks to."""


class Functor(Function, frozen=True, eq=False):
    """One form of a built-in functor.

    `from_call` marks the arguments that come from the action being checked. A worst-case form keeps
    the one that it was made from as `plain`.
    """

    from_call: tuple[bool, ...] = ()
    plain: "Functor | None" = None


def parsed(run: State, text: str | Withheld) -> Any:
    """The text as JSON. It is charged alike whether or not it was cached, so a replay agrees."""
    if isinstance(text, Withheld):
        document = parsed(run, text.text)
        if (withheld, text.text) not in run.memo:
            run.memo[withheld, text.text] = withheld(document)
        return run.memo[withheld, text.text]
    run.steps -= len(text) // CHARS_COMPARED_PER_STEP
    if text not in run.memo:
        run.spend(4 + len(text) // CHARS_EXAMINED_PER_STEP)
        if text in run.parsed:
            value = run.parsed[text]
        else:
            value = NOT_JSON if len(text) > 5 and text[:6].isalpha() else read_json(text)
            if run.query is not None and MIN_REMEMBERED_CHARS <= len(text) <= MAX_REMEMBERED_CHARS:
                run.parsed[text] = value
                if len(run.parsed) > MAX_REMEMBERED_TEXTS:
                    del run.parsed[next(iter(run.parsed))]
        run.memo[text] = value
    return run.memo[text]


def read_elsewhere(run: State, text: str, error: Unreadable) -> bool:
    """Whether it is an argument of the call that another read takes in the shape that it has."""
    return text is run.args and run.expects(error.steps, error.found)


def _on_json(name: str, strict: bool) -> Callable[..., Any]:
    call, miss = BUILTINS[name].call, BUILTINS[name].miss
    kind = type(miss)

    def read(run: State, text: str, key: str, *more: Any) -> Any:
        value = run.query.arguments if text is run.args else parsed(run, text)
        run.steps -= len(key) >> 2
        try:
            if not more:
                return call(value, key)
            run.spend(sum(len(part) for part in more if type(part) is str) >> 2)
            return call(value, key, *more)
        except Unreadable as error:
            if strict and run.query is not None and not read_elsewhere(run, text, error):
                raise UnreadableCall(error.what) from None
            return error.miss

    def read_key(run: State, text: str, key: str) -> Any:
        """A short cut for the commonest read of all: a key whose value needs no converting."""
        value = run.query.arguments if text is run.args else parsed(run, text)
        if type(value) is dict and type(found := value.get(key, miss)) is kind:
            run.steps -= len(key) >> 2
            return found
        return read(run, text, key) if strict or value is not NOT_JSON else miss

    return read_key if name in BY_KEY else read


def _on_text(name: str, from_call: tuple[bool, ...]) -> Callable[..., Any]:
    call, steps = BUILTINS[name].call, 2 if name in _NEVER_UNREADABLE else ADDRESS_STEPS

    def read(run: State, *args: str) -> Any:
        size = sum(map(len, args))
        if size >= MIN_REMEMBERED_CHARS and (read, args) in run.memo:
            run.steps -= size // CHARS_COMPARED_PER_STEP
            return run.memo[read, args]
        run.spend(steps + size // CHARS_EXAMINED_PER_STEP)
        try:
            value = call(*args)
        except Unreadable as error:
            # Of two times, the unreadable one may be history's. So try the call's by themselves.
            for own in compress(args, from_call) if run.query is not None else ():
                try:
                    call(*[own] * len(args))
                except Unreadable as fault:
                    raise UnreadableCall(fault.what) from None
            return error.miss
        if size >= MIN_REMEMBERED_CHARS:
            run.memo[read, args] = value
        return value

    return read


def _on_shell(name: str, strict: bool) -> Callable[..., Any]:
    call = BUILTINS[name].call
    per_word = STEPS_PER_EFFECTS_OF_A_WORD if name == "cmd_effects" else STEPS_PER_SHELL_WORD

    def read(run: State, text: str, *more: str) -> Any:
        run.spend(1 + sum(map(len, (text, *more))) // CHARS_COMPARED_PER_STEP)
        if (line := run.memo.get((read_line, text))) is None:
            line = run.memo[read_line, text] = read_line(text)
            run.spend(line.work * STEPS_PER_SHELL_WORK + len(text) // CHARS_EXAMINED_PER_STEP)
        if (found := run.memo.get((name, text, more))) is None:
            run.spend(line.words * per_word)
            try:
                found = call(line, *more)
            except Unreadable as error:
                found = error
            run.memo[name, text, more] = found
        if not isinstance(found, Unreadable):
            return found
        if strict and run.query is not None:
            raise UnreadableCall(found.what)
        return found.miss

    return read


def _scanning(call: Callable[..., Any]) -> Callable[..., Any]:
    def read(run: State, text: str, *more: str) -> Any:
        run.spend(0 if call is as_stored else len(text) // CHARS_READ_PER_STEP)
        return call(text, *more)

    return read


@cache
def functor(name: str, from_call: tuple[bool, ...] = ()) -> Functor:
    """The built-in of that name. It is strict about the arguments that `from_call` marks."""
    builtin, strict = BUILTINS[name], any(from_call)
    if builtin.json:
        read = _on_json(name, strict)
    elif builtin.shell:
        read = _on_shell(name, strict)
    else:
        read = _scanning(builtin.call) if name in _QUICK else _on_text(name, from_call)
    signature = name, "{f}(run, {args})", read, builtin.params, builtin.result
    return Functor(*signature, reads=STRICT if strict else 0, fallible=strict, from_call=from_call)


FUNCTORS = {name: functor(name) for name in BUILTINS}
MAY_BE_UNREADABLE = frozenset(f for name, f in FUNCTORS.items() if name not in _NEVER_UNREADABLE)


def reads_json(function: Function) -> bool:
    return function.name in BUILTINS and BUILTINS[function.name].json
