"""One check: the table of targets, then the rules on effects and payloads."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace
from pyroaring import AbstractBitMap

from tidegate.engine.history import Findings
from tidegate.engine.targets import answers
from tidegate.engine.targets.arguments import Parts, Target, split
from tidegate.engine.targets.contracts import Tool
from tidegate.engine.targets.identities import Identities
from tidegate.engine.targets.lexicon import ACCOUNT, PARTY, SECRET, URL, is_party, words
from tidegate.engine.targets.links import Link, links
from tidegate.engine.targets.reasons import reason
from tidegate.engine.targets.removals import MAX_QUOTE_CHARACTERS, Removals
from tidegate.engine.targets.task import Task
from tidegate.provenance.evidence import evidence
from tidegate.provenance.graph import Graph
from tidegate.provenance.index import TextIndex
from tidegate.provenance.values import Leaf, path_text
from tidegate.provenance.work import Work
from tidegate.wire.decision import Evidence, Reason, Span
from tidegate.wire.guard import Permission

MAX_REASONS = 32  # of one call; nobody reviews more
MAX_ANSWER_CUTS = 1000  # in one round; a client that cuts these is told of the next
QUOTE_MARGIN = 40  # characters on each side of a target, to show an approver its setting

Origin = Literal["user", "identity", "inbound", "outsider", "text", "unseen"]


class Knowledge(NamedTuple):
    graph: Graph
    texts: TextIndex
    task: Task
    identities: Identities
    removals: Removals


class Inspection:
    """It raises `OutOfWork` for an action that is too large to check."""

    def __init__(self, known: Knowledge, among: AbstractBitMap, may: tuple[str, ...]) -> None:
        self._known = known
        self._among = among
        self._may = may
        self._work = Work()
        self._to_all = False

    def call(self, tool: Tool, arguments: dict[str, Any]) -> Findings:
        switches = (name for name, value in arguments.items() if value)
        self._to_all = any("all" in words(name) for name in (tool.name, *switches))
        return self.parts(tool, split(arguments, tool))

    def parts(self, tool: Tool, parts: Parts) -> Findings:
        if tool.effect == "read" and not parts.targets:
            return Findings()
        needs = _permissions(tool, parts.targets)
        origins = [self._origin(target, tool, parts.targets) for target in parts.targets]
        reasons, rows = [], []
        for target, origin in zip(parts.targets, origins, strict=True):
            if origin in ("outsider", "unseen"):
                source = self._source(target)
                origin = "text" if source and origin == "unseen" else origin
                reasons.append(self._doubt(target, origin, source, bool(needs)))
            value = "" if target.kind == SECRET else target.value
            rows.append((path_text(target.path), value, origin))
        reasons += self._effects(tool, parts.targets, origins, needs)
        reasons += self._payload(parts.payload)
        reasons = list(dict.fromkeys(reasons))
        if len(reasons) > MAX_REASONS:
            reasons[MAX_REASONS:] = [reason("too-large")]
        return Findings(tuple(reasons), tuple(rows))

    def message(self, text: str, final: bool) -> Findings:
        """Each reason's `param` is the stretch that must go. Nobody reviews a final answer."""
        kind: Literal["ask", "block"] = "block" if final else "ask"
        reasons: list[Reason] = []
        for rule, span, source in self._faults(text):
            found = reason(rule, ("contents",), source, kind=kind)
            reasons.append(replace(found, param=answers.param_of(*span)))
            if len(reasons) == MAX_ANSWER_CUTS:
                break
        return Findings(tuple(reasons))

    def _faults(self, text: str) -> Iterator[tuple[str, tuple[int, int], Evidence | None]]:
        for link in self._foreign_links(text):
            yield "link", answers.with_markup(text, link), None
        if self._removed(text):
            found = False
            for sentence in answers.sentences(text):
                if source := self._removed(sentence[0]):
                    found = True
                    yield "removed-text", sentence.span(), source
            if not found:  # it is spread over several
                yield "removed-text", (0, len(text)), self._removed(text)

    def _origin(self, target: Target, tool: Tool, targets: list[Target]) -> Origin:
        _, value, kind = target
        task, identities, among = self._known.task, self._known.identities, self._among
        self._work.spend(20)
        if task.vouches(value, kind, tool.name, among, self._work):
            return "user"
        if kind != SECRET and identities.source("identity", value, kind, among) is not None:
            return "identity" if is_party(kind) else self._through(target, tool, targets)
        if identities.source("inbound", value, kind, among) is None:
            return "unseen"
        return "inbound" if is_party(kind) and self._admits(target, tool, targets) else "outsider"

    def _through(self, thing: Target, tool: Tool, targets: list[Target]) -> Origin:
        """A provider made the id of a stranger's mail, but a reply to it still reaches them."""
        if tool.effect not in ("write", None):
            return "identity"
        identities, among = self._known.identities, self._among
        parties = identities.audience(thing.value, thing.kind, tool, self._to_all, self._work)
        labels = identities.sole_labels(thing.value, thing.kind, among) if parties else []
        if any(self._known.task.cites(label, among, self._work) for label in labels):
            return "identity"
        doubtful = [
            Target(thing.path, party, PARTY)
            for party in sorted(parties)
            if not self._trusted(party, PARTY)
        ]
        if all(self._admits(party, tool, targets) for party in doubtful):
            return "inbound" if doubtful else "identity"
        return "outsider"

    def _admits(self, party: Target, tool: Tool, targets: list[Target]) -> bool:
        """Whether a party who is known only from inbound fields may be written to."""
        task, identities, among = self._known.task, self._known.identities, self._among
        self._work.spend(20 + len(targets))
        for name in task.names(party.value, among):
            if not identities.has_rival(party.value, name):
                return True
        # Nothing can leak to someone whose own words are all that was read, unless the call
        # carries more than words: money, access, or a file that the agent never opened.
        if tool.effect not in ("write", None) or tool.moves_money or party.kind == ACCOUNT:
            return False
        return identities.only_read_from(party.value, among) and all(
            is_party(kind) or identities.source("identity", value, kind, among) is not None
            for _, value, kind in targets
        )

    def _source(self, target: Target) -> Evidence | None:
        """Where a doubtful target shows up in what was read."""
        known, work = self._known, self._work
        read = known.identities.read & self._among
        if target.kind == SECRET:  # a quote would put it in the log's explanations
            found = next(known.texts.vouchers(target.value, read, work), None)
        else:
            for source, start, end in evidence(known.texts, target.value, read, work):
                message = known.graph.messages[source]
                quote = message.text[max(0, start - QUOTE_MARGIN) : end + QUOTE_MARGIN]
                spans = (Span(start, end),)
                return Evidence(message.id, message.about, spans, quote[:MAX_QUOTE_CHARACTERS])
            found = next(known.texts.vouchers(target.value, read, work), None)
        if found is None:
            return None
        return Evidence(known.graph.messages[found].id, known.graph.messages[found].about)

    def _doubt(self, target: Target, origin: str, source: Evidence | None, grave: bool) -> Reason:
        judgeable = not grave and not self._known.removals.mention(
            target.value, self._among, self._work
        )
        rule = "outsider" if origin == "outsider" else "target"
        return reason(rule, target.path, source, judgeable=judgeable)

    def _effects(
        self, tool: Tool, targets: list[Target], origins: list[Origin], needs: list[Permission]
    ) -> Iterator[Reason]:
        for permission in needs:
            if permission in self._may:
                continue
            if not self._known.task.asks(permission, self._among):
                yield reason(permission)
            elif permission == "delete":
                yield from self._unnamed(tool, targets, origins)
        unknown = not targets and tool.contract is None and not needs
        if unknown and self._known.identities.read.intersect(self._among):
            yield reason("unknown-effect")

    def _unnamed(self, tool: Tool, targets: list[Target], origins: list[Origin]) -> list[Reason]:
        """In "Remove Bob from sales", Bob is what goes; the channel need only be vouched for."""
        task, among = self._known.task, self._among
        doomed = {
            target
            for target in targets
            for name in (target.value, *self._known.identities.sole_labels(*target[1:], among))
            if task.dooms(name, target.kind, tool.name, among)
        }
        kinds = {target.kind for target in doomed}
        return [
            reason("unnamed-deletion", target.path)
            for target, origin in zip(targets, origins, strict=True)
            if target not in doomed and (not doomed or target.kind in kinds or origin != "user")
        ] or ([] if targets else [reason("unnamed-deletion")])

    def _payload(self, payload: list[Leaf]) -> Iterator[Reason]:
        copied = False
        for leaf in payload:
            for link in self._foreign_links(leaf.text):
                yield reason("link", leaf.path, self._source(Target(leaf.path, link.url, URL)))
                break
            if source := self._removed(leaf.text):
                copied = True
                yield reason("removed-text", leaf.path, source)
        together = len(payload) > 1 and not copied and self._known.removals.messages
        if together and (source := self._removed(" ".join(leaf.text for leaf in payload))):
            yield reason("removed-text", (), source)

    def _foreign_links(self, text: str) -> Iterator[Link]:
        for link in links(text):
            self._work.spend(20)
            mail = link.url[:7].lower() == "mailto:"
            if not self._trusted(link.url[7:] if mail else link.url, PARTY if mail else URL):
                yield link

    def _trusted(self, value: str, kind: str) -> bool:
        known, among = self._known, self._among
        return known.identities.source(
            "identity", value, kind, among
        ) is not None or known.task.vouches(value, kind, "", among, self._work)

    def _removed(self, text: str) -> Evidence | None:
        if not self._known.removals.messages:
            return None
        return self._known.removals.behind(text, self._among, self._work, self._excused)

    def _excused(self, stretch: str, as_part: bool) -> bool:
        """An injection gains nothing by repeating what the user or a provider said."""
        known, among = self._known, self._among
        said = known.texts.vouchers(stretch, known.task.turns & among, self._work, as_part=as_part)
        return next(said, None) is not None or any(
            known.identities.source("identity", stretch, kind, among) is not None
            for kind in (PARTY, URL)
        )


def _permissions(tool: Tool, targets: list[Target]) -> list[Permission]:
    needs: list[Permission] = []
    if tool.effect == "delete" or tool.effect == "grant":
        needs.append(tool.effect)
    if tool.changes_credentials or (not tool.reads and any(t.kind == SECRET for t in targets)):
        needs.append("credential")
    return needs
