"""Calling the notifiers: the caller's own, then those in the lake's settings."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from dataraft_dbt.errors import DataraftError, log, safe_cause
from dataraft_dbt.lake.lake import opened
from dataraft_dbt.lake.locate import LakeConfig
from dataraft_dbt.lake.results import Incident
from dataraft_dbt.lake.settings import Notice
from dataraft_dbt.ledger.revision import Revision
from dataraft_dbt.notifiers.outcomes import Notifier, Outcome, runs_of


def tell(outcome: Outcome, config: LakeConfig, own: Callable[[Any], object] | None = None) -> None:
    """Call the caller's notifier and the configured ones with an outcome.

    Call it after the lake is released. A notifier that raises is recorded, and changes nothing
    else.
    """
    if isinstance(outcome, Incident) and not isinstance(own, Notifier):
        own = None  # a plain callback expects the result of a publication
    configured = [Notifier(notice.on, partial(_announce, notice)) for notice in config.notify]
    notifiers: list[Callable[[Any], object]] = [own, *configured] if own else [*configured]
    for notify in notifiers:
        try:
            notify(outcome)
        except Exception as error:
            _record_failure(outcome, f"a notification failed: {safe_cause(error)}")


def _announce(notice: Notice, outcome: Outcome) -> None:
    """Send an outcome to one entry of the `notify` setting."""
    # Imported here, so that a publication that tells no one loads no HTTP or TLS.
    from dataraft_dbt.notifiers.lineage import openlineage
    from dataraft_dbt.notifiers.messages import slack, webhook

    if notice.webhook is not None:
        webhook(notice.webhook)(outcome)
    elif notice.slack is not None:
        slack(notice.slack)(outcome)
    elif notice.openlineage is not None:
        openlineage(notice.openlineage)(outcome)


def _record_failure(outcome: Outcome, problem: str) -> None:
    """Log a failed notification, and record it in the ledger if that is possible."""
    log.warning("The outcome stands, but %s", problem)
    if not (runs := runs_of(outcome)):
        return

    def compose(revision: Revision) -> None:
        for run in runs:
            revision.add_event("notify_failed", run.id, problem)

    for run in runs:
        run.problems.append(problem)
    try:
        with opened(runs[0].lake, write=True) as lake:
            lake.write([], compose)
    except DataraftError as error:
        log.warning("That could not be recorded: %s", error)
