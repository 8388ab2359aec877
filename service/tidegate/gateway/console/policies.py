"""The operator's policies: what is in force, its source and history, and how a shadow differs."""

import asyncio
from difflib import unified_diff
from itertools import islice

from tidegate.audit.page.pieces import JsonObject, label, shown
from tidegate.client.admin import Admin
from tidegate.gateway.signing import SignedRequest
from tidegate.text.json import to_json
from tidegate.text.masking import mask
from tidegate.wire.base import Strict
from tidegate.wire.masking import masked
from tidegate.wire.rollouts import Published, StoredRevision

SourceFiles = dict[str, list[str]]


class PolicyWanted(Strict, frozen=True):
    """No `name` is the floor. `revision` is shown in place of the one in force."""

    name: str | None = None
    revision: str = ""


async def listing(caller: SignedRequest, _: Strict) -> list[JsonObject]:
    found = await Admin(caller.client).policies()
    return [
        {
            "name": name,
            "title": label(name or ""),
            "live": _published(found.live(name)),
            "shadow": _published(found.shadow(name)),
        }
        for name in (None, *sorted(found.named | found.shadows))
    ]


async def policy(caller: SignedRequest, wanted: PolicyWanted) -> JsonObject:
    admin = Admin(caller.client)
    found, past = await admin.policies(), await admin.history(wanted.name)
    live, shadow = found.live(wanted.name), found.shadow(wanted.name)
    in_force, on_trial = (each.revision if each else "" for each in (live, shadow))
    chosen = wanted.revision or in_force
    sources: dict[str, SourceFiles] = {"": {}}
    for revision in {in_force, on_trial, chosen} - {""}:
        sources[revision] = await asyncio.to_thread(_files, await admin.revision(revision))
    return {
        "title": label(wanted.name or ""),
        "live": _published(live),
        "shadow": _published(shadow),
        "history": list(map(_published, reversed(past.changes))),
        "revision": chosen,
        "files": list(sources[chosen].items()),
        "changes": shadow and await asyncio.to_thread(_diff, sources[in_force], sources[on_trial]),
    }


def _published(each: Published | None) -> JsonObject | None:
    if each is None:
        return None
    return {"revision": each.revision, "by": each.by, "time": each.time, "how": each.how}


def _files(stored: StoredRevision) -> SourceFiles:
    source, facts = stored.source, masked({"metadata": stored.metadata})["metadata"]
    texts = {"Source": source.text} | {f"Included: {n}": t for n, t in source.includes.items()}
    if facts:
        texts["Metadata"] = "\n".join(map(to_json, facts))
    return {
        label(mask(name)): list(map(shown, mask(text).replace("\r\n", "\n").rstrip().split("\n")))
        for name, text in texts.items()
    }


def _diff(old: SourceFiles, new: SourceFiles) -> list[tuple[str, list[str]]]:
    changes = {
        name: list(islice(unified_diff(old.get(name, []), new.get(name, []), lineterm=""), 2, None))
        for name in new | old
    }
    return [(name, lines) for name, lines in changes.items() if lines]
