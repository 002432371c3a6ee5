"""What all notifiers share: which outcomes they announce, and in which words."""

from __future__ import annotations

from collections.abc import Callable, Collection

from dataraft_dbt.errors import ConfigError, DataraftError
from dataraft_dbt.lake.records import RUN_KINDS
from dataraft_dbt.lake.results import BundleResult, RunResult

Outcome = RunResult | BundleResult
Notify = Callable[[Outcome], None]


class NotificationFailed(DataraftError):
    """The receiver did not confirm a notification. The message never holds its URL."""


def only_on(statuses: Collection[str], send: Notify) -> Notify:
    wanted = {statuses} if isinstance(statuses, str) else set(statuses)
    if not wanted <= set(RUN_KINDS):
        raise ConfigError("`on` may list only published, blocked and error.")

    def notify(outcome: Outcome) -> None:
        if outcome.status in wanted:
            send(outcome)

    return notify


def runs_of(outcome: Outcome) -> list[RunResult]:
    return [outcome] if isinstance(outcome, RunResult) else list(outcome.runs.values())


def summary(outcome: Outcome) -> str:
    """The outcome in words, with what stopped it first, since a receiver may cut the text."""
    if isinstance(outcome, RunResult):
        return str(outcome)
    runs = sorted(runs_of(outcome), key=lambda run: not run.quality.failures)
    return "\n".join([f"Bundle {outcome.bundle}: {outcome.status}.", *map(str, runs)])
