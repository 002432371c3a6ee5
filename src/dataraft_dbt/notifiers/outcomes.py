"""What all notifiers share: which outcomes they announce, and in which words."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Collection
from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.display import some_of
from dataraft_dbt.errors import DataraftError
from dataraft_dbt.lake.results import BundleResult, Incident, RunResult, failures_first
from dataraft_dbt.lake.settings import owners_in, statuses_in

Outcome = RunResult | BundleResult | Incident
_HEADLINES = {
    "changed": "The incident that began at {} has changed.",
    "reminder": "Reminder: the incident that began at {} is still open.",
    "cleared": "Cleared: the incident that began at {} is over.",
}


class NotificationFailed(DataraftError):
    """The receiver did not confirm a notification. The message never holds its URL.

    Attributes:
        is_rejection: Whether the receiver refused the message, so that another try won't help.
    """

    is_rejection = False


class Occasion(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Why a message is sent now.

    Attributes:
        incident: What it says of an incident, if it is about one.
        since: When that incident was first announced.
        lost_at: When its first delivery failed, if it is sent late.
    """

    incident: Literal["started", "changed", "reminder", "cleared"] | None = None
    since: datetime | None = None
    lost_at: datetime | None = None

    def headlines(self) -> list[str]:
        """Give the lines that go before the outcome's own text."""
        lines = [f"Sent late: this is from {self.lost_at:%F %R} UTC."] if self.lost_at else []
        if self.since and self.incident in _HEADLINES:
            lines.append(_HEADLINES[self.incident].format(f"{self.since:%F %R} UTC"))
        return lines


class Notifier:
    """The kind of `notify` callback that `webhook`, `slack` and `openlineage` return.

    Unlike a plain function, it also hears of held assets, and gets again the messages that it
    missed.

    Args:
        on: The statuses to announce. `blocked` includes `held`.
        send: Delivers one message, or raises. It is given the outcome, and why that is sent now.
        address: Tells this receiver from others. The lake records only a short hash of it.
        owners: Announce only the assets of these owners. None announces all assets.
        is_alert: Whether people read it. If so, an incident that goes on is announced once a day.

    Attributes:
        key: The name under which the lake records what this notifier has been told.
    """

    def __init__(
        self,
        on: Collection[str],
        send: Callable[[Outcome, Occasion], None],
        *,
        address: str,
        owners: Collection[str] | None = None,
        is_alert: bool = True,
    ) -> None:
        self.wanted, self._owners = statuses_in(on), owners_in(owners)
        self.send, self.is_alert = send, is_alert
        # Readers can see the key, so it leaves out any login, and is too short to prove a guess.
        identity = (address.rpartition("@")[2], sorted(self.wanted), sorted(self._owners or ()))
        self.key = hashlib.sha256(repr((identity, is_alert)).encode()).hexdigest()[:8]

    def __call__(self, outcome: Outcome) -> None:
        for one in self.parts_of(outcome):
            if one.status in self.wanted:
                self.send(one, Occasion())

    def parts_of(self, outcome: Outcome) -> list[Outcome]:
        """Split an outcome into one for each status, with only the assets of the owners."""
        if self._owners is None:
            return _by_status(outcome)
        owners = self._owners
        parts = (
            limited(one, lambda _, owner: _is_among(owner, owners)) for one in _by_status(outcome)
        )
        return [part for part in parts if part]


def _is_among(owner: str | None, owners: Collection[str]) -> bool:
    """Say whether an asset's owner, or one of those that it lists, is among these."""
    names = [owner, *re.split("[,<>]", owner)] if owner else []
    return any(name.strip().casefold() in owners for name in names)


def limited(outcome: Outcome, keeps: Callable[[str, str | None], bool]) -> Outcome | None:
    """Give an outcome with only the assets that `keeps`, by name and owner. None if it has none."""
    if isinstance(outcome, RunResult):
        return outcome if keeps(outcome.asset, outcome.record.owner) else None
    if isinstance(outcome, BundleResult):
        runs = {name: run for name, run in outcome.runs.items() if keeps(name, run.record.owner)}
        failed = [name for name, run in outcome.runs.items() if run.quality.failures]
        is_unexplained = failed and runs.keys().isdisjoint(failed)
        notes = [f"checks failed on {some_of(failed)}."] if is_unexplained else []
        return replace(outcome, runs=runs, notes=[*notes, *outcome.notes]) if runs else None
    assets = [one for one in outcome.assets if keeps(one.asset, one.owner)]
    return replace(outcome, assets=assets) if assets or outcome.cause else None


def runs_of(outcome: Outcome) -> list[RunResult]:
    """List the runs of an outcome. An incident has none."""
    if isinstance(outcome, BundleResult):
        return list(outcome.runs.values())
    return [outcome] if isinstance(outcome, RunResult) else []


def summary(outcome: Outcome, occasion: Occasion) -> str:
    """Word an outcome with its failures first, since a receiver may cut the text short."""
    if not isinstance(outcome, BundleResult):
        return "\n".join([*occasion.headlines(), str(outcome)])
    runs = failures_first(outcome)
    what = ", ".join(outcome.runs) if outcome.is_partial else f"Bundle {outcome.bundle}"
    title = f"{what}: {outcome.status}."
    notes = [f"note: {note}" for note in outcome.notes]
    return "\n".join([*occasion.headlines(), title, *map(str, runs), *notes])


def _by_status(outcome: Outcome) -> list[Outcome]:
    """Split a partial publication into one outcome for each status. Leave others whole.

    Its holds are left out, because they are announced as an `Incident`.
    """
    if not isinstance(outcome, BundleResult) or not outcome.is_partial:
        return [outcome]
    alike: dict[str, dict[str, RunResult]] = {}
    for asset, run in outcome.runs.items():
        alike.setdefault(run.status, {})[asset] = run
    return [replace(outcome, runs=runs, held={}) for runs in alike.values()]
