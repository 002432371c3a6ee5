"""What each notifier has been told of open incidents, and which of its messages were lost.

The record is in the ledger's events, which every reader can see, so it holds only hashes, assets'
names and times. While the lake is out of reach, it is a file in dbt's target folder.
"""

from __future__ import annotations

import secrets
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from dataraft_dbt.documents.paths import write_text
from dataraft_dbt.errors import DataraftError
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.ledger.revision import Revision
from dataraft_dbt.notifiers.outcomes import Notifier, Occasion

T = TypeVar("T")
_EVENT = "notifier"


class Told(Struct, frozen=True):
    """An asset's open incident: a hash of its cause, and its first and last announcement."""

    cause: str
    since: datetime
    at: datetime


class Lost(Struct, frozen=True):
    """A message that was not delivered: the hashes of its ledger entries, and its occasion."""

    entries: tuple[str, ...]
    occasion: Occasion


class Memory:
    """The record of all notifiers, with the changes that have yet to be stored."""

    def __init__(self, file: Path | None) -> None:
        self._file = file
        self._stored: dict[str, str] = {}
        self._changes: dict[str, str] = {}
        with suppress(OSError, msgspec.DecodeError):  # at worst, something is announced again
            if file:
                self._changes = msgspec.json.decode(file.read_bytes(), type=dict[str, str])

    @property
    def has_changes(self) -> bool:
        """Whether anything is not yet in the lake."""
        return bool(self._changes)

    def read(self, ledger: Ledger) -> None:
        """Add what the lake has recorded."""
        self._stored = ledger.last_events(_EVENT)

    def told(self, notifier: Notifier) -> dict[str, Told]:
        """Give the incidents that a notifier knows as open, by asset key."""
        return self._records(f"{notifier.key} told ", Told)

    def lost(self, notifier: Notifier) -> dict[str, Lost]:
        """Give a notifier's lost messages by their ids, oldest first."""
        return dict(sorted(self._records(f"{notifier.key} lost ", Lost).items()))

    def set_told(self, notifier: Notifier, asset: str, told: Told | None) -> None:
        """Note an announcement of an asset's incident, or with None that it is over."""
        self._set(f"{notifier.key} told {asset}", told)

    def add_lost(self, notifier: Notifier, lost: Lost) -> None:
        """Keep a message for the next publication to send."""
        message = f"{lost.occasion.lost_at:%Y%m%d%H%M%S%f}{secrets.token_hex(2)}"
        self._set(f"{notifier.key} lost {message}", lost)

    def drop_lost(self, notifier: Notifier, message: str) -> None:
        """Forget a lost message, which has been sent or is too old."""
        self._set(f"{notifier.key} lost {message}", None)

    def add_to(self, revision: Revision) -> None:
        """Add the changes to a revision of the lake."""
        for subject, detail in self._changes.items():
            revision.add_event(_EVENT, subject, detail)

    def settle(self, is_in_the_lake: bool) -> None:
        """Delete the file once the lake has the changes. Otherwise write them to it."""
        with suppress(OSError, DataraftError):
            if self._file and is_in_the_lake:
                self._file.unlink(missing_ok=True)
            elif self._file and self._changes:
                self._file.parent.mkdir(exist_ok=True)
                write_text(self._file, msgspec.json.encode(self._changes).decode())

    def _set(self, subject: str, record: Struct | None) -> None:
        """Change one record. An empty text stands for none."""
        self._changes[subject] = msgspec.json.encode(record).decode() if record else ""

    def _records(self, prefix: str, kind: type[T]) -> dict[str, T]:
        """Decode the records whose subject has this prefix, by the rest of that subject."""
        found = {}
        for subject, detail in (self._stored | self._changes).items():
            if detail and subject.startswith(prefix):
                with suppress(msgspec.DecodeError):
                    found[subject.removeprefix(prefix)] = msgspec.json.decode(detail, type=kind)
        return found
