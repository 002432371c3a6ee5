"""Calling the notifiers: the caller's own, then those in the lake's settings."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from dataraft_dbt.errors import DataraftError, log, safe_cause
from dataraft_dbt.lake.lake import Lake, LakeLike, impatient, opened
from dataraft_dbt.lake.locate import LakeConfig
from dataraft_dbt.lake.results import Incident
from dataraft_dbt.lake.settings import Notice
from dataraft_dbt.ledger.revision import Revision
from dataraft_dbt.notifiers.memory import Lost, Memory
from dataraft_dbt.notifiers.outbox import Message, Outbox
from dataraft_dbt.notifiers.outcomes import NotificationFailed, Notifier, Occasion, Outcome, runs_of
from dataraft_dbt.notifiers.recall import entries_of


def tell(
    news: Sequence[Outcome],
    config: LakeConfig,
    lake: LakeLike,
    own: Callable[[Any], object] | None = None,
    folder: Path | None = None,
) -> None:
    """Call the caller's notifier and the configured ones with what each is due.

    Call it after the lake is released. `lake` is None if the news could not be stored there, and
    `folder` is dbt's target folder. A notifier that fails changes nothing else.
    """
    notifiers = [own] if isinstance(own, Notifier) else []
    notifiers += map(_notifier_of, config.notify)
    delivery = _Delivery(Memory(_file_in(folder, config) if notifiers else None), lake)
    if own and not isinstance(own, Notifier):  # it expects the result of a publication
        for outcome in (one for one in news if not isinstance(one, Incident)):
            try:
                own(outcome)
            except Exception as error:
                delivery.note_problem(outcome, error)
    for notifier, messages in delivery.plan(notifiers, news, config):
        delivery.send(notifier, messages)
    delivery.record()


class _Delivery:
    """One round of messages. The lake is open before and after they are sent, but not meanwhile."""

    def __init__(self, memory: Memory, lake: LakeLike) -> None:
        self._memory, self._lake, self._now = memory, impatient(lake), datetime.now(timezone.utc)
        self._problems: list[tuple[str, str]] = []  # by run id
        self._unsent: list[tuple[Notifier, Message]] = []

    def plan(
        self, notifiers: Sequence[Notifier], news: Sequence[Outcome], config: LakeConfig
    ) -> list[tuple[Notifier, list[Message]]]:
        """List each notifier's messages: those that were lost, the news, and reminders."""
        planned: dict[str, list[Message]] = {}
        unique = {notifier.key: notifier for notifier in reversed(notifiers)}
        if notifiers and self._lake is not None:
            try:
                with opened(self._lake) as lake:
                    self._memory.read(lake.ledger)
                    for key, notifier in unique.items():
                        outbox = Outbox(notifier, self._memory, self._now)
                        planned[key] = outbox.new(news)
                        planned[key][:0] = outbox.lost(lake)
                        planned[key] += outbox.reminders(lake)
            except DataraftError as error:
                log.warning("What the notifiers were told before could not be read: %s", error)
        for key in unique.keys() - planned.keys():
            planned[key] = Outbox(unique[key], self._memory, self._now).new(news)
        for key, notifier in unique.items():
            planned[key][:0] = Outbox(notifier, self._memory, self._now).unrecorded(config)
            planned[key].sort(key=lambda message: (not message.lost_as, message.lost_as or ""))
        return [(notifier, planned[notifier.key]) for notifier in notifiers]

    def send(self, notifier: Notifier, messages: Sequence[Message]) -> None:
        """Send the messages in order. Once the receiver is out of reach, the rest wait."""
        outage: Exception | None = None
        undelivered: set[str] = set()
        for message in messages:
            fault = outage or _try(notifier, message)
            if fault is None:
                undelivered.clear()  # they were rejected, and must not arrive after this one
                continue
            if not (isinstance(fault, NotificationFailed) and fault.is_rejection):
                outage = fault
            if message.lost_as:
                undelivered.add(message.lost_as)
            else:
                self.note_problem(message.outcome, fault)
                self._unsent.append((notifier, message))
        for key in {message.lost_as for message in messages if message.lost_as} - undelivered:
            self._memory.drop_lost(notifier, key)

    def note_problem(self, outcome: Outcome, error: Exception) -> None:
        """Log a failed notification, and list it among the problems of the outcome's runs."""
        problem = f"a notification failed: {safe_cause(error)}"
        log.warning("The outcome stands, but %s", problem)
        for run in runs_of(outcome):
            run.problems.append(problem)
            self._problems.append((run.id, problem))

    def record(self) -> None:
        """Store the failures and the memory in the lake, or else the memory in its file."""
        if not (self._problems or self._unsent or self._memory.has_changes):
            return
        if self._lake is not None:
            try:
                with opened(self._lake, write=True) as lake:
                    self._keep_unsent(lake)
                    lake.write([], self._compose)
            except DataraftError as error:
                log.warning("What the notifiers were told could not be recorded: %s", error)
            else:
                self._memory.settle(is_in_the_lake=True)
                return
        for notifier, message in self._unsent:
            Outbox(notifier, self._memory, self._now).keep_without_the_lake(
                message, _as_lost(message)
            )
        self._memory.settle(is_in_the_lake=False)

    def _keep_unsent(self, lake: Lake) -> None:
        """Add to the memory the messages that failed, as their ledger entries."""
        while self._unsent:
            notifier, message = self._unsent[0]
            hashes = tuple(entry.hash for entry in entries_of(lake.ledger, message.outcome))
            self._memory.add_lost(notifier, Lost(hashes, _as_lost(message)))
            del self._unsent[0]

    def _compose(self, revision: Revision) -> None:
        """Add the failures and the memory's changes to a revision."""
        for run, problem in self._problems:
            revision.add_event("notify_failed", run, problem)
        self._memory.add_to(revision)


def _as_lost(message: Message) -> Occasion:
    """Give the occasion with which a message that has just failed is to be sent later."""
    return replace(message.occasion, lost_at=datetime.now(timezone.utc))


def _try(notifier: Notifier, message: Message) -> Exception | None:
    """Send one message, and give what went wrong, if anything."""
    try:
        notifier.send(message.outcome, message.occasion)
    except Exception as error:
        return error
    return None


def _file_in(folder: Path | None, config: LakeConfig) -> Path | None:
    """Name the memory's file. The lakes of several dbt targets may share one target folder."""
    lake = hashlib.sha256(repr((config.target, config.namespace)).encode()).hexdigest()[:8]
    return folder / f"dataraft_notifiers_{lake}.json" if folder else None


def _notifier_of(notice: Notice) -> Notifier:
    """Make the notifier for one entry of the `notify` setting."""
    return Notifier(
        notice.on,
        partial(_announce, notice),
        address=notice.webhook or notice.slack or notice.openlineage or "",
        owners=notice.owners,
        is_alert=notice.openlineage is None,
    )


def _announce(notice: Notice, outcome: Outcome, occasion: Occasion) -> None:
    """Send an outcome to one entry of the `notify` setting."""
    # Imported here, so that a publication that tells no one loads no HTTP or TLS.
    from dataraft_dbt.notifiers.lineage import openlineage
    from dataraft_dbt.notifiers.messages import slack, webhook

    if notice.webhook is not None:
        webhook(notice.webhook).send(outcome, occasion)
    elif notice.slack is not None:
        slack(notice.slack).send(outcome, occasion)
    elif notice.openlineage is not None:
        openlineage(notice.openlineage).send(outcome, occasion)
