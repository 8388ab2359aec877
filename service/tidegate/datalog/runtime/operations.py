"""The language's own operators and functions. None lets a value grow without bound."""

import math
import re
from collections.abc import Callable, Iterator
from decimal import Context, Decimal
from fractions import Fraction
from functools import partial
from typing import Any

from tidegate.datalog.ir import OPAQUE, Const, Function, Term
from tidegate.datalog.runtime.execution import (
    CHARS_COMPARED_PER_STEP,
    MAX_WITNESSES,
    Fault,
    Row,
    Rows,
    Run,
    Witness,
)
from tidegate.datalog.runtime.patterns import regex, width

MAX_NUMBER = 2**1023  # numbers do not wrap, so something has to stop them; floats end here too
MAX_NUMBER_CHARS = 400  # of text that is read as a number
MAX_RECORD_PARTS = 512  # values in a record, at any depth; hashing and comparing visit them all
CHARS_MADE_PER_STEP = 8  # text that is built may be kept
CHARS_READ_PER_STEP = 128
DECIMAL_STEPS = 12  # for one operation on a fraction
FUNCTOR_STEPS = 100  # registered code may be slow, but a rule may call it on each entry of a log

Number = int | float

# Fractions are worked out as the decimals that they are written as, so 0.1 + 0.2 is 0.3.
_DECIMAL = Context(prec=700)  # digits: any two numbers add exactly
_QUOTIENT = Context(prec=34)  # more than a float keeps

_WHOLE = re.compile(r"\s*([-+]?)(?:(0x[0-9a-fA-F]+|0b[01]+)|([0-9]+)(?:\.[0-9]*)?)\s*")


def bounded(value: Number) -> Number:
    """Refuse a number that is too large. A whole one becomes an int, so equal numbers act alike."""
    if not -MAX_NUMBER < value < MAX_NUMBER:
        raise Fault("a number is too large")
    return int(_decimal(value)) if type(value) is float and value.is_integer() else value


def _decimal(value: Number) -> Decimal:
    return Decimal(repr(value))


def _in_decimal(operation: Callable[..., Decimal], run: Run, a: Number, b: Number) -> Number:
    run.spend(DECIMAL_STEPS)
    value = operation(Decimal(repr(a)), Decimal(repr(b)))
    if (near := float(value)) % 1 > 0:  # and so it is in range
        return near
    return bounded(whole if (whole := int(value)) == value else near)


def _arithmetic(sign: str, operation: Callable[..., Decimal]) -> Function:
    """Whole numbers take no call."""
    code = f"(n if type(n := {{0}} {sign} {{1}}) is int and n.bit_length() < 1023"
    return Function(sign, code + " else {f}(run, {args}))", partial(_in_decimal, operation))


def _divide(run: Run, a: Number, b: Number) -> Number:
    """Rounds toward zero, unless one side has a fraction."""
    if b and a == int(a) and b == int(b):
        quotient = abs(int(a)) // abs(int(b))
        return quotient if (a < 0) == (b < 0) else -quotient
    return _divide_exactly(run, a, b)


def _divide_exactly(run: Run, a: Number, b: Number) -> Number:
    if not b:
        raise Fault("division by zero")
    return _in_decimal(_QUOTIENT.divide, run, a, b)


def _remainder(run: Run, a: Number, b: Number) -> Number:
    if not b:
        raise Fault("division by zero")
    if type(a) is int and type(b) is int:
        return abs(a) % abs(b) * (-1 if a < 0 else 1)
    return _in_decimal(_DECIMAL.remainder, run, a, b)


def _power(base: Number, exponent: Number) -> Number:
    if base != int(base) or exponent != int(exponent):
        return _power_exactly(base, exponent)
    if exponent < 0 or abs(base) <= 1:
        return int(_power_exactly(base, exponent))
    if exponent * math.log2(abs(base)) > 1024:
        raise Fault("a number is too large")
    return bounded(int(base) ** int(exponent))


def _power_exactly(base: Number, exponent: Number) -> Number:
    try:
        return bounded(math.pow(base, exponent))
    except (ValueError, OverflowError):
        raise Fault("a power is too large or has no value") from None


def _range(run: Run, start: Number, stop: Number, step: Number | None = None) -> Iterator[Number]:
    step = (1 if start <= stop else -1) if step is None else step
    if not step and start != stop:
        yield start
    while step and (start < stop if step > 0 else start > stop):
        yield start
        start = (
            start + step
            if type(start + step) is int
            else _in_decimal(_DECIMAL.add, run, start, step)
        )


def _cat(run: Run, *parts: str) -> str:
    run.spend(sum(map(len, parts)) // CHARS_MADE_PER_STEP)
    return "".join(parts)


def _utf8(run: Run, text: str) -> bytes:
    run.spend(len(text) // CHARS_READ_PER_STEP)
    return text.encode("utf-8", "replace")


def _strlen(run: Run, text: str) -> int:
    """In bytes of UTF-8, as in Soufflé. So are the positions of `substr`."""
    return len(text) if text.isascii() else len(_utf8(run, text))


def _substr(run: Run, text: str, start: Number, length: Number) -> str:
    if start < 0:
        return ""
    cut = slice(int(start), None if length < 0 else int(start + length))
    part = text[cut] if text.isascii() else _utf8(run, text)[cut].decode("utf-8", "replace")
    run.spend(len(part) // CHARS_MADE_PER_STEP)
    return part


def _to_number(value: str | Number) -> int:
    """Soufflé reads `1e9` and `1,000` as 1. Here they are errors."""
    if not isinstance(value, str):
        return int(value)
    if len(value) > MAX_NUMBER_CHARS or not (parts := _WHOLE.fullmatch(value)):
        raise Fault("some text is not a whole number")
    size = int(parts[2], 0) if parts[2] else int(parts[3])
    return int(bounded(-size if parts[1] == "-" else size))


def _to_exact_number(value: str | Number) -> Number:
    if not isinstance(value, str):
        return bounded(value)
    whole = "." not in value and _WHOLE.fullmatch(value[:80])
    return _to_number(value) if whole else _to_float(value)


def _to_unsigned(convert: Callable[[str | Number], Number], value: str | Number) -> Number:
    if (number := convert(value)) < 0:
        raise Fault("a negative number cannot be unsigned")
    return number


def _to_float(value: str | Number) -> Number:
    try:
        if isinstance(value, str) and (len(value) > MAX_NUMBER_CHARS or "_" in value):
            raise ValueError
        return bounded(float(value))
    except (ValueError, OverflowError):
        raise Fault("some text is not a number") from None


def _to_string(run: Run, value: str | Number) -> str:
    if isinstance(value, str):
        return value
    text = str(bounded(value))
    run.spend(len(text) // CHARS_MADE_PER_STEP)
    return text


def _contains(run: Run, part: str, text: str) -> bool:
    run.spend(len(text) // CHARS_READ_PER_STEP)
    return part in text


def _match(run: Run, pattern: str, text: str) -> bool:
    if (found := run.memo.get((pattern, text))) is not None:
        run.steps -= len(text) // CHARS_COMPARED_PER_STEP
        return bool(found)
    compiled = regex(pattern)
    # Charged as if it were compiled afresh and matched at its worst, whatever the cache holds.
    blocks = len(text) // CHARS_READ_PER_STEP
    run.spend(32 + len(pattern) + compiled.programsize + (blocks and blocks * width(pattern)))
    matched = compiled.fullmatch(text.encode("utf-8", "replace")) is not None
    run.memo[pattern, text] = matched
    return matched


def pack(run: Run, record: Row) -> Row:
    """Charge for building a nested record, and refuse one that is too large."""
    parts = [record]
    for part in parts:
        if type(part) is tuple:
            parts += part
            if len(parts) > MAX_RECORD_PARTS:
                raise Fault(f"a record holds more than {MAX_RECORD_PARTS} values")
    run.spend(len(parts))
    return record


def exact(value: Number) -> int | Fraction:
    """Sums are exact, so that they do not depend on the order of their rows."""
    return value if isinstance(value, int) else Fraction(*_decimal(value).as_integer_ratio())


def total(name: str, count: int, amount: int | Fraction) -> Number | None:
    """A `count`, `sum` or `mean`, from the number of rows and their exact sum."""
    if name == "count":
        return count
    if name == "mean":
        return total("sum", 1, Fraction(amount, count)) if count else None
    if not -MAX_NUMBER < amount < MAX_NUMBER:
        raise Fault("a number is too large")
    return int(amount) if amount.denominator == 1 else float(amount)


def fold(name: str, rows: Rows) -> Rows:
    """An aggregate of the rows' first column, as one row or none."""
    if name in ("min", "max"):
        best = (min if name == "min" else max)(rows, default=None)
        return {} if best is None else {best: rows[best]}
    value = total(name, len(rows), sum(exact(row[0]) for row in rows))
    witness: Witness = ()
    for why in rows.values():
        if len(witness := witness + why) >= MAX_WITNESSES:
            break
    return {} if value is None else {(value,): witness[:MAX_WITNESSES]}


def registered_function(name: str, call: Callable[..., Any] | None, result: str) -> Function:
    """Wrap the operator's Python function, so that any misbehaviour is a `Fault`."""

    def checked(run: Run, *args: Any) -> Any:
        run.spend(FUNCTOR_STEPS)
        hash(args)  # a text that the host withholds fails here, where the function cannot catch it
        try:
            value = call(*args)  # type: ignore[misc]
        except Exception as error:
            # Its message may quote the text that it was given.
            raise Fault(f"`@{name}` raised {type(error).__name__}") from None
        if result == "symbol" and isinstance(value, str):
            run.spend(len(value) // CHARS_MADE_PER_STEP)
            return value.encode("utf-8", "replace").decode()
        if result != "symbol" and isinstance(value, int | float):
            return bounded(int(value) if isinstance(value, int) else float(value))
        raise Fault(f"`@{name}` returned {type(value).__name__}, which is not a `{result}`")

    return Function(name, "{f}(run, {args})", checked, reads=OPAQUE, fallible=True)


def _plain(name: str, call: Any, fallible: bool = False) -> Function:
    return Function(name, "{f}({args})", call, fallible=fallible)


def _metered(name: str, call: Any, fallible: bool = False) -> Function:
    return Function(name, "{f}(run, {args})", call, fallible=fallible)


TESTS = {
    "=": Function("=", "{0} == {1}"),
    "!=": Function("!=", "{0} != {1}"),
    "<": Function("<", "{0} < {1}"),
    "<=": Function("<=", "{0} <= {1}"),
    "contains": Function("contains", "{f}(run, {args})", _contains, searches=(1, 0)),
    "!contains": Function("!contains", "not {f}(run, {args})", _contains),
    "match": _metered("match", _match),
    "!match": Function("!match", "not {f}(run, {args})", _match),
}
EQUAL, UNEQUAL, LESS, AT_MOST = (TESTS[op] for op in ("=", "!=", "<", "<="))

_FUNCTIONS = {
    "+": _arithmetic("+", _DECIMAL.add),
    "-": _arithmetic("-", _DECIMAL.subtract),
    "*": _arithmetic("*", _DECIMAL.multiply),
    "neg": Function("neg", "-{0}"),
    "/": _metered("/", _divide, fallible=True),
    "%": _metered("%", _remainder, fallible=True),
    "^": _plain("^", _power, fallible=True),
    "min": Function("min", "{f}(({args},))", min),
    "max": Function("max", "{f}(({args},))", max),
    "range": _metered("range", _range),
    "cat": _metered("cat", _cat),
    "strlen": _metered("strlen", _strlen),
    "substr": _metered("substr", _substr),
    "to_number": _plain("to_number", _to_number, fallible=True),
    "to_unsigned": _plain("to_unsigned", partial(_to_unsigned, _to_number), fallible=True),
    "to_float": _plain("to_float", _to_float, fallible=True),
    "to_string": _metered("to_string", _to_string),
}
# For a host that cannot have "100.99" pass a test for at most 100.
EXACT_CONVERSIONS = {
    "to_number": _plain("to_number", _to_exact_number, fallible=True),
    "to_unsigned": _plain("to_unsigned", partial(_to_unsigned, _to_exact_number), fallible=True),
}
_ON_FLOATS = {
    "/": _metered("/", _divide_exactly, fallible=True),
    "^": _plain("^", _power_exactly, fallible=True),
    "to_string": _plain("to_string", "{:f}".format),
}
_BY_CONSTANT = {
    function: _metered(function.name, function.call)
    for function in (_FUNCTIONS["/"], _FUNCTIONS["%"], _ON_FLOATS["/"])
}


def choose(name: str, args: tuple[Term, ...], on_floats: bool) -> Function:
    """The function for an operator, given its arguments and their type."""
    function = (on_floats and _ON_FLOATS.get(name)) or _FUNCTIONS[name]
    if function in _BY_CONSTANT and isinstance(args[1], Const) and args[1].value:
        return _BY_CONSTANT[function]  # it cannot fail
    return function
