"""Reading the ledger."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any

import msgspec

from dataraft_dbt.checks.evidence import Sample
from dataraft_dbt.engines.protocol import Engine, QueryError
from dataraft_dbt.engines.storage import Table
from dataraft_dbt.errors import LakeError, ReleaseNotFound, did_you_mean
from dataraft_dbt.lake.records import RUN_KINDS, Entry, Run
from dataraft_dbt.lake.tables import FORMAT, Tables
from dataraft_dbt.sql.text import Cell, literal, literals, quote, quote_all

Wanted = Cell | Collection[Cell]

_COLUMNS = Entry.__struct_fields__


class Ledger:
    """Entries never change once committed, so reads need no transaction to agree."""

    def __init__(self, engine: Engine, tables: Tables) -> None:
        self._engine, self.tables = engine, tables
        self._lake_id: str | None = None

    @property
    def lake_id(self) -> str | None:
        """None until something has been recorded. Refuses a ledger that we can't read."""
        if self._lake_id is None and self._engine.exists(self.tables.lake.relation):
            try:
                rows = self._engine.rows(
                    f"select format, lake_id from {self._name(self.tables.lake)}"
                )
            except QueryError as error:
                raise LakeError(
                    f"Can't read {self.tables.lake.relation} as a ledger: {error}. If that table "
                    "is someone else's, set a `namespace`; if it is ours, ask for access to it."
                ) from None
            found, lake_id = max(rows, default=(FORMAT, None))
            if found != FORMAT:
                raise LakeError(
                    f"The ledger in {self._engine.label} has format {found}, and this version "
                    f"reads format {FORMAT}. Upgrade dataraft-dbt. The lake was left untouched."
                )
            self._lake_id = lake_id
        return self._lake_id

    def entries(
        self, *conditions: str, newest: int | None = None, order: str = "seq", **wanted: Wanted
    ) -> list[Entry]:
        """The entries whose columns have the wanted values, oldest first; or the last `newest`."""
        limit = "" if newest is None else f" limit {int(newest)}"
        keys = ", ".join(f"{key} desc" for key in dict.fromkeys([order, "seq", "asset_key"]))
        tail = f"{_where(conditions, wanted)} order by {keys}{limit}"
        return [_entry(row) for row in reversed(self._select(quote_all(_COLUMNS), tail))]

    def last(self, *conditions: str, order: str = "seq", **wanted: Wanted) -> Entry | None:
        found = self.entries(*conditions, newest=1, order=order, **wanted)
        return found[0] if found else None

    def latest(self, by: str = "asset_key", **wanted: Wanted) -> list[Entry]:
        """Of the wanted entries, the last one of each asset and each value of `by`."""
        table, group = self._name(self.tables.entries), quote_all({"asset_key": 0, by: 0})
        lasts = f"select asset_key, max(seq) from {table} {_where((), wanted)} group by {group}"
        return self.entries(f"(asset_key, seq) in ({lasts})")

    def recent(self, count: int, **wanted: Wanted) -> list[Entry]:
        """Of the wanted entries, the last `count` of each asset."""
        ranked = (
            "select asset_key, seq, row_number() over (partition by asset_key order by seq desc) "
            f"as place from {self._name(self.tables.entries)} {_where((), wanted)}"
        )
        lasts = f"select asset_key, seq from ({ranked}) ranked where place <= {int(count)}"
        return self.entries(f"(asset_key, seq) in ({lasts})")

    def heads(self, assets: Iterable[str] | None = None) -> dict[str, Entry]:
        """Each asset's last entry, by its key, all as of one moment."""
        wanted: dict[str, Any] = (
            {} if assets is None else {"asset_key": [a.lower() for a in assets]}
        )
        return {entry.asset_key: entry for entry in self.latest(**wanted)}

    def currents(self) -> list[Entry]:
        """The entry that published each asset's current release."""
        table = self._name(self.tables.entries)
        lasts = f"select asset_key, max(seq) from {table} group by asset_key"
        shown = f"select current_release from {table} where (asset_key, seq) in ({lasts})"
        return self.entries(f"run in ({shown})", kind="published")

    def built_since(self, when: datetime) -> list[Entry]:
        """The runs and holds of what dbt built then or later."""
        return self.entries(f"built_at >= {literal(when)}")

    def head(self, asset: str) -> Entry:
        if found := self.last(asset_key=asset.lower()):
            return found
        known = [entry.asset for entry in self.heads().values()]
        advice = did_you_mean(asset, known) or (
            " `dataraft list` shows those that it has."
            if known
            else " Nothing has been published there; check the lake and its namespace."
        )
        raise ReleaseNotFound(f"{self._engine.label} has no asset {asset!r}.{advice}")

    def runs(self, ids: Iterable[str | None], *, skip_damaged: bool = False) -> dict[str, Run]:
        wanted = {run for run in ids if run}
        where = _where((), {"run": wanted, "kind": RUN_KINDS})
        rows = self._select("run, body", where) if wanted else []
        runs = {}
        for run, body in rows:
            with suppress(*[LakeError] * skip_damaged):
                runs[run] = decode_run(run, body)
        return runs

    def run(self, run_id: str) -> Run:
        if found := self.runs([run_id]).get(run_id):
            return found
        raise ReleaseNotFound(f"The ledger has no run {run_id!r}. `dataraft history` lists them.")

    def with_bodies(self, head: Entry, after: int, count: int) -> list[tuple[Entry, str | None]]:
        """A page of an asset's history up to `head`, whole."""
        where = _where([f"seq > {after} and seq <= {head.seq}"], {"asset_key": head.asset_key})
        rows = self._select(f"{quote_all(_COLUMNS)}, body", f"{where} order by seq limit {count}")
        return [(_entry(row[:-1]), row[-1]) for row in rows]

    def kept_as_of(self, heads: dict[str, Entry], *, skip_damaged: bool = False) -> dict[str, Run]:
        """The releases that had rows when these were the heads."""
        rows = self._select(
            "asset_key, seq, kind, run", _where((), {"kind": ("published", "prune")})
        )
        seen = [
            (kind, run) for key, seq, kind, run in rows if key in heads and seq <= heads[key].seq
        ]
        pruned = {run for kind, run in seen if kind == "prune"}
        return self.runs((run for _, run in seen if run not in pruned), skip_damaged=skip_damaged)

    def tags(self, asset: str) -> dict[str, str]:
        """Each tag's release."""
        entries = self.latest("tag", asset_key=asset.lower(), kind=("tag", "untag"))
        return {e.tag: e.run for e in entries if e.kind == "tag" and e.tag and e.run}

    def pruned(self, ids: Iterable[str | None]) -> set[str]:
        """Those of the runs that have been pruned."""
        where = _where((), {"kind": "prune", "run": [run for run in ids if run]})
        return {run for (run,) in self._select("run", where)}

    def rolled_back(self, *assets: str) -> set[str]:
        """The releases that a rollback has gone back past, and that none has restored since."""
        wanted = _where((), {"asset_key": [asset.lower() for asset in assets], "kind": "rollback"})
        affected = (
            f"asset_key in (select asset_key from {self._name(self.tables.entries)} {wanted})"
        )
        replaced: dict[str, str | None] = {}
        tips: dict[str, str | None] = {}
        gone: set[str] = set()

        def line_of(release: str | None) -> set[str]:
            line = set()
            while release:
                line.add(release)
                release = replaced.get(release)
            return line

        for entry in self.entries(affected, kind=("published", "rollback")) if assets else ():
            tip = tips.get(entry.asset_key)
            if entry.kind == "rollback":
                left, restored = line_of(tip), line_of(entry.run)
                # A backfill has replaced nothing, so going to one leaves only the current release.
                gone |= left if left & restored else left & {tip}
                gone -= restored
            elif entry.run and entry.run == entry.current_release:
                replaced[entry.run] = tip
            tips[entry.asset_key] = entry.current_release or tip
        return gone

    def bodies(self, entries: Iterable[Entry]) -> dict[Entry, str]:
        by_hash = {entry.hash: entry for entry in entries}
        rows = self._select("hash, body", _where((), {"hash": by_hash})) if by_hash else []
        return {by_hash[key]: body for key, body in rows}

    def unpruned(self, kinds: Sequence[str], **wanted: Wanted) -> list[Entry]:
        pruned = f"select run from {self._name(self.tables.entries)} where kind = 'prune'"
        return self.entries(
            f"run not in ({pruned})", newest=None, order="seq", kind=kinds, **wanted
        )

    def samples_by_run(self, ids: Collection[str]) -> dict[str, list[Sample]]:
        rows = self._select("run, body", _where((), {"run": ids}), self.tables.samples)
        return {run: msgspec.json.decode(body, type=list[Sample]) for run, body in rows}

    def sampled(self) -> set[str]:
        """The runs that have samples."""
        return {run for (run,) in self._select("run", "", self.tables.samples)}

    def last_events(self, kind: str, **wanted: Wanted) -> dict[str, str]:
        """The detail of the latest event of a kind, for each subject."""
        table, where = self.tables.events, _where((), {"kind": kind, **wanted})
        lasts = (
            f"select subject, max(recorded_at) from {self._name(table)} {where} group by subject"
        )
        tail = f"{where} and (subject, recorded_at) in ({lasts})"
        return dict(self._select("subject, detail", tail, table))

    def _select(self, columns: str, tail: str, table: Table | None = None) -> list[tuple[Any, ...]]:
        if self.lake_id is None:
            return []
        name = self._name(table or self.tables.entries)
        return self._engine.rows(f"select {columns} from {name} {tail}")

    def _name(self, table: Table) -> str:
        return self._engine.qualified(table.relation)


def decode_run(run_id: str | None, body: str | None) -> Run:
    try:
        return msgspec.json.decode(body or "", type=Run)
    except msgspec.DecodeError:
        raise LakeError(f"The marker of {run_id} is damaged. Run `dataraft verify`.") from None


def _entry(row: Sequence[Any]) -> Entry:
    cells: dict[str, Any] = {
        name: cell.replace(tzinfo=timezone.utc) if isinstance(cell, datetime) else cell
        for name, cell in zip(_COLUMNS, row, strict=True)
    }
    return Entry(**cells)


def _where(conditions: Iterable[str], wanted: dict[str, Any]) -> str:
    terms = list(conditions)
    for column, value in wanted.items():
        values = [value] if isinstance(value, str) or not isinstance(value, Collection) else value
        terms.append(f"{quote(column)} in ({literals(values)})" if values else "false")
    return f"where {' and '.join(terms)}" if terms else ""
