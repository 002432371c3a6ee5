"""The ledger's tables, and the steps in an asset's history that their rows hold."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime, timezone
from typing import Any, Literal, TypeGuard

from msgspec import Struct
from msgspec.structs import asdict

from dataraft_dbt.engines.relations import Relation, Table
from dataraft_dbt.sql.text import Cell, Row
from dataraft_dbt.sql.types import Field

RunStatus = Literal["published", "blocked", "error"]
RUN_KINDS = ("published", "blocked", "error")
OUTCOME_KINDS = (*RUN_KINDS, "held", "rollback", "retire")  # those that give an asset its status
ReplaceKind = Literal["erase", "restore"]
REPLACE_KINDS = ("erase", "restore")
READERS_EVENT = "readers"
LAKE_READERS = ""  # the subject of such an event, where it is not an asset's key
COLUMNS = (
    "asset_key", "seq", "asset", "kind", "recorded_at", "actor", "run", "current_release",
    "row_count", "business_date", "bundle", "bundle_name", "version", "idempotency_key", "origin",
    "built_at", "tag", "reason", "previous_hash", "hash", "body",
)  # fmt: skip


class Entry(Struct, frozen=True, kw_only=True):
    """What every kind of entry has. A `Revision` fills in the fields that have defaults here.

    Attributes:
        asset_key: The asset's name in lower case.
        seq: The place in the asset's history, from 1. Order comes from this, never from clocks.
        current_release: What consumers see once this entry is committed.
        hash: Covers every other column, and through `previous_hash` all before.
    """

    asset: str
    kind: str
    current_release: str | None
    asset_key: str = ""
    seq: int = 0
    recorded_at: datetime = datetime.min.replace(tzinfo=timezone.utc)
    actor: str = ""
    previous_hash: str | None = None
    hash: str = ""


class RunEntry(Entry, frozen=True, kw_only=True):
    """The entry of a run. Its body is the marker, and `origin` names the node and its relation."""

    kind: RunStatus
    run: str
    row_count: int
    business_date: date | None
    bundle: str | None
    bundle_name: str | None
    version: str
    idempotency_key: str | None
    origin: str
    built_at: datetime

    @property
    def became_current(self) -> bool:
        """Whether the run became the current release, unlike a backfill or a blocked run."""
        return self.run == self.current_release


class HoldEntry(Entry, frozen=True, kw_only=True):
    """A failure of dbt kept the asset from its checks. Its body is the `Hold`."""

    kind: Literal["held"] = "held"
    origin: str
    built_at: datetime
    reason: str


class SwitchEntry(Entry, frozen=True, kw_only=True):
    """The entry of a rollback to the release `run`, or of that release's retirement."""

    kind: Literal["rollback", "retire"]
    run: str
    reason: str | None
    bundle: str | None = None
    bundle_name: str | None = None


class TagEntry(Entry, frozen=True, kw_only=True):
    """The entry that puts a tag on the release `run`, or takes it off."""

    kind: Literal["tag", "untag"]
    run: str
    tag: str


class PruneEntry(Entry, frozen=True, kw_only=True):
    """The entry that records that the rows of `run` were dropped."""

    kind: Literal["prune"] = "prune"
    run: str


class ReplaceEntry(Entry, frozen=True, kw_only=True):
    """The rows of `run` are in other parts from here on. Its body is the `Replacement`."""

    kind: ReplaceKind
    run: str
    row_count: int
    reason: str | None


class ViewEntry(Entry, frozen=True, kw_only=True):
    """The asset's stable view has another name from here on, or has replaced a user's table.

    `tag` is that name, as a JSON array of its schema and the view.
    """

    kind: Literal["view"] = "view"
    tag: str
    reason: str

    @property
    def view(self) -> Relation:
        """The name of the stable view."""
        return Relation(*json.loads(self.tag))


_CLASSES: dict[str, type[Entry]] = {
    **dict.fromkeys(RUN_KINDS, RunEntry),
    **dict.fromkeys(("rollback", "retire"), SwitchEntry),
    **dict.fromkeys(("tag", "untag"), TagEntry),
    **dict.fromkeys(REPLACE_KINDS, ReplaceEntry),
    "held": HoldEntry,
    "prune": PruneEntry,
    "view": ViewEntry,
}


def entry_of(row: Sequence[Any]) -> Entry:
    """Make an entry of a row of the table `entries`, with or without its body."""
    cells = dict(zip(COLUMNS, row, strict=False))
    for name in ("recorded_at", "built_at"):
        cells[name] = cells[name] and cells[name].replace(tzinfo=timezone.utc)
    kind = _CLASSES.get(cells["kind"], Entry)
    return kind(**{name: cells[name] for name in kind.__struct_fields__})


def is_stopped_run(entry: Entry) -> TypeGuard[RunEntry]:
    """Say whether an entry records a run that was not published."""
    return isinstance(entry, RunEntry) and entry.kind != "published"


def cells_of(entry: Entry, body: str | None = None) -> dict[str, Any]:
    """Give an entry as a row, by column. The columns that its kind lacks are None."""
    return dict.fromkeys(COLUMNS) | asdict(entry) | {"body": body}


def hash_of(row: Row) -> str:
    """Compute the `hash` of a row of `entries`. Stored hashes depend on this exact spelling."""

    def spelled(cell: Cell) -> Cell:
        if isinstance(cell, datetime):
            return f"timestamp '{cell.replace(tzinfo=None).isoformat(' ', 'microseconds')}'"
        return f"date '{cell.isoformat()}'" if isinstance(cell, date) else cell

    covered = [spelled(cell) for name, cell in zip(COLUMNS, row, strict=True) if name != "hash"]
    return hashlib.sha256(json.dumps(covered).encode()).hexdigest()


FORMAT = 2
# A ledger gets this with its first `ViewEntry`. Earlier versions would switch the wrong view.
FORMAT_WITH_VIEWS = 3

_NOT_TEXT = {
    "format": "bigint",
    "seq": "bigint",
    "row_count": "bigint",
    "business_date": "date",
    "created_at": "timestamp",
    "recorded_at": "timestamp",
    "built_at": "timestamp",
}


class Tables:
    """The ledger's tables and views. `events` holds what is no part of an asset's history."""

    def __init__(self, ledger: str, store: str, named: Callable[[str], str]) -> None:
        """`named` folds a table's name as the engine does."""
        self.lake = _table(
            ledger, named("lake"), ["format", "lake_id", "created_at"], key=("format",)
        )
        self.entries = _table(ledger, named("entries"), COLUMNS, key=("asset_key", "seq"))
        self.events = _table(ledger, named("events"), ["recorded_at", "kind", "subject", "detail"])
        self.samples = _table(store, named("samples"), ["run", "body"], is_history=False)
        self.current_releases = Relation(ledger, named("current_releases"))
        self.readable_entries = Relation(ledger, named("readable_entries"))
        self.hidden_assets = Relation(ledger, named("hidden_assets"))

    def __iter__(self) -> Iterator[Table]:
        return iter([self.lake, self.entries, self.events, self.samples])


def _table(
    schema: str,
    name: str,
    columns: Sequence[str],
    key: tuple[str, ...] = (),
    is_history: bool = True,
) -> Table:
    """Describe one of the ledger's tables by its columns and its key."""
    fields = tuple(Field(column, _NOT_TEXT.get(column, "varchar")) for column in columns)
    return Table(relation=Relation(schema, name), columns=fields, key=key, is_history=is_history)
