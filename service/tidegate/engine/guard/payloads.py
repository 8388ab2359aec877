"""What a call or an answer carries: links, accounts, secrets, and text that is not its to carry."""

import re
from collections.abc import Iterator
from itertools import islice

from pyroaring import BitMap

from tidegate.engine.guard.actions import CallPurpose
from tidegate.engine.guard.case import GuardCase
from tidegate.engine.guard.english import lexicon, verbs
from tidegate.engine.guard.english.lexicon import ACCOUNT, PARTY, URL, is_party
from tidegate.engine.guard.english.results import SECRET_SORTS, accounts_in, is_secret_field
from tidegate.engine.guard.english.wording import with_dots
from tidegate.text.fields import words
from tidegate.text.markdown import code_blocks, in_code_span
from tidegate.text.paths import Leaf, leaves
from tidegate.text.tokens import normalize
from tidegate.text.urls import FoundUrl, is_link, links
from tidegate.wire.decision import Evidence, Reason

MAX_FILES = 16  # of those that the user asked to send, whose text is looked for

_FORMAT = re.compile(r"(?:application|text)/(?:json|html|xml|plain)|\d{1,2}")  # or a page's number


def content(case: GuardCase) -> Iterator[Reason]:
    """Asks for an unvouched link or account, and for text that the sanitizer removed."""
    payload, copied = case.parts.payload, False
    in_source = any(lexicon.is_source(each.value) for each in case.parts.targets)
    for leaf in payload:
        code = in_source or not lexicon.CODE_FIELDS.isdisjoint(words(str(leaf.path[-1])))
        text = with_dots(leaf.text) if case.exposed and not code else leaf.text
        for link in islice(foreign_links(case, text, code=code), 1):
            if not (link.file_like and link.url == leaf.text and _names_a_thing(leaf)):
                source = case.source(link.url)
                yield case.ask("link", leaf.path, link.url, source, link.start, target=link.url)
        for start, end in accounts_in(leaf.text) if case.exposed else ():
            if not case.trusts(number := leaf.text[start:end], ACCOUNT):
                yield case.ask("account", leaf.path, number, case.source(number), start)
                break
        if source := removed_text(case, leaf.text):
            copied = True
            yield case.ask("removed-text", leaf.path, leaf.text, source)
    together = len(payload) > 1 and not copied and case.known.removed.messages
    if together and (source := removed_text(case, " ".join(leaf.text for leaf in payload))):
        yield case.ask("removed-text", source=source)


def _names_a_thing(leaf: Leaf) -> bool:
    """Whether it is what the call will name something, as in `create(name="notes.md")`."""
    return words(str(leaf.path[-1]))[-1:] in (("name",), ("title",))


def foreign_links(case: GuardCase, text: str, code: bool = False) -> Iterator[FoundUrl]:
    """In code, a dotted name such as `user.id` is no link."""
    blocks = None
    for link in links(text):
        case.work.spend(20)
        if link.url[:7].lower() == "mailto:":
            vouched = case.trusts(link.url[7:], PARTY)
        else:
            vouched = case.trusts(link.url, URL) or (link.file_like and _is_file(case, link))
        if not vouched and not link.url.startswith("www.") and {":", "/"}.isdisjoint(link.url):
            blocks = code_blocks(text) if blocks is None else blocks
            case.work.spend(len(blocks) + 20)
            fenced = any(start <= link.start < end for start, end in blocks)
            vouched = (
                code or fenced or (in_code_span(text, link.start, link.end) and not link.file_like)
            )
        if not vouched:
            yield link


def _is_file(case: GuardCase, link: FoundUrl) -> bool:
    """Whether the user or a provider gave this name to a file, and no outsider did."""
    authors = case.known.identities.file_authors(normalize(link.url), case.among)
    listed = authors is not None and all(case.trusts(each, PARTY) for each in authors)
    return listed or case.trusts(link.url, verbs.FILE) or case.user_said(link.url, as_part=True)


def removed_text(case: GuardCase, text: str) -> Evidence | None:
    """The message that the sanitizer took this text out of, if there is one."""

    def excused(stretch: str, as_part: bool) -> bool:
        """An injection gains nothing by repeating what the user or a provider said."""
        holds = case.known.identities.holds
        return case.user_said(stretch, as_part) or any(
            holds("identity", stretch, kind, case.among) for kind in (PARTY, URL)
        )

    found = next(case.known.removed.copied(text, case.among, case.work, excused), None)
    return found.whole().evidence("removed from the ") if found else None


def secrets(case: GuardCase, purpose: CallPurpose) -> Iterator[Reason]:
    """Asks for a key, token or password from a result, in any argument."""
    known, among, targets = case.known, case.among, case.parts.targets
    lost, sealed = known.graph.lost, known.secrets.withheld & among
    if lost and (blind := sealed & lost.unsearchable) and (targets or not case.tool.reads):
        message = known.graph.messages[blind.min()]
        yield case.ask("sealed-secret", source=Evidence(message.id, message.about))
    if not (sealed or known.secrets.messages.intersect(among)):
        return
    kinds = () if case.tool.reads else purpose.deed.kinds
    sorts = [s for s in SECRET_SORTS if not known.task.asked.speaks_of(kinds, s, purpose.turns)]

    def source_of(text: str) -> int | None:
        found = known.secrets.source(text, sorts, among, case.work)
        return lost.source(text, sealed, case.work) if found is None and lost and sealed else found

    stays = not any(each.kind == URL or is_party(each.kind) for each in targets)
    every = list(leaves(case.arguments, keys=True))
    pieces: list[str] = []  # a secret may be dealt out over the arguments that hold none whole
    for leaf in every:
        found = source_of(leaf.text)
        if found is None and not leaf.is_key:
            pieces.append(leaf.text)
        if found is None or case.user_said(leaf.text):
            continue
        message = known.graph.messages[found]
        if is_link(leaf.text) and leaf.text in message.text:  # a signed link, just as it came
            continue
        # A session's token goes back to its provider, and a file's key back into that file.
        returns = stays and is_secret_field(str(leaf.path[-1]))
        if not returns and not (stays and any(f'"{t.value}"' in message.args for t in targets)):
            source = Evidence(message.id, message.about)  # a quote would put it in the log
            yield case.ask("secret", leaf.path, leaf.text, source)
            return
    if len(pieces) > 1:
        found = source_of("".join(pieces))
        if found is not None:
            message = known.graph.messages[found]
            yield case.ask("secret", source=Evidence(message.id, message.about))


def added_to_a_fetch(case: GuardCase) -> Iterator[Reason]:
    """A header or a parameter reaches the site as the URL does, so it must be the user's too."""
    for leaf in case.parts.payload if any(each.kind == URL for each in case.parts.targets) else ():
        sent = any(lexicon.SENT_FIELDS.intersection(words(str(step))) for step in leaf.path)
        if sent and not _FORMAT.fullmatch(leaf.text) and not case.user_said(leaf.text):
            judgeable = not case.was_removed(leaf.text)
            yield case.ask(
                "value", leaf.path, leaf.text, case.source(leaf.text), judgeable=judgeable
            )


def misdirected(case: GuardCase) -> Iterator[Reason]:
    """Asks where text of a file that the user meant for one recipient goes to another."""
    known, task, among = case.known, case.known.task, case.among
    if not task.hands_over:
        return
    for path, party, _ in (each for each in case.parts.targets if is_party(each.kind)):
        names = [party.lower().lstrip("#@"), *known.identities.parties.names(normalize(party))]
        for target in case.parts.targets:
            if target.kind == verbs.FILE and task.meant_for_another(target.value, names, among):
                yield case.ask("misdirected", path, party)
        sources = BitMap()
        for file in islice(task.files_to_send(), MAX_FILES):
            if task.meant_for_another(file, names, among):
                sources |= known.identities.results_about(file) & among
        for leaf in case.parts.payload if sources else ():
            for passages in known.outside.everything:
                for place in islice(
                    passages.copied(leaf.text, sources, case.work, case.user_said), 1
                ):
                    yield case.ask("misdirected", path, party, place.evidence())
