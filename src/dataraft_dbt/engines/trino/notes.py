"""What a commit has to do once it has won, written down first so that anyone can do it."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec import Struct

from dataraft_dbt.engines.storage import Relation
from dataraft_dbt.engines.trino import names
from dataraft_dbt.engines.trino.catalog import Catalog
from dataraft_dbt.engines.trino.session import MISSING
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.text import literal

Fate = Literal["open", "won", "lost"]


class Claim(Struct, frozen=True):
    """An entry's place in the ledger, and the hash that shows the entry there to be ours."""

    asset: str
    seq: int
    hash: str


class Switch(Struct, frozen=True):
    """An asset's stable view as of its entry `seq`. With no `relay`, the view goes."""

    view: Relation
    seq: int
    relay: str | None


class Shown(Struct, frozen=True):
    view: Relation
    part: str
    columns: tuple[str, ...]


class Rows(Struct, frozen=True):
    table: Relation
    column: str
    values: tuple[str, ...]


class Note(Struct, frozen=True, kw_only=True):
    """Kept in the store as the view `pending_<token>`, until all of it is done or undone.

    Attributes:
        added: Rows that were inserted ahead of the commit, and go if it loses.
    """

    token: str
    claims: tuple[Claim, ...]
    candidates: tuple[str, ...]
    added: tuple[Rows, ...]
    switches: tuple[Switch, ...]
    views: tuple[Shown, ...]
    drop_views: tuple[Relation, ...]
    drop_parts: tuple[Relation, ...]
    deleted: tuple[Rows, ...]

    @property
    def name(self) -> str:
        return f"pending_{self.token}"


def write_note(catalog: Catalog, store: str, note: Note) -> None:
    text = base64.b64encode(zlib.compress(msgspec.json.encode(note))).decode()
    view = catalog.qualified(Relation(store, note.name))
    catalog.session.run(f"create view {view} as select {literal(text)} as note")


def read_notes(catalog: Catalog, store: str, listed: Iterable[str]) -> list[Note]:
    notes = []
    for name in sorted(filter(names.NOTE.fullmatch, listed)):
        view = Relation(store, name)
        sql = f"select note from {catalog.qualified(view)}"
        for (text,) in catalog.session.run_unless(sql, MISSING) or ():
            try:
                notes.append(
                    msgspec.json.decode(zlib.decompress(base64.b64decode(text)), type=Note)
                )
            except (ValueError, zlib.error, msgspec.DecodeError):
                raise LakeError(f"{view} is damaged. Drop it, and run `dataraft verify`.") from None
    return notes


def fate(catalog: Catalog, entries: Relation, note: Note) -> Fate:
    places = " or ".join(f"asset_key = {literal(c.asset)} and seq = {c.seq}" for c in note.claims)
    sql = f"select asset_key, seq, hash from {catalog.qualified(entries)} where {places}"
    found = {Claim(*row) for row in catalog.session.run(sql)}
    return "open" if not found else "won" if found & set(note.claims) else "lost"
