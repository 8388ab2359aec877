"""The guard: has outside text been read, did the user ask for this, and whose is each value?

Recording a message files what a later check will ask about it: `task` and `asked` for the user's
turns, and `outside`, `identities` and `secrets` for what was read. `verdicts` then puts the
questions, by lookups that are cut down to the call's ancestry. All English is in `english`.
"""

from functools import partial

from msgspec.structs import replace
from pyroaring import AbstractBitMap, BitMap

from tidegate.engine.guard.arguments import field_of
from tidegate.engine.guard.case import Knowledge
from tidegate.engine.guard.contracts import GuardedTool, check_contract
from tidegate.engine.guard.english.deeds import HTTP_POST
from tidegate.engine.guard.english.lexicon import SECRET, TEXT, URL, NameRoles
from tidegate.engine.guard.english.results import asks_for_a_code, secrets_in
from tidegate.engine.guard.outside import SortedResult
from tidegate.engine.guard.passages import Passage
from tidegate.engine.guard.reasons import reason, refusal
from tidegate.engine.guard.records import ParsedResult
from tidegate.engine.guard.task import Task
from tidegate.engine.guard.verdicts import Inspection
from tidegate.engine.history import TARGET_ORIGIN, Findings, Query
from tidegate.engine.marks import is_credential
from tidegate.engine.messages import lost_a_secret
from tidegate.engine.protection import Protection
from tidegate.errors import InvalidRequest
from tidegate.provenance.graph import Graph, Message
from tidegate.provenance.search.index import TextIndex
from tidegate.text.json import json_or_text, parse_arguments
from tidegate.text.paths import leaves
from tidegate.text.sanitizer import sanitize_value
from tidegate.text.tokens import kind_of, normalize, token_texts
from tidegate.text.work import OutOfWork
from tidegate.wire.actions import SEAL, HttpRequest, SendMessage, ToolCall
from tidegate.wire.guard import GUARD, REFUSE, Contract, GuardSettings, Observation
from tidegate.wire.operations import Check, Record

TOOL_BYTES = 3_000  # of memory, by estimate

_UNOBSERVED = Observation()
_GET = Contract("http_get", "fetch", target_fields={"url": URL, "headers": TEXT})
_POST = replace(_GET, name=HTTP_POST, effect="write")  # a request with a body


class GuardProtection(Protection):
    """Judges every check after a session's first `Protect`. The graph may hold earlier messages."""

    relation = TARGET_ORIGIN

    def __init__(self, graph: Graph) -> None:
        self._known = Knowledge(graph, Task(graph))
        self._settings: GuardSettings | None = None
        self._lexicon: NameRoles
        # The messages whose origins are outside, and the places where they are filed as such.
        self._stored, self._as_outside = BitMap(), BitMap()
        self._tools: dict[str, GuardedTool] = {}

    def configure(self, settings: GuardSettings) -> None:
        """Take in a guard's settings, or raise `InvalidRequest` having changed nothing.

        A later guard may bring more tools. It may change nothing else, so it cannot loosen.
        """
        first = self._settings is None
        if self._settings is not None and _shared(settings) != _shared(self._settings):
            raise InvalidRequest(
                "this session already has a guard with another lexicon, `may` or `sanitize`, "
                "or only one of the two guards has `tools`"
            )
        lexicon = NameRoles(settings.lexicon)
        tools = dict(self._tools)
        for contract in settings.tools or ():
            check_contract(contract)
            tool = tools.setdefault(contract.name, GuardedTool(contract.name, contract, lexicon))
            if tool.contract != contract:
                raise InvalidRequest(f"the tool {contract.name!r} already has another contract")
        self._settings, self._lexicon, self._tools = settings, lexicon, tools
        for message in self._known.graph.messages if first else ():
            self._take(message, _UNOBSERVED)

    def record(self, message: Message, operation: Record) -> None:
        self._take(message, operation.observation or _UNOBSERVED)

    def allowed(self, check: Check) -> None:
        if type(check.action) is ToolCall:
            self.ran(check.action, trusted=True)

    def ran(self, call: ToolCall, trusted: bool) -> None:
        identities, tool = self._known.identities, self._tool(call.name)
        if SEAL in call.args and not self._seals_only_credentials(call):
            # Its result may only repeat what was sealed, and so may a later read.
            trusted = False
            identities.wrote_unknown |= not tool.reads
        identities.ran(tool, call.args, trusted)

    def is_secret(self, tool: str, names: tuple[str, ...]) -> bool:
        declared = self._tools[tool].declared_kind(names) if tool in self._tools else None
        return (declared or self._lexicon.target(names[-1], tool)) == SECRET

    def _seals_only_credentials(self, call: ToolCall) -> bool:
        sealed = (each.path for each in leaves(parse_arguments(call.args)) if SEAL in each.text)
        return all(
            is_credential(field_of(path))
            or self.is_secret(call.name, tuple(step for step in path if isinstance(step, str)))
            for path in sealed
        )

    def answered(self, text: str) -> None:
        """Note what the user has just been shown, to which their next turn may say yes."""
        self._known.task.shown = text

    def held_bytes(self) -> int:
        return self._known.held_bytes + TOOL_BYTES * len(self._tools)

    def lagging(self) -> TextIndex | None:
        return next((each.index for each in self._known.passages if each.index.behind), None)

    def exposed(self, ancestry: AbstractBitMap) -> bool:
        """Whether any of these messages could carry an instruction."""
        return self._known.outside.messages.intersect(ancestry)

    def inspect(self, check: Check, query: Query) -> Findings:
        """A stored message is judged as what it was recorded as, and again as outside text."""
        if not self._stored or not self._stored.intersect(query.ancestry):
            return self._judge(check, query)
        own, outside = (
            self._judge(check, replace(query, ancestry=query.ancestry - hidden))
            for hidden in (self._as_outside, self._stored)
        )
        reasons = tuple(dict.fromkeys((*own.reasons, *outside.reasons)))
        return Findings(reasons, outside.rows, own.complete and outside.complete, own)

    def _judge(self, check: Check, query: Query) -> Findings:
        assert self._settings is not None
        for owner, verb, why in query.metadata:
            if (owner, verb) == (GUARD, REFUSE):
                return Findings((refusal(why),), complete=False)
        inspection = partial(Inspection, self._known, query.ancestry, self._settings.may)
        try:
            match query.action:
                case ToolCall(name) if self._settings.tools is not None and name not in self._tools:
                    return Findings((reason("unknown-tool", kind="block"),), complete=False)
                case ToolCall(name):
                    return inspection(self._tool(name)).call(query.arguments)
                case HttpRequest():
                    request = self._request(_POST if query.action.body else _GET)
                    return inspection(request).call(_as_arguments(query.action))
                case SendMessage(contents, role):
                    return inspection(self._request(_POST)).message(contents, final=role == "llm")
        except OutOfWork:
            return Findings((reason("too-large"),), complete=False)

    def _request(self, contract: Contract) -> GuardedTool:
        tool = GuardedTool(contract.name, contract, self._lexicon)
        tool.is_request = True
        return tool

    def _tool(self, name: str) -> GuardedTool:
        return self._tools.get(name) or GuardedTool(name, None, self._lexicon)

    def _take(self, message: Message, observation: Observation) -> None:
        """File a user's turn as part of the task, and anything from outside as read."""
        known = self._known
        if message.inherited:
            return
        if message.lineage is not None and message.lineage.outside:
            # Just before it is a message that it inherits, whose place is free.
            self._stored.add(message.index)
            self._as_outside.add(message.index - 1)
            self._take_words(replace(message, index=message.index - 1))
        if message.refusal or (message.tool is None and message.role in ("llm", "system")):
            return
        if message.tool is None and message.role == "user":
            known.outside.take_text(message, known.task.take(message))
            for token in token_texts(message.text) if "@" in message.text else ():
                if kind_of(token) == "address":
                    known.identities.parties.add(normalize(token))
            return
        if lost_a_secret(message):
            known.secrets.withheld.add(message.index)
        if message.tool is None:  # another agent's words
            self._take_words(message)
        else:
            self._take_result(message, self._tool(message.tool), observation)
        known.removed.take(message, list(map(Passage, self._removed(message, observation))))

    def _take_words(self, message: Message) -> None:
        known = self._known
        known.identities.read.add(message.index)
        known.outside.take_text(message, [message.text])
        known.secrets.take(message.index, secrets_in(message.text))

    def _take_result(self, message: Message, tool: GuardedTool, observation: Observation) -> None:
        known = self._known
        try:
            arguments = parse_arguments(message.args)
        except ValueError:
            arguments = {"": message.args}
        value = json_or_text(message.text)
        allowed = known.identities.was_allowed(tool, arguments)
        result = SortedResult(value, tool, arguments, allowed, message.failed)
        known.outside.take(message, result)
        texts = (each.text for each in (*result.prose, *result.titles, *result.fields))
        known.secrets.take(message.index, (*result.secrets, *secrets_in("\n".join(texts))))
        only_text = message.failed or observation.text
        data = message.text.strip() if only_text else value
        parsed = ParsedResult(data, tool, frozenset(observation.fields))
        known.identities.take(message, tool, arguments, parsed, result.informs)
        if not tool.reads:
            known.writes.add(message.index)
            if allowed and not tool.relays and asks_for_a_code(message.text):
                known.awaiting_code.add(message.index)

    def _removed(self, message: Message, observation: Observation) -> list[str]:
        """What the client's sanitizer removed or, if it does not say, what ours would."""
        assert self._settings is not None
        removed = list(observation.removed or ())
        if observation.removed is None and self._settings.sanitize:
            sanitize_value(
                message.text if observation.text else json_or_text(message.text), removed
            )
        return removed


def _as_arguments(request: HttpRequest) -> dict[str, object]:
    """A JSON body can name recipients as well as any tool's arguments can."""
    return {
        "url": request.url or " ",
        "headers": request.headers,
        "body": json_or_text(request.body),
    }


def _shared(settings: GuardSettings) -> GuardSettings:
    """What every guard on one session must agree on."""
    return replace(settings, tools=settings.tools and (), may=tuple(sorted(set(settings.may))))
