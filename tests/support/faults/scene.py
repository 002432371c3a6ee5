"""A lake with its mirror, what it is known to hold, and what must be true after any fault."""

import json
import random
import time
from collections import Counter
from pathlib import Path

import numpy
import pyarrow
from msgspec.structs import replace
from support.faults import operations
from support.faults.operations import PAIR, RESTORED, SINGLE
from support.stored import drop_our_schemas

import dataraft_dbt as dr
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.engines.staged import StagedEngine
from dataraft_dbt.releases.read import pin

_LARGE = 130_000  # DuckDB writes so many rows to its file before they are committed
_MOST_RELEASES = 7


class Scene:
    """Each table has a `stamp`, a constant from which its ids follow."""

    def __init__(self, warehouse, folder, seed):
        self.warehouse, self.engine = warehouse, warehouse.storage
        self.server = getattr(warehouse, "server", None)
        if warehouse.engine == "databricks":
            self.engine = warehouse.engine
        if self.engine == "ducklake" and self.server:
            self.engine = "ducklake_postgres"
        lake = warehouse.lake
        lake = lake if isinstance(lake, dr.LakeConfig) else dr.LakeConfig(lake)
        self.lake, self.target = replace(lake, lock_timeout=120), warehouse.project.target
        self.mirror, self.pick = str(folder / "mirror"), random.Random(seed)
        self.operations = operations.on(self.engine)
        self.erasing = []  # the ids that were to be erased since the last look
        self._erased = set()  # and ever
        self._stamps = {}  # of each live table that is good, and of each run made from one
        self._entries, self._releases, self._first_seen = Counter(), {}, {}
        self._is_lost, self.seconds_to_publish = False, 0.2
        self.is_staged = self.engine in ("trino", "spark", "databricks", "snowflake", "bigquery")
        self._shown = set()  # the assets that had a stable view at the last look
        self._former = []  # each release's key and rows, at each look since a clean publication

    def begin(self):
        self.publish(SINGLE).publish(PAIR)
        dr.mirror(self.lake, self.mirror)
        return self

    def adopt(self):
        """Take the releases that the lake already has as they are."""
        with dr.Lake(self.lake, read_only=True) as lake:
            self._entries, self._releases = _entries_of(lake), _releases_of(lake)
        self._first_seen = dict(self._releases)
        return self

    def fill(self, assets, is_bad=False):
        for asset in assets:
            is_large = self.engine == "duckdb" and self.pick.random() < 0.02
            stamp = self.pick.randrange(300, 500) + _LARGE * is_large
            select = (
                f'select cast(id as bigint) as "id", {stamp} as "stamp" '
                f"from {_numbers(self.engine, -is_bad, stamp)} as t(id) "
                f"where id % 97 <> {_gap(stamp)}"
            )
            if self.engine in ("spark", "databricks", "postgres"):
                self.warehouse.put_as_written(select, asset)
            elif self.engine == "bigquery":  # whose `put` takes DuckDB's SQL
                self.warehouse.put(select, asset)
            else:
                table = f"{self.warehouse.schema}.{asset}"
                self.warehouse.sql(f"create or replace table {table} as {select}")
            self._stamps[asset] = None if is_bad else stamp
        return self

    def mend(self, assets):
        """Fill those that are bad, or went with a lake that was one file."""
        return self.fill([asset for asset in assets if not self._stamps.get(asset)])

    def publish(self, assets):
        self.mend(assets)
        began = time.monotonic()
        entries, problems = operations.publication(self, assets)()
        self.seconds_to_publish = time.monotonic() - began
        assert ([kind for _, kind, _ in entries], problems) == (["published"] * len(assets), []), (
            entries
        )
        self._entries.update(entries)
        self._former.clear()
        self._stamps |= {run: self._stamps[asset] for asset, _, run in entries}
        return self

    def lose_the_lake(self):
        if self._is_lost:
            return self
        dr.mirror(self.lake, self.mirror)
        if self.server:
            drop_our_schemas(self.warehouse)
        else:
            Path(str(self.lake.location).removeprefix("ducklake:")).unlink()
        self._stamps |= dict.fromkeys(SINGLE + PAIR)
        self._is_lost, self._shown = True, set()
        return self

    def assert_sound(self, acknowledged, with_mirror=False):
        """Returns the entries that are new."""
        is_restored = self._is_lost and self._has_entries()
        if self._is_lost and not is_restored:
            assert RESTORED not in acknowledged
            try:
                dr.restore(self.lake, self.mirror)
            except dr.LakeError as error:  # the server has since committed the dead client's
                assert self.server and "already has a ledger" in str(error)
            self.assert_sound([RESTORED], with_mirror)
            return set()
        self._is_lost = False
        self._former += self._releases.items()
        entries, releases = self._look()
        new = set(entries - self._entries) | ({RESTORED} if is_restored else set())
        assert self._entries <= entries, f"{self._entries - entries} are lost"
        assert new.issuperset(acknowledged), f"{set(acknowledged) - new} are lost"
        self._assert_whole(releases, new)
        self._entries, self._releases = entries, releases
        self._erased.update(self.erasing)
        if with_mirror:
            self._assert_mirror_is_sound()
        self.erasing.clear()
        return new

    def assert_needs_no_repair(self, assets, with_mirror=False):
        if with_mirror:
            dr.mirror(self.lake, self.mirror)
        self.publish(assets)
        with dr.Lake(self.lake, read_only=True) as lake:
            left = [n for n in lake.store.names(lake.store.schema) if n.startswith("candidate")]
            assert not left or self.is_staged
        if len(self._releases) > _MOST_RELEASES:  # or each look would take longer than the last
            self._entries.update(operations.pruning(self.lake)[0])

    def _has_entries(self):
        try:
            with dr.Lake(self.lake, read_only=True) as lake:
                return bool(lake.ledger.heads())
        except dr.LakeMissing:
            return False

    def _look(self):
        """A server may still commit the last statement of a client that has died."""
        while True:
            with dr.Lake(self.lake, read_only=True) as lake:
                entries = _entries_of(lake)
                try:
                    assert not (problems := dr.verify(lake).problems), problems
                    releases = _releases_of(lake)
                    self._former += self._as_made(releases).items()
                    assert_pair_is_whole(lake)
                    heads = lake.ledger.heads()
                    shown = _assert_views_show(lake, heads, releases, self._former)
                    current = {key for key, head in heads.items() if head.current_release}
                    assert self._shown & current <= shown, "a stable view is missing"
                except (AssertionError, dr.DataraftError):
                    if _entries_of(lake) == entries:
                        raise
                if _entries_of(lake) == entries:
                    self._shown = shown & current
                    return entries, releases

    def _as_made(self, releases):
        """The rows that those releases began with whose tables are known."""
        stamps = {key: self._stamps.get(key[1]) for key in releases.keys() - self._releases.keys()}
        return {key: _rows_with(stamp) for key, stamp in stamps.items() if stamp}

    def _assert_whole(self, releases, new_entries):
        """Each has the rows that it had, or that its table had; less only what was erased."""
        erased = {run for _, kind, run in new_entries if kind == "erase"}
        kept_them, lost_them = set(), set()
        for (asset, run), rows in releases.items():
            before = self._releases.get((asset, run))
            if before is None:
                stamp = self._stamps.get(run) or self._stamps[asset]
                assert stamp, f"release {run} of {asset} was made from a bad table"
                before = _rows_with(stamp).cast(rows.schema)
            self._first_seen.setdefault((asset, run), before)
            if self.erasing and "id" in rows.column_names:
                had, has = (set(t["id"].to_pylist()) & {*self.erasing} for t in (before, rows))
                assert had == has or run in erased, "rows went without a record"
                before = _without(before, had - has)
                lost_them |= had - has
                kept_them |= set() if (asset, "published", run) in new_entries else has
            assert rows.equals(before), f"release {run} of {asset} has other rows"
        assert not kept_them & lost_them, "an erasure reached only some of the releases"

    def _assert_mirror_is_sound(self):
        """It may be behind, so its releases may still have rows that were erased since."""
        index = Path(self.mirror, "index.json")
        if not (index.exists() and json.loads(index.read_text())["heads"]):
            return  # its first sync did not commit
        with dr.Lake(self.mirror, read_only=True) as lake:
            problems = dr.verify(lake).problems
            assert all("current/" in problem.message for problem in problems), problems
            assert_pair_is_whole(lake)
            for key, rows in _releases_of(lake).items():
                if key in self._first_seen:
                    has, had = (_without(t, self._erased) for t in (rows, self._first_seen[key]))
                    assert has.equals(had) or has.to_pylist() == had.to_pylist(), key
        if problems:  # the sync died between its commit and the files in current/
            dr.mirror(self.lake, self.mirror)
            assert dr.verify(self.mirror).problems == ()


def _without(rows, ids):
    if not ids or "id" not in rows.column_names:
        return rows
    return rows.filter(~numpy.isin(rows["id"].to_numpy(), list(ids)))


def _numbers(engine, first, last):
    if engine == "snowflake":
        return f"(values {', '.join(f'({number})' for number in range(first, last + 1))})"
    forms = {"trino": "unnest(sequence({}, {}))", "spark": "explode(sequence({}, {}))"}
    forms["databricks"] = forms["spark"]
    return forms.get(engine, "generate_series({}, {})").format(first, last)


def _gap(stamp):
    return stamp % 90 + 1


def _rows_with(stamp):
    ids = numpy.arange(stamp + 1)
    ids = ids[ids % 97 != _gap(stamp)]
    return pyarrow.table({"id": ids, "stamp": numpy.full(len(ids), stamp)})


def _entries_of(lake):
    entries = lake.engine.qualified(lake.ledger.tables.entries.relation)
    return Counter(map(tuple, lake.engine.rows(f"select asset, kind, run from {entries}")))


def _releases_of(lake):
    """The rows of each release that has not been pruned, by asset and id."""
    entries, found = _entries_of(lake), {}
    kept = [r for a, kind, r in entries if kind == "published" and (a, "prune", r) not in entries]
    for source in pin(lake, list(lake.ledger.runs(kept).values()), None):
        rows = source.to_arrow()
        found[source.asset, source.release] = rows.sort_by("id") if "id" in source.columns else rows
    assert len(found) == len(kept)
    return found


def assert_pair_is_whole(lake):
    sources = dr.source_bundle(lake, [a for a in PAIR if a in lake.ledger.heads()]).values()
    assert len({source.record.bundle and source.record.bundle.id for source in sources}) == 1


def _assert_views_show(lake, heads, releases, before):
    """In plain SQL, each view shows its release; or, where commits have stages, what it did.

    Returns the views' names.
    """
    engine, allowed, names = lake.engine, {}, set()
    for schema in (lake.store.published, lake.schema("products")):
        for name in engine.names(schema):
            names.add(name.lower())
            asset, _, run = name.lower().partition("__")
            if asset.startswith("retired_"):  # what Spark leaves of a stable view
                continue
            if isinstance(engine, StagedEngine):
                # A prune or a retirement drops what a view reads before it drops the view.
                if (asset, run or heads[asset].current_release) not in releases:
                    continue
                known = [*releases.items(), *before]
                shown = [rows for (one, _), rows in known if one == asset]
            else:
                shown = [releases[asset, run or heads[asset].current_release]]
            allowed[engine.qualified(Relation(schema, name))] = shown
    views, selects = list(allowed), []
    for place, view in enumerate(views):
        has_ids = all("id" in rows.column_names for rows in allowed[view])
        total = f"sum({engine.dialect.quote('id')})" if has_ids else -1
        selects.append(f"select {place}, count(*), {total} from {view}")
    # A staged restore that was killed may not have made its first view yet.
    for place, count, total in engine.rows(" union all ".join(selects)) if selects else ():
        assert any(
            count == rows.num_rows and (total == -1 or total == int(rows["id"].to_numpy().sum()))
            for rows in allowed[views[place]]
        ), f"{views[place]} shows rows of no release: {count} that sum to {total}"
    return names
