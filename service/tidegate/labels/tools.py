"""A registered tool: its parameters, checked against its labels."""

import inspect
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Required, TypedDict

from tidegate.client.secrecy import secret_parameters
from tidegate.client.toolschemas import ToolShape, read_tool_schema, shape_of
from tidegate.errors import InvalidRequest
from tidegate.labels.label import Label, Unresolved
from tidegate.text.json import parse_arguments
from tidegate.wire.labels import EVERY_TAG, MessageLabel, Sink, Sinks, Tags

_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class ToolOptions(TypedDict, total=False):
    requires: Required[Label]
    produces: Label | None
    params: Mapping[str, Label] | None
    name: str | None
    confirms: str | Collection[str]
    background: bool


@dataclass(frozen=True)
class LabelledTool:
    shape: ToolShape
    requires: Label
    produces: Label | None
    params: Mapping[str, Label]
    confirms: tuple[str, ...]
    background: bool
    secrets: tuple[str, ...]

    def result_label(self, args: str) -> MessageLabel | None:
        if self.produces is None:
            return None
        try:
            tags = self.produces.resolve(self._arguments(args))
        except (ValueError, Unresolved):
            return None
        return MessageLabel(tags.source, tags.visibility, self.background, self.confirms)

    def sinks(self, args: str, assistant_source: Tags) -> Sinks:
        try:
            arguments = self._arguments(args)
            requires = self.requires.resolve(arguments)
            params = {k: v.resolve(arguments) for k, v in self.params.items() if k in arguments}
            if self.params and not self.params.keys() >= arguments.keys():
                # Else an invented `bcc` would pass under a broad `requires`, beside a strict `to`.
                requires = _strictest(
                    [requires, *(v.resolve(arguments) for v in self.params.values())]
                )
            if self.produces is not None:
                self.produces.resolve(arguments)  # or it would run, and its result have no label
        except ValueError:
            return refused("The arguments cannot be read")
        except Unresolved as cause:
            return refused(f"A label of {self.shape.name} does not fit these arguments: {cause}")
        return Sinks(
            requires, params or None, assistant_source, self.shape.keys, self.shape.optional
        )

    def _arguments(self, args: str) -> dict[str, Any]:
        return {**self.shape.defaults, **parse_arguments(args)}


def refused(problem: str) -> Sinks:
    return Sinks(Sink((), ()), problem=problem)


def _strictest(sinks: list[Sink]) -> Sink:
    """The sink that a message fits when it fits each of these."""
    limited = [set(sink.source) for sink in sinks if EVERY_TAG not in sink.source]
    source = set.intersection(*limited) if limited else {EVERY_TAG}
    visibility = {tag for sink in sinks for tag in sink.visibility}
    return Sink(tuple(sorted(source)), tuple(sorted(visibility)))


def define(
    fn: object,
    *,
    requires: Label | None = None,
    produces: Label | None = None,
    params: Mapping[str, Label] | None = None,
    name: str | None = None,
    confirms: str | Collection[str] = (),
    background: bool = False,
) -> LabelledTool:
    """A tool from a function or a schema, or `InvalidRequest` naming it and the mistake."""
    shape = shape_of(fn)
    shape = shape._replace(name=name or shape.name)
    if not shape.name.isprintable() or shape.name in ("", "<lambda>"):
        raise InvalidRequest(f"the tool {fn!r} needs a `name`")
    confirmed = (confirms,) if isinstance(confirms, str) else tuple(sorted(confirms))
    labels = {"requires": requires} | ({} if produces is None else {"produces": produces})
    labels |= {f"params[{key!r}]": label for key, label in (params or {}).items()}
    for mistake in _mistakes(shape.parameters, labels, params, confirmed):
        raise InvalidRequest(f"the tool {shape.name!r}: {mistake}")
    if produces is None and (confirmed or background):
        raise InvalidRequest(
            f"the tool {shape.name!r}: `confirms` and `background` need `produces`"
        )
    assert requires is not None
    secrets = secret_parameters(fn if callable(fn) else read_tool_schema(fn)[1])
    return LabelledTool(
        shape, requires, produces, dict(params or {}), confirmed, bool(background), secrets
    )


def _mistakes(
    declared: tuple[str, ...],
    labels: Mapping[str, object],
    params: Mapping[str, Label] | None,
    confirms: tuple[str, ...],
) -> Iterator[str]:
    known = f"its parameters are {', '.join(declared)}" if declared else "it has no parameters"
    if params is not None and (missing := [key for key in declared if key not in params]):
        yield f"`params` must list every parameter, and lacks {', '.join(missing)}"
    named: dict[str, Collection[str]] = {"`params`": params or (), "`confirms`": confirms}
    for where, label in labels.items():
        if not isinstance(label, Label):
            yield f"`{where}` must be a Label, not {type(label).__name__}"
            continue
        for axis, signature in label.functions.items():
            taken = signature.parameters
            if not taken or any(item.kind not in _BY_NAME for item in taken.values()):
                yield f"the {axis} function of `{where}` must take parameters by name; {known}"
            named[f"the {axis} function of `{where}`"] = taken
    for where, names in named.items():
        if unknown := [key for key in names if key not in declared]:
            yield f"{where} names {', '.join(map(str, unknown))}, but {known}"
