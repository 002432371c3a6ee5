"""What all notifiers share: which outcomes they announce, and in which words."""

from __future__ import annotations

from collections.abc import Callable, Collection

from msgspec.structs import replace

from dataraft_dbt.errors import DataraftError
from dataraft_dbt.lake.results import BundleResult, Incident, RunResult
from dataraft_dbt.lake.settings import statuses_in

Outcome = RunResult | BundleResult | Incident


class NotificationFailed(DataraftError):
    """The receiver did not confirm a notification. The message never holds its URL."""


class Notifier:
    """A callback that sends the outcomes whose status is in `on`.

    Unlike a plain callback, it is also called for holds and rollbacks.
    """

    def __init__(self, on: Collection[str], send: Callable[[Outcome], None]) -> None:
        self._wanted, self._send = statuses_in(on), send

    def __call__(self, outcome: Outcome) -> None:
        for one in _by_status(outcome):
            if one.status in self._wanted:
                self._send(one)


def runs_of(outcome: Outcome) -> list[RunResult]:
    """List the runs of an outcome. An incident has none."""
    if isinstance(outcome, BundleResult):
        return list(outcome.runs.values())
    return [outcome] if isinstance(outcome, RunResult) else []


def summary(outcome: Outcome) -> str:
    """Word an outcome with its failures first, since a receiver may cut the text short."""
    if not isinstance(outcome, BundleResult):
        return str(outcome)
    runs = sorted(runs_of(outcome), key=lambda run: not run.quality.failures)
    what = ", ".join(outcome.runs) if outcome.is_partial else f"Bundle {outcome.bundle}"
    title = f"{what}: {outcome.status}."
    return "\n".join([title, *map(str, runs), *(f"note: {note}" for note in outcome.notes)])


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
