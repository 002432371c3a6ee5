"""What a commit has to do once it has won, written down first so that anyone can do it.

The names of a writer's things in the store say whose they are, and for which entry.
"""

from __future__ import annotations

import base64
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.errors import NotFound
from dataraft_dbt.engines.names import CANDIDATE, RELAY, RELEASE_SUFFIX, short_hash
from dataraft_dbt.engines.relations import Access, Change, Comments, Deletion, Relation, Table, View
from dataraft_dbt.engines.staged import Action, StagedEngine, ViewDefinition
from dataraft_dbt.errors import LakeError

Fate = Literal["open", "won", "lost"]

STAGED_CANDIDATE = re.compile(
    CANDIDATE + r"(?P<asset>\w{12})_(?P<seq>\d+)_(?P<token>[0-9a-f]{12})\w+"
)
RELAY_NAME = re.compile(RELAY + r"(?P<asset>\w{12})_(?P<seq>\d+)_[0-9a-f]{12}")
_NOTE_NAME = re.compile(r"pending_[0-9a-f]{12}")


class Claim(Struct, frozen=True):
    """An entry's place in the ledger, and the hash that shows the entry there to be ours."""

    asset: str
    seq: int
    hash: str


class Handover(Struct, frozen=True):
    """An asset's stable view as of its entry `seq`. With no `relay`, the view goes.

    Attributes:
        asset: What its relays are named after. Earlier versions went by the view's name.
        kept: The new name of the user's table that the view replaces.
        moved_from: The asset's earlier stable view, whose readers it gets.
    """

    view: Relation
    seq: int
    relay: str | None
    comments: Comments = Comments()
    columns: tuple[str, ...] = ()
    asset: str = ""
    kept: Relation | None = None
    moved_from: Relation | None = None

    @property
    def asset_hash(self) -> str:
        """What stands for the asset in the names of its relays."""
        return short_hash(self.asset or self.view.name)


class Shown(Struct, frozen=True):
    """A view over one whole part, as a note records it."""

    view: Relation
    part: str
    columns: tuple[str, ...]
    comments: Comments = Comments()

    @classmethod
    def of(cls, view: View) -> Shown:
        """Note what a view is to show: its part, its columns and its comments."""
        [piece] = view.snapshot.slices
        columns = tuple(field.name for field in view.snapshot.fields)
        return cls(view.relation, piece.part.table, columns, view.comments)


class Note(Struct, frozen=True, kw_only=True):
    """What one commit must do once it has won. It is stored as the view `pending_<token>` until
    then.

    Attributes:
        added: Rows that were inserted ahead of the commit, and go if it loses.
        access: For the views that it makes, and their parts.
        reused: The parts of earlier releases that its new releases have too.
    """

    token: str
    claims: tuple[Claim, ...]
    candidates: tuple[str, ...]
    added: tuple[Deletion, ...]
    switches: tuple[Handover, ...]
    views: tuple[Shown, ...]
    drop_views: tuple[Relation, ...]
    drop_parts: tuple[Relation, ...]
    deleted: tuple[Deletion, ...]
    access: Access = msgspec.field(default_factory=Access)
    reused: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """The note's name in the store."""
        return f"pending_{self.token}"


def candidate_name(asset: str, seq: int, token: str, number: int) -> str:
    """Name a candidate that only the writer `token` can commit, as the entry `seq` of `asset`."""
    return f"{CANDIDATE}{short_hash(asset)}_{seq}_{token}{number:04x}"


def note_of(change: Change, entries: Table, token: str) -> Note:
    """Write down what must follow a change's commit."""
    columns = [column.name for column in entries.columns]
    rows: list[dict[str, Any]] = [
        dict(zip(columns, r, strict=True)) for r in change.insert[entries]
    ]
    views = {view.relation: view for view in change.views}
    switches = {}
    for view, place in change.stable.items():
        if view in views:
            shown = Shown.of(views[view])
            switches[view] = Handover(
                view,
                place.seq,
                relay=f"{RELAY}{short_hash(place.asset)}_{place.seq}_{token}",
                comments=shown.comments,
                columns=shown.columns,
                asset=place.asset,
                kept=change.set_aside.get(view),
                moved_from=change.moved.get(view),
            )
        elif view in change.drop_views:
            switches[view] = Handover(view, place.seq, None, asset=place.asset)
    # An asset's first and last entries stand for those between, of which a restore has many.
    claims = [Claim(row["asset_key"], row["seq"], row["hash"]) for row in rows]
    ends = ({claim.asset: claim for claim in order}.values() for order in (claims[::-1], claims))
    kept = set().union(*ends)
    return Note(
        token=token,
        claims=tuple(claim for claim in claims if claim in kept),
        candidates=tuple(change.keep),
        added=tuple(
            Deletion(table.relation, table.columns[0].name, tuple(str(row[0]) for row in added))
            for table, added in change.insert.items()
            if added and not table.is_history
        ),
        switches=tuple(switches.values()),
        views=tuple(Shown.of(view) for view in views.values() if view.relation not in switches),
        drop_views=tuple(view for view in change.drop_views if view not in switches),
        drop_parts=tuple(change.drop_parts),
        deleted=tuple(change.delete),
        access=change.new_access,
    )


def in_store(engine: Engine, store: str, name: str) -> Relation:
    """Give the relation of this name in the store, folded as the engine folds it."""
    return Relation(store, engine.dialect.object_name(name))


def listing(engine: Engine, store: str) -> set[str]:
    """The names in the store, in lower case."""
    return {name.lower() for name in engine.names(store)}


def writing_note(engine: StagedEngine, store: str, note: Note) -> Action:
    """Give the action that stores a note, as a view of one row."""
    text = base64.b64encode(zlib.compress(msgspec.json.encode(note))).decode()
    query = f"select {engine.dialect.literal(text)} as note"
    view = in_store(engine, store, note.name)
    return engine.putting_view(ViewDefinition(view, query, replaces=False))


def read_notes(engine: Engine, store: str, listed: Iterable[str]) -> Iterator[Note]:
    """Read the notes that are among these names of the store."""
    for name in sorted(filter(_NOTE_NAME.fullmatch, listed)):
        view = in_store(engine, store, name)
        try:
            [(text,)] = engine.rows(f"select note from {engine.qualified(view)}")
            yield msgspec.json.decode(zlib.decompress(base64.b64decode(text)), type=Note)
        except NotFound:  # its writer has finished
            continue
        except (ValueError, zlib.error, msgspec.DecodeError):
            raise LakeError(f"{view} is damaged. Drop it, and run `dataraft verify`.") from None


def claims_at(engine: Engine, entries: Relation, places: Iterable[tuple[str, int]]) -> set[Claim]:
    """Read the ledger's entries at these places, each an asset and a `seq`."""
    dialect = engine.dialect.for_ledger
    is_in, columns = dialect.is_in, dialect.quote_all(["asset_key", "seq", "hash"])
    wanted = " or ".join(f"{is_in('asset_key', [a])} and {is_in('seq', [n])}" for a, n in places)
    sql = f"select {columns} from {engine.qualified(entries)} where {wanted or 'false'}"
    return {Claim(*row) for row in engine.rows(sql)}


def pruned_among(engine: Engine, entries: Relation, views: Iterable[Relation]) -> list[Relation]:
    """List those of the releases' own views whose release has been pruned."""
    dialect = engine.dialect.for_ledger
    by_run = {found[1].lower(): v for v in views if (found := RELEASE_SUFFIX.search(v.name))}
    wanted = f"{dialect.is_in('kind', ['prune'])} and {dialect.is_in('run', by_run)}"
    sql = f"select {dialect.quote('run')} from {engine.qualified(entries)} where {wanted}"
    return [by_run[run] for (run,) in engine.rows(sql)] if by_run else []


def fate(engine: Engine, entries: Relation, note: Note) -> Fate:
    """Ask the ledger whether a note's commit has won, has lost, or is still open."""
    found = claims_at(engine, entries, ((claim.asset, claim.seq) for claim in note.claims))
    if not found:
        return "open"
    return "won" if found == set(note.claims) else "lost"  # two restores share their first
