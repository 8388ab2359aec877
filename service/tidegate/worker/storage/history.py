"""Who put each revision of a named policy, or of the floor, in force.

The latest change is in the tenant's configuration, and is copied here before another replaces it.
So a change is one write, and whatever is cut short, the history has all that was in force and
nothing else.
"""

from msgspec.structs import replace

from tidegate.wire import subjects
from tidegate.wire.rollouts import PolicyHistory, Published
from tidegate.worker.storage.jetstream import Storage, Versioned
from tidegate.worker.storage.registry import Configuration

MAX_CHANGES = 100  # of one policy; they are one message, of about 20 KB


class _Earlier(Versioned, frozen=True):
    changes: tuple[Published, ...] = ()


async def read(
    storage: Storage, tenant: str, configuration: Configuration, name: str | None
) -> PolicyHistory:
    earlier, _ = await storage.load(subjects.policy_history(tenant, name), _Earlier)
    if (latest := _latest(configuration, name)) is None:
        return PolicyHistory(earlier.changes)
    changes = _with(earlier.changes, latest)
    changes = changes[: changes.index(latest) + 1]  # any more came after that configuration
    return PolicyHistory(changes, _previous(changes))


async def keep_latest(
    storage: Storage, tenant: str, configuration: Configuration, name: str | None
) -> None:
    if latest := _latest(configuration, name):
        await storage.update(
            subjects.policy_history(tenant, name),
            _Earlier,
            lambda old, _: replace(old, changes=_with(old.changes, latest)),
        )


def _latest(configuration: Configuration, name: str | None) -> Published | None:
    floor = configuration.floor or configuration.floor_cleared
    latest = floor if name is None else configuration.named.get(name)
    return latest and replace(latest, metadata=())  # the stored revision has it


def _with(changes: tuple[Published, ...], latest: Published) -> tuple[Published, ...]:
    return changes if latest in changes else (*changes, latest)[-MAX_CHANGES:]


def _previous(changes: tuple[Published, ...]) -> str:
    """Each rollback goes further back, so that a second never restores what the first took out."""
    standing: list[str] = []
    for change in changes:
        if change.how == "rollback" and change.revision in standing:
            while standing[-1] != change.revision:
                standing.pop()
        elif standing[-1:] != [change.revision]:
            standing.append(change.revision)
    return standing[-2] if len(standing) > 1 else ""
