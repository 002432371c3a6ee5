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
from dataraft_dbt.ledger.incidents import Hold
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.ledger.revision import Revision
from dataraft_dbt.notifiers.outcomes import Notifier, Occasion

T = TypeVar("T")
_EVENT = "notifier"
_IN_THE_FILE = " unrecorded "  # in the subject of a record that has text, which no reader may see


class Told(Struct, frozen=True):
    """An asset's open incident: a hash of its cause, and its first and last announcement."""

    cause: str
    since: datetime
    at: datetime


class Lost(Struct, frozen=True):
    """A message that was not delivered: the hashes of its ledger entries, and its occasion."""

    entries: tuple[str, ...]
    occasion: Occasion


class Unrecorded(Struct, frozen=True):
    """A message on holds that neither the lake nor the receiver took. It stays in the file."""

    holds: tuple[Hold, ...]
    cause: str | None
    database: str
    adapter: str
    label: str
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
        """Whether the lake or the file may have to be written."""
        return bool(self._changes) or bool(self._file and self._file.exists())

    def read(self, ledger: Ledger) -> None:
        """Add what the lake has recorded."""
        self._stored = ledger.last_events(_EVENT)

    def told(self, notifier: Notifier) -> dict[str, Told]:
        """Give the incidents that a notifier knows as open, by asset key."""
        return self._records(f"{notifier.key} told ", Told)

    def lost(self, notifier: Notifier) -> dict[str, Lost]:
        """Give a notifier's lost messages by their ids, oldest first."""
        return dict(sorted(self._records(f"{notifier.key} lost ", Lost).items()))

    def unrecorded(self, notifier: Notifier) -> dict[str, Unrecorded]:
        """Give a notifier's lost messages that only the file has, by their ids, oldest first."""
        return dict(sorted(self._records(f"{notifier.key}{_IN_THE_FILE}", Unrecorded).items()))

    def set_told(self, notifier: Notifier, asset: str, told: Told | None) -> None:
        """Note an announcement of an asset's incident, or with None that it is over."""
        self._set(f"{notifier.key} told {asset}", told)

    def add_lost(self, notifier: Notifier, lost: Lost | Unrecorded) -> None:
        """Keep a message for the next publication to send."""
        message = f"{lost.occasion.lost_at:%Y%m%d%H%M%S%f}{secrets.token_hex(2)}"
        kind = " lost " if isinstance(lost, Lost) else _IN_THE_FILE
        self._set(f"{notifier.key}{kind}{message}", lost)

    def drop_lost(self, notifier: Notifier, message: str) -> None:
        """Forget a lost message, which has been sent or is too old."""
        if not self._changes.pop(f"{notifier.key}{_IN_THE_FILE}{message}", None):
            self._set(f"{notifier.key} lost {message}", None)

    def add_to(self, revision: Revision) -> None:
        """Add the changes to a revision of the lake."""
        for subject, detail in self._changes.items():
            if not _is_for_the_file(subject):
                revision.add_event(_EVENT, subject, detail)

    def settle(self, is_in_the_lake: bool) -> None:
        """Write to the file the changes that the lake doesn't have, or delete it if it has all."""
        left = {s: d for s, d in self._changes.items() if _is_for_the_file(s) or not is_in_the_lake}
        with suppress(OSError, DataraftError):
            if self._file and left:
                self._file.parent.mkdir(exist_ok=True)
                write_text(self._file, msgspec.json.encode(left).decode())
            elif self._file:
                self._file.unlink(missing_ok=True)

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


def _is_for_the_file(subject: str) -> bool:
    """Say whether a record is an `Unrecorded`, by the word after its notifier's key."""
    return f" {subject.partition(' ')[2]}".startswith(_IN_THE_FILE)
