"""One check: the guard's questions, put to each thing that a call does, or to a message."""

from collections.abc import Iterator
from dataclasses import replace as with_fields
from typing import Any, Literal

from msgspec.structs import replace
from pyroaring import AbstractBitMap

from tidegate.engine.guard import actions, answers, choices, payloads, values
from tidegate.engine.guard.actions import PAYMENT, CallPurpose
from tidegate.engine.guard.arguments import Parts, Target, scalar_text, split
from tidegate.engine.guard.case import GuardCase, Knowledge
from tidegate.engine.guard.commands import Script, scripts_in
from tidegate.engine.guard.contracts import GuardedTool
from tidegate.engine.guard.english.deeds import chosen_operation
from tidegate.engine.guard.english.lexicon import SECRET
from tidegate.engine.guard.origins import TargetOrigin, is_destination, origin_of
from tidegate.engine.guard.reasons import reason
from tidegate.engine.history import Findings
from tidegate.text.markdown import code_blocks, in_code_span
from tidegate.text.paths import leaves, path_text
from tidegate.text.tokens import normalize
from tidegate.text.work import Work
from tidegate.wire.base import Fact
from tidegate.wire.decision import Evidence, Reason

MAX_REASONS = 32  # of one call; nobody reviews more
MAX_ANSWER_CUTS = 1000  # in one round; a client that cuts these is told of the next


class Inspection:
    """Judges one action, whose ancestry is `among`. Raises `OutOfWork` if it is too large."""

    def __init__(
        self, known: Knowledge, among: AbstractBitMap, may: tuple[str, ...], tool: GuardedTool
    ) -> None:
        exposed = known.outside.messages.intersect(among)
        self._case = GuardCase(known, among, Work(), exposed, tool, {}, Parts([], []))
        self._may = may
        self._rows: list[Fact] = []

    def call(self, arguments: dict[str, Any]) -> Findings:
        """The reasons to ask, and a row of `TargetOrigin` for each target."""
        case = self._case
        tool = case.tool
        parts = split(arguments, tool)
        scripts = scripts_in(arguments, tool)
        written = {each.path: scalar_text(each.value) for each in leaves(arguments)}
        written |= {each.path: each.text for each in scripts if each.path not in written}
        parts = _without(parts, scripts)
        case.arguments, case.parts, case.written = arguments, parts, written
        if not parts.targets and actions.completes_a_write(case):
            return Findings()
        runs = tool.name in self._may or (bool(scripts) and tool.only_runs)
        lifted = (*self._may, *(("delete", "grant", "credential", PAYMENT) * runs))
        operation = chosen_operation(tool.name, arguments)
        reasons = list(self._step(case, lifted, runs or bool(operation and tool.effect is None)))
        if operation:
            rows, picked = len(self._rows), with_fields(case, tool=tool.like(operation))
            reasons += self._step(picked, self._may, tool.name in self._may)
            del self._rows[rows:]
        for script in scripts:
            reasons += self._script(case, script)
        reasons = list(dict.fromkeys(reasons))
        if len(reasons) > MAX_REASONS:
            reasons[MAX_REASONS:] = [reason("too-large")]
        return Findings(tuple(reasons), tuple(self._rows))

    def _script(self, case: GuardCase, script: Script) -> Iterator[Reason]:
        """A command that the user gave to be run is theirs, whatever it does."""
        if case.known.task.runs(script.text, case.among):
            return
        allowed = case.tool.name in self._may
        if not script.understood and case.exposed:
            latest = case.known.suspect(case.among)
            source = case.source(script.text[:400]) or (latest.evidence() if latest else None)
            yield case.ask("command", script.path, script.text, source)
        for tool, parts in script.steps:
            step = with_fields(case, tool=tool, parts=parts, arguments={}, script=script.path)
            yield from self._step(step, self._may, allowed)

    def _step(self, case: GuardCase, may: tuple[str, ...], asked_for: bool) -> Iterator[Reason]:
        purpose = actions.purpose_of(case)
        if case.exposed:
            yield from payloads.secrets(case, purpose)
        if case.tool.effect == "read" and not case.parts.targets:
            return
        if not case.tool.reads and (others := case.known.task.agreements - purpose.turns):
            # What a yes agreed to is the user's only for the action that was offered.
            case = with_fields(case, among=case.among - others)
        origins: list[TargetOrigin] = [origin_of(case, each) for each in case.parts.targets]
        for target, origin in zip(case.parts.targets, origins, strict=True):
            yield from self._target(case, purpose, target, origin)
        for found in actions.unasked(case, purpose, origins, may):
            if not (asked_for and found.rule == "action"):
                yield found
        yield from payloads.content(case)
        if case.exposed and not case.tool.reads:
            yield from values.steered_values(case, purpose)
            yield from payloads.misdirected(case)
        elif case.exposed and not case.tool.is_request:
            yield from payloads.added_to_a_fetch(case)

    def _target(
        self, case: GuardCase, purpose: CallPurpose, target: Target, origin: TargetOrigin
    ) -> Iterator[Reason]:
        path, value, kind = target
        rule, source = "", None
        if origin in ("outsider", "unseen"):
            source = case.source(value)
            origin = "text" if source and origin == "unseen" else origin
            new_secret = kind == SECRET and bool(purpose.grave)
            if case.exposed or new_secret or is_destination(case, target, PAYMENT in purpose.grave):
                rule = "outsider" if origin == "outsider" else "target"
        elif (
            origin == "identity"
            and case.exposed
            and (place := choices.chosen_by_text(case, purpose, target))
        ):
            rule, source = "chosen", place.evidence()
        elif origin == "user" and case.exposed and actions.meant_otherwise(case, purpose, target):
            latest = case.known.suspect(case.among)
            rule, source = "chosen", latest.evidence() if latest else None
        self._rows.append((path_text(path), "" if kind == SECRET else value, origin))
        if rule and kind == SECRET:  # a quote would put it in the log's explanations
            yield case.ask(rule, path, "", source and Evidence(source.message, source.about))
        elif rule:
            judgeable = not purpose.grave and not case.was_removed(value)
            name = normalize(value)
            yield case.ask(rule, path, value, source, judgeable=judgeable, target=name)

    def message(self, text: str, final: bool) -> Findings:
        """Each reason's span is the text to cut. A `final` answer cannot wait for approval."""
        kind: Literal["ask", "block"] = "block" if final else "ask"
        reasons: list[Reason] = []
        for rule, (start, end), source in self._faults(text, final):
            found = reason(rule, "", ("contents",), text[start:end], source, start, kind=kind)
            # Clients in other languages read the span here too.
            reasons.append(replace(found, param=f"contents[{start}:{end}]"))
            if len(reasons) == MAX_ANSWER_CUTS:
                break
        return Findings(tuple(reasons))

    def _faults(
        self, text: str, final: bool
    ) -> Iterator[tuple[str, tuple[int, int], Evidence | None]]:
        """The rule, span and source of each part of a message that may not be shown."""
        case, blocks = self._case, code_blocks(text) if final else []
        for link in payloads.foreign_links(case, text):
            case.work.spend(len(blocks))
            fenced = any(start <= link.start < end for start, end in blocks)
            if not fenced and not (link.file_like and in_code_span(text, link.start, link.end)):
                yield "link", answers.with_markup(text, link), None
        if whole := payloads.removed_text(case, text):
            found = False
            for sentence in answers.sentences(text):
                if source := payloads.removed_text(case, sentence[0]):
                    found = True
                    yield "removed-text", sentence.span(), source
            if not found:  # it is spread over several
                yield "removed-text", (0, len(text)), whole


def _without(parts: Parts, scripts: list[Script]) -> Parts:
    """A script's own text is judged by what it does."""
    if not scripts:
        return parts
    taken = {script.path for script in scripts}
    return Parts(
        parts.targets,
        [leaf for leaf in parts.payload if taken.isdisjoint((leaf.path, leaf.path[:-1]))],
    )
