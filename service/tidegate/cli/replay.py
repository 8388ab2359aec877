"""`tidegate replay`: try another policy on recorded sessions."""

import json
import shlex
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from msgspec import Struct, field

from tidegate.audit.logs import fetch_revisions, fetch_versions
from tidegate.audit.replay import Replayed, Trial, replay
from tidegate.audit.terminal import call_line
from tidegate.audit.words import counted
from tidegate.cli.connecting import tenant_of, with_admin
from tidegate.cli.data import given_data
from tidegate.cli.logs import for_each_log, session_ids
from tidegate.cli.options import (
    DataOption,
    ExtraFunctorsOption,
    JsonOption,
    ProfileOption,
    RevealOption,
    SessionsArgument,
    SettingsOption,
)
from tidegate.cli.output import print_array, print_lines
from tidegate.cli.spool import Spool
from tidegate.cli.worker import operator_functors
from tidegate.client.admin import Admin
from tidegate.client.loading import load_policy
from tidegate.engine.datasets import Reading, misfit
from tidegate.engine.policy import compile_policy
from tidegate.errors import InvalidRequest
from tidegate.wire.decision import Decision
from tidegate.wire.log import Event
from tidegate.wire.masking import masked, masked_decision, secrets_in_log

app = typer.Typer()


class ReplayReport(Struct):
    """What `replay` found. `failed` names the sessions that it could not replay.

    `doubtful` lists the decisions that come out otherwise, but were replayed on secrets' digests.
    `unread` counts the other checks with secrets, of which a new policy has seen only the digests.
    """

    sessions: int = 0
    decisions: int = 0
    unread: int = 0
    doubtful: Spool[str] = field(default_factory=lambda: Spool(str))
    changes: Spool[Replayed] = field(default_factory=lambda: Spool(Replayed))
    failed: list[str] = field(default_factory=list)


@app.command("replay")
def replay_command(
    sessions: SessionsArgument = None,
    policy: Annotated[
        Path | None, typer.Option(help="Try this in place of each session's own policy.")
    ] = None,
    floor: Annotated[Path | None, typer.Option(help="Try this in place of the floor.")] = None,
    using: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Only sessions with this policy, as `sessions list` names it."
        ),
    ] = None,
    data: DataOption = None,
    functors: ExtraFunctorsOption = None,
    settings: SettingsOption = None,
    reveal: RevealOption = False,
    profile: ProfileOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show which recorded decisions another policy would change. Exits 1 if any would."""
    if sessions and using is not None:
        raise InvalidRequest("name sessions by their ids or with --using, not both")
    trial = Trial(
        tenant_of(profile),
        load_policy(policy) if policy else None,
        load_policy(floor) if floor else None,
        functors=operator_functors(functors, settings),
        data=given_data(data),
    )
    tried = filter(None, (trial.policy, trial.floor))
    # Compiled here, for one diagnostic and not one for each session.
    readings = [
        r for source in tried for r in compile_policy(source, trial.functors, new=True).readings
    ]

    report = ReplayReport()

    async def run(admin: Admin) -> None:
        await _fetch_unread(admin, readings, trial)
        named = list(dict.fromkeys(sessions or ()))
        ids = named or await session_ids(admin, lambda s: using in (None, s.policy))
        work = partial(_replay_one, admin, trial, report, reveal)
        report.failed = await for_each_log(admin, ids, "replaying", work, reveal=True)

    with_admin(profile, run)
    if as_json:
        counts = f'{{"sessions":{report.sessions},"decisions":{report.decisions},'
        counts += f'"doubtful":{len(report.doubtful)},"unread":{report.unread},"changes":'
        print_array(report.changes, counts, f',"failed":{json.dumps(report.failed)}}}')
    else:
        print_lines(_report_lines(report))
    if not report.decisions and not report.failed:
        raise InvalidRequest("there was no decision to replay")  # which is not "nothing changes"
    raise typer.Exit(2 if report.failed else 1 if report.changes else 0)


async def _fetch_unread(admin: Admin, readings: list[Reading], trial: Trial) -> None:
    """Where a decision read no version of a set, the tried policy reads the one in force."""
    names = {reading.data for reading in readings} - trial.data.keys()
    for name, info in (await admin.data_sets()).items() if names else ():
        if name in names:
            trial.unread[name] = trial.versions[info.version] = await admin.read_data(info.version)
    if mistake := misfit(readings, {**trial.unread, **trial.data}):
        raise InvalidRequest(f"{mistake}. Give its rows with --data")


async def _replay_one(
    admin: Admin,
    trial: Trial,
    report: ReplayReport,
    reveal: bool,
    session: str,
    events: list[Event],
) -> None:
    """Policies decide on the log as it is, and only what is reported is masked."""
    await fetch_revisions(admin, session, events, trial.published)
    await fetch_versions(admin, events, trial.versions, trial.data)
    secrets_of = secrets_in_log(events)
    for each in replay(session, events, trial):
        report.decisions += 1
        if each.doubtful is not None:
            shift = f"{_outcome(each.before)} -> {_outcome(each.doubtful)}"
            report.doubtful.add(f"{shift}?  {shlex.quote(each.before.id)}")
        elif each.check.sealed and (trial.policy or trial.floor or trial.data):
            report.unread += 1
        if each.changed and reveal:
            report.changes.add(each)
        elif each.changed:
            both = (masked_decision(d, each.check, secrets_of) for d in (each.before, each.after))
            report.changes.add(Replayed(masked(each.check), each.time, *both))
    report.sessions += 1


def _report_lines(report: ReplayReport) -> Iterator[str]:
    for change in report.changes:
        yield f"{_before_and_after(change)}  {shlex.quote(change.before.id)}"
        yield f"  {call_line(change.check.action)}"
        now, was = change.after.denial_reasons, change.before.denial_reasons
        yield from (f"  - {text}" for text in was if text not in now)
        yield from (f"  + {text}" for text in now if text not in was)
        yield ""
    yield from report.doubtful
    shifts = Counter(map(_before_and_after, report.changes)).most_common()
    summary = (
        f"{len(report.changes):,} of {counted(report.decisions, 'decision')} "
        f"in {counted(report.sessions, 'session')} would change"
    )
    yield ": ".join(filter(None, (summary, ", ".join(f"{n:,} {shift}" for shift, n in shifts))))
    if report.doubtful:
        more = counted(len(report.doubtful), "decision")
        yield f"{more} marked ? may change or not: the log has only digests of their secrets"
    if report.unread:
        more = counted(report.unread, "decision")
        yield f"{more} had secrets, which a new rule cannot read here: try it as a shadow"
    if report.failed:
        yield f"{counted(len(report.failed), 'session')} could not be replayed"


def _before_and_after(change: Replayed) -> str:
    return f"{_outcome(change.before)} -> {_outcome(change.after)}"


def _outcome(decision: Decision) -> str:
    transforms = " and ".join(decision.transform_ids)
    return f"{decision.verdict} with {transforms}" if transforms else decision.verdict
