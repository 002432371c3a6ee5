"""Which messages one notifier is due.

An incident is announced when it starts, when its cause changes and when it clears, with a reminder
once a day. A message that was lost goes out before the new ones.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.lake.locate import LakeConfig
from dataraft_dbt.lake.results import Incident, RunResult
from dataraft_dbt.ledger.entries import OUTCOME_KINDS
from dataraft_dbt.ledger.incidents import Hold, Switch, gist_of
from dataraft_dbt.notifiers.memory import Memory, Told, Unrecorded
from dataraft_dbt.notifiers.outcomes import Notifier, Occasion, Outcome, limited, runs_of
from dataraft_dbt.notifiers.recall import outcomes_of

_A_DAY = timedelta(hours=23, minutes=30)  # as a nightly job doesn't end at one time each night
_OLDEST_LOST, _MOST_LOST = timedelta(days=7), 200
_THE_PROJECT = ""  # in place of an asset's key, for an incident whose assets are unknown


class Message(Struct, frozen=True):
    """An outcome to send. `lost_as` is its id in the `Memory`, if it was lost before."""

    outcome: Outcome
    occasion: Occasion
    lost_as: str | None = None


class Outbox:
    """Works out one notifier's messages, and notes in the memory what they will have told it."""

    def __init__(self, notifier: Notifier, memory: Memory, now: datetime) -> None:
        self._notifier, self._memory, self._now = notifier, memory, now
        self._told = memory.told(notifier)

    def lost(self, lake: Lake) -> list[Message]:
        """Give the messages that were lost, oldest first, and forget those that are too old."""
        messages, lost = [], self._memory.lost(self._notifier)
        newest = list(lost)[-_MOST_LOST:]
        for key, one in lost.items():
            is_kept = self._is_fresh(one.occasion) and key in newest
            entries = lake.ledger.with_hashes(one.entries) if is_kept else []
            if not (outcomes := outcomes_of(lake, entries)):
                self._memory.drop_lost(self._notifier, key)
            messages += [Message(outcome, one.occasion, key) for outcome in outcomes]
        return messages

    def unrecorded(self, config: LakeConfig) -> list[Message]:
        """Give the messages that were lost while the lake was out of reach, oldest first."""
        messages = []
        for key, one in self._memory.unrecorded(self._notifier).items():
            if not self._is_fresh(one.occasion):
                self._memory.drop_lost(self._notifier, key)
                continue
            incident = Incident(
                status="held",
                assets=one.holds,
                cause=one.cause,
                database=one.database,
                adapter=one.adapter,
                label=one.label,
                config=config,
            )
            messages.append(Message(incident, one.occasion, key))
        return messages

    def _is_fresh(self, occasion: Occasion) -> bool:
        """Say whether a lost message is still worth sending."""
        return occasion.lost_at is not None and self._now - occasion.lost_at < _OLDEST_LOST

    def new(self, outcomes: Sequence[Outcome]) -> list[Message]:
        """Give the messages that these outcomes call for."""
        parts = (part for outcome in outcomes for part in self._notifier.parts_of(outcome))
        return [message for part in parts if (message := self._message(part))]

    def reminders(self, lake: Lake) -> list[Message]:
        """Give a message on each open incident that has gone unmentioned for a day."""
        due = [key for key, told in self._told.items() if self._now - told.at >= _A_DAY]
        if not due:
            return []
        lasts, known = [], set()
        for entry in lake.ledger.recent(1, OUTCOME_KINDS, due):
            # A release from before the incident shows only that the lake missed it.
            is_before = (
                entry.kind == "published" and entry.recorded_at < self._told[entry.asset_key].at
            )
            if entry.kind != "retire" and not is_before:
                lasts.append(entry)
                known.add(entry.asset_key)
        for key in set(due) - known:
            self._note(key, None)
        outcomes = outcomes_of(lake, lasts)
        parts = (part for outcome in outcomes for part in self._notifier.parts_of(outcome))
        return [message for part in parts if (message := self._message(part, is_news=False))]

    def _message(self, outcome: Outcome, is_news: bool = True) -> Message | None:
        """Give the message that an outcome of one status calls for, if any."""
        is_wanted = outcome.status in self._notifier.wanted
        if not self._notifier.is_alert:
            is_repeat = isinstance(outcome, Incident) and outcome.is_repeat
            return Message(outcome, Occasion()) if is_wanted and not is_repeat else None
        causes = _causes(outcome)
        if failing := {key: cause for key, cause in causes.items() if cause}:
            is_an_act = is_news and outcome.status == "rolled_back"
            return self._about_failures(outcome, failing, is_an_act) if is_wanted else None
        ended = {key: self._told[key] for key in (*causes, _THE_PROJECT) if key in self._told}
        if not (ended and causes):
            return Message(outcome, Occasion()) if is_wanted else None
        for key in ended:
            self._note(key, None)
        if not is_wanted and _THE_PROJECT not in ended:
            outcome = limited(outcome, lambda asset, _: asset.lower() in ended) or outcome
        since = min(told.since for told in ended.values())
        return Message(outcome, Occasion(incident="cleared", since=since))

    def _about_failures(
        self, outcome: Outcome, causes: dict[str, str], is_an_act: bool
    ) -> Message | None:
        """Give the message on assets that got no release, unless it would say nothing new today."""
        known = {key: self._told[key] for key in causes if key in self._told}
        occasion = Occasion(since=min((told.since for told in known.values()), default=None))
        if not known:
            occasion = replace(occasion, incident="started")
        elif is_an_act or {key: told.cause for key, told in known.items()} != causes:
            occasion = replace(occasion, incident="changed")
        elif any(self._now - told.at >= _A_DAY for told in known.values()):
            occasion = replace(occasion, incident="reminder")
        else:
            return None
        for key, cause in causes.items():
            self._note(key, Told(cause, known[key].since if key in known else self._now, self._now))
        return Message(outcome, occasion)

    def _note(self, asset: str, told: Told | None) -> None:
        """Note what the notifier will know of an asset."""
        self._memory.set_told(self._notifier, asset, told)
        self._told.pop(asset, None)
        self._told |= {asset: told} if told else {}

    def keep_without_the_lake(self, message: Message, occasion: Occasion) -> None:
        """Keep a failed message on holds. Forget another, so that the next try announces it."""
        outcome = message.outcome
        if isinstance(outcome, Incident) and outcome.status == "held":
            holds = tuple(one for one in outcome.assets if isinstance(one, Hold))
            place = (outcome.database, outcome.adapter, outcome.label)
            self._memory.add_lost(
                self._notifier, Unrecorded(holds, outcome.cause, *place, occasion)
            )
            return
        for key in _causes(outcome):
            self._note(key, None)


def _causes(outcome: Outcome) -> dict[str, str | None]:
    """Give, by asset key, a hash of why each asset lacks its release, or None if it has it."""
    causes: dict[str, str | None]
    if not isinstance(outcome, Incident):
        runs = (r for r in runs_of(outcome) if r.status != "published" or not r.record.is_backfill)
        causes = {run.asset.lower(): _cause_of_run(run) for run in runs}
    elif outcome.cause:
        causes = {_THE_PROJECT: gist_of(outcome.cause)}
    else:
        causes = {one.asset.lower(): _cause_of_hold(one) for one in outcome.assets}
    return {
        key: cause and hashlib.sha256(cause.encode()).hexdigest()[:8]
        for key, cause in causes.items()
    }


def _cause_of_run(run: RunResult) -> str | None:
    """Name the checks that stopped a run, without their counts. None if it was published."""
    if run.status == "published":
        return None
    day = run.business_date if run.record.is_backfill else None
    return repr((sorted((check.name, check.status) for check in run.quality.failures), day))


def _cause_of_hold(one: Hold | Switch) -> str | None:
    """Give the gist of a hold. A rollback has that of the hold which it leaves, if any."""
    if isinstance(one, Hold):
        return one.gist
    return "rolled_back" if one.hold else None
