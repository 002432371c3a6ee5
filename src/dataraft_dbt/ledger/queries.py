"""Every question that is asked of the ledger. No other code writes SQL against it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, timezone
from typing import TYPE_CHECKING, Any, TypeVar, cast

import msgspec

from dataraft_dbt.checks.evidence import Sample
from dataraft_dbt.display import some_of
from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.errors import Forbidden, NotFound, QueryError
from dataraft_dbt.engines.relations import Table
from dataraft_dbt.errors import LakeError, ReleaseNotFound, did_you_mean
from dataraft_dbt.ledger.entries import (
    COLUMNS,
    FORMAT,
    FORMAT_WITH_VIEWS,
    READERS_EVENT,
    REPLACE_KINDS,
    RUN_KINDS,
    Entry,
    HoldEntry,
    PruneEntry,
    RunEntry,
    SwitchEntry,
    Tables,
    TagEntry,
    ViewEntry,
    entry_of,
)
from dataraft_dbt.ledger.records import Run, decode_run
from dataraft_dbt.sql.text import Cell, Row

if TYPE_CHECKING:
    import pyarrow

E = TypeVar("E", bound=Entry)
_PAGE = 1000


class Ledger:
    """Reads one lake's ledger. Entries never change once committed, so reads need no transaction.

    Lists of entries are oldest first, unless a method says otherwise. An asset's name may be in
    any case. A role that may not read every asset gets the entries of those that it may.
    """

    def __init__(self, engine: Engine, tables: Tables) -> None:
        self._engine, self._dialect, self.tables = engine, engine.dialect.for_ledger, tables
        self._lake_id: str | None = None
        self._format = FORMAT
        self._is_first_question = True
        self._is_filtered: bool | None = None  # unknown until the entries have been read

    @property
    def lake_id(self) -> str | None:
        """The lake's id, or None while nothing is recorded. Raises if the ledger is unreadable."""
        if self._lake_id is None and self._engine.exists(self.tables.lake.relation):
            self._read_format()
        return self._lake_id

    def is_older_than(self, wanted: int) -> bool:
        """Say whether the ledger has an older format than this one."""
        if self._format < wanted:
            self._read_format()
        return self._format < wanted

    @property
    def names_views(self) -> bool:
        """Whether the ledger had recorded the name of any stable view when its format was read."""
        return self.lake_id is not None and self._format >= FORMAT_WITH_VIEWS

    def _read_format(self) -> None:
        """Read the ledger's format and the lake's id."""
        try:
            columns = self._dialect.quote_all(["format", "lake_id"])
            rows = self._engine.rows(f"select {columns} from {self._name(self.tables.lake)}")
        except QueryError as error:
            raise LakeError(
                f"Can't read {self.tables.lake.relation} as a ledger: {str(error).rstrip('.')}. "
                "If that table is someone else's, set a `namespace`; if it is ours, ask for access "
                "to it."
            ) from None
        self._take_format(*max(rows, default=(FORMAT, None)))

    def _take_format(self, found: int, lake_id: str | None) -> None:
        """Remember the ledger's format and id, or refuse a format that is newer than ours."""
        if found not in range(1, FORMAT_WITH_VIEWS + 1):
            raise LakeError(
                f"The ledger in {self._engine.label} has format {found}, and this version reads up "
                f"to format {FORMAT_WITH_VIEWS}. Upgrade dataraft-dbt. The lake was left untouched."
            )
        self._format, self._lake_id = found, lake_id

    # Who may read what

    def readers(self) -> tuple[dict[str, frozenset[str] | None], datetime | None]:
        """Read the recorded lists of roles, as `Readers` takes them, and when one last changed."""
        columns, wanted = ["subject", "detail", "recorded_at"], [self._is(READERS_EVENT)]
        lists: dict[str, frozenset[str] | None] = {}
        latest: dict[str, datetime] = {}
        rows = self._select(columns, wanted, table=self.tables.events)
        for subject, role, at in sorted(rows, key=lambda row: row[2]):
            others = lists[subject] if latest.get(subject) == at else None
            lists[subject] = None if role is None else (others or frozenset()) | {role} - {""}
            latest[subject] = at
        return lists, max(latest.values()).replace(tzinfo=timezone.utc) if latest else None

    def require_readable(self, assets: Iterable[str] | None = None) -> None:
        """Raise if the role may not read one of these assets, or by default any asset at all."""
        if self._engine.grants and self._is_filtered is None:
            self._select(["seq"], ["false"])
        if not self._is_filtered:
            return
        view = self._engine.qualified(self.tables.hidden_assets)
        wanted = _where(self._among(assets))
        if hidden := self._engine.rows(f"select * from {view} {wanted}"):
            raise Forbidden(
                f"This role may not read {some_of(sorted(key for (key,) in hidden))}. Add it to "
                "the model's dbt `grants`, or for a model with none to the lake's, and publish; or "
                "connect with the publisher's role."
            )

    # Where assets stand

    def heads(self, assets: Iterable[str] | None = None) -> dict[str, Entry]:
        """Read the last entry of these assets, or of all, by asset key and as of one moment."""
        return {entry.asset_key: entry for entry in self.recent(1, assets=assets)}

    def last_of_each_kind(self, assets: Iterable[str] | None = None) -> list[Entry]:
        """Read the last entry of each kind, of these assets or of all, as of one moment."""
        return self._lasts(Entry, 1, ["asset_key", "kind"], self._among(assets))

    def asset_with_view(self, name: str) -> str | None:
        """Find the asset whose stable view has been given this `schema.name`, in any case."""
        named = cast(list[ViewEntry], self.recent(1, ["view"])) if "." in name else []
        alike = [entry for entry in named if str(entry.view).lower() == name.lower()]
        return max(alike, key=lambda entry: entry.recorded_at).asset if alike else None

    def head(self, asset: str) -> Entry:
        """Read an asset's last entry. Raises `ReleaseNotFound`, with advice, if it has none."""
        if found := self._last(Entry, self._of(asset)):
            return found
        self.require_readable([asset])
        if behind := self.asset_with_view(asset):
            raise ReleaseNotFound(f"{asset} is the view of the asset {behind}. Name the asset.")
        known = [entry.asset for entry in self.heads().values()]
        advice = did_you_mean(asset, known) or (
            " `dataraft list` shows those that it has."
            if known
            else " Nothing has been published there; check the lake and its namespace."
        )
        raise ReleaseNotFound(f"{self._engine.label} has no asset {asset!r}.{advice}")

    def current(self, asset: str) -> Run | None:
        """Read the marker of an asset's current release, if it has one."""
        head = self._last(Entry, self._of(asset))
        return self.run(head.current_release) if head and head.current_release else None

    def currents(self) -> list[RunEntry]:
        """The entry that published each asset's current release."""
        key, seq, run, current = map(
            self._dialect.quote, ("asset_key", "seq", "run", "current_release")
        )
        table = self._name(self.tables.entries)
        tips = f"select {key}, max({seq}) as {seq} from {table} group by {key}"
        shown = f"select {current} from {table} as t join ({tips}) as tips using ({key}, {seq})"
        return self._all(RunEntry, self._is("published"), f"{run} in ({shown})")

    def published_at_query(self, asset: str) -> str:
        """Give SQL, for others to run, for the UTC time of the current release's publication."""
        if self._engine.grants and self._engine.exists(self.tables.current_releases):
            # Every reader may read this view, but not every reader the entries.
            view = self._engine.qualified(self.tables.current_releases)
            at = self._dialect.quote("published_at")
            return f"select max({at}) from {view} where {self._compare('asset', '=', asset)}"
        at, run, current, seq = map(
            self._dialect.quote, ("recorded_at", "run", "current_release", "seq")
        )
        own = f"from {self._name(self.tables.entries)} where {self._of(asset)}"
        shown = f"select {current} {own} order by {seq} desc limit 1"
        return f"select max({at}) {own} and {self._is('published')} and {run} = ({shown})"

    def as_of(self, asset: str, when: datetime) -> Entry | None:
        """The asset's last entry at that time."""
        return self._last(Entry, self._of(asset), self._compare("recorded_at", "<=", when))

    # Histories

    def recent(
        self, count: int, kinds: Sequence[str] | None = None, assets: Iterable[str] | None = None
    ) -> list[Entry]:
        """The last `count` entries of each asset, among those of the kinds."""
        conditions = [] if kinds is None else [self._is(*kinds)]
        return self._lasts(Entry, count, ["asset_key"], conditions + self._among(assets))

    def of_kind(self, kind: str) -> list[Entry]:
        """Read all assets' entries of one kind."""
        return self._all(Entry, self._is(kind))

    def since_release(self, assets: Collection[str]) -> list[Entry]:
        """List, asset by asset, the entries that have come after each one's last release."""
        released = {e.asset_key: e.seq for e in self.recent(1, ["published"], assets)}
        return [e for a in assets for e in self.since(a, released.get(a.lower(), 0) + 1)]

    def first_since_release(self, assets: Collection[str]) -> dict[str, datetime]:
        """Give the time of each asset's first miss, rollback or erasure since its last release."""
        key, seq, at = map(self._dialect.quote, ("asset_key", "seq", "recorded_at"))
        table, own = self._name(self.tables.entries), self._of(*assets)
        released = f"{own} and {self._is('published')} and {self._was_current()}"
        lasts = f"select {key}, max({seq}) as last_seq from {table} where {released} group by {key}"
        misses = self._is("blocked", "error", "held", "rollback", "erase")
        later = f"{own} and {misses} and {seq} > coalesce(last_seq, 0)"
        joined = f"{table} as t left join ({lasts}) as lasts using ({key})"
        sql = f"select {key}, min({at}) from {joined} where {later} group by {key}"
        return (
            {key: at.replace(tzinfo=timezone.utc) for key, at in self._rows(sql)} if assets else {}
        )

    def since(self, asset: str, first: int, last: int | None = None) -> list[Entry]:
        """The asset's entries from the place `first` on, up to and including `last`."""
        end = [] if last is None else [self._compare("seq", "<=", last)]
        return self._all(Entry, self._of(asset), self._compare("seq", ">=", first), *end)

    def rows_up_to(self, head: Entry) -> Iterator[Row]:
        """Read an asset's stored rows, bodies and all, up to and including this entry."""
        after, end = 0, self._compare("seq", "<=", head.seq)
        while page := self._select(
            COLUMNS,
            [self._of(head.asset_key), self._compare("seq", ">", after), end],
            f"order by {self._dialect.quote('seq')} limit {_PAGE}",
        ):
            yield from page
            after = entry_of(page[-1]).seq

    def stream(self, spans: Mapping[str, tuple[int, int]]) -> pyarrow.RecordBatchReader:
        """Stream the stored rows of each asset from the first `seq` of its span to the last."""
        seq = self._dialect.quote("seq")
        wanted = " or ".join(
            f"({self._of(key)} and {seq} between {first} and {last})"
            for key, (first, last) in spans.items()
        )
        names = (f"{self._dialect.quote(c)} as {self._engine.dialect.quote(c)}" for c in COLUMNS)
        return self._engine.batches(
            f"select {', '.join(names)} from {self._name(self.tables.entries)} where {wanted}"
        )

    def has_hashes(self, hashes: Collection[str]) -> bool:
        """Say whether the ledger has an entry with each of these hashes."""
        return len(self._select(["hash"], [self._dialect.is_in("hash", hashes)])) >= len(hashes)

    def with_hashes(self, hashes: Collection[str]) -> list[Entry]:
        """Read the entries that have these hashes."""
        return self._all(Entry, self._dialect.is_in("hash", hashes)) if hashes else []

    def bodies(self, entries: Iterable[Entry]) -> dict[Entry, str]:
        """Read the body of each of the entries."""
        by_hash = {entry.hash: entry for entry in entries}
        wanted = self._dialect.is_in("hash", by_hash)
        rows = self._select(["hash", "body"], [wanted]) if by_hash else []
        return {by_hash[key]: body for key, body in rows}

    # Runs and releases

    def run(self, run_id: str) -> Run:
        """Read one run's marker. Raises `ReleaseNotFound` if there is no such run."""
        if found := self.runs([run_id]).get(run_id):
            return found
        raise ReleaseNotFound(f"The ledger has no run {run_id!r}. `dataraft history` lists them.")

    def runs(
        self,
        ids: Iterable[str | None],
        *,
        skip_damaged: bool = False,
        skip_pruned: bool = False,
        as_of: Mapping[str, Entry] | None = None,
    ) -> dict[str, Run]:
        """Read these runs' markers by id, with the parts that they have now or at `as_of`."""
        runs = self._markers(ids, skip_damaged=skip_damaged, skip_pruned=skip_pruned, as_of=as_of)
        missing = {run.lineage.base for run in runs.values() if run.lineage} - runs.keys()
        bases = runs | self._markers(missing, skip_damaged=True)
        return {key: run.with_lineage(bases) for key, run in runs.items()}

    def _markers(
        self,
        ids: Iterable[str | None],
        *,
        skip_damaged: bool,
        skip_pruned: bool = False,
        as_of: Mapping[str, Entry] | None = None,
    ) -> dict[str, Run]:
        """Decode these runs' markers with their replacements, but without their shared lineage."""
        wanted = {run for run in ids if run}
        kinds = (*RUN_KINDS, *REPLACE_KINDS, *(["prune"] if skip_pruned else []))
        conditions = [self._dialect.is_in("run", wanted), self._is(*kinds)]
        columns = ["seq", "asset_key", "kind", "run", "body"]
        rows = self._select(columns, conditions) if wanted else []
        pruned = {run for _, _, kind, run, _ in rows if kind == "prune"}
        bodies: dict[str, list[str | None]] = {}
        for seq, key, _, run, body in sorted(rows, key=lambda row: row[0]):
            if run not in pruned and (as_of is None or seq <= as_of[key].seq):
                bodies.setdefault(run, []).append(body)
        runs = {}
        for run, found in bodies.items():
            try:
                runs[run] = decode_run(run, *found)
            except LakeError:
                if not skip_damaged:
                    raise
        return runs

    def releases(self, *assets: str, **columns: Cell | Collection[Cell]) -> list[RunEntry]:
        """List the entries of these assets' releases, or of all, that match the `columns`."""
        conditions = [self._is("published"), *self._among(assets or None)]
        for column, wanted in columns.items():
            is_one = isinstance(wanted, str) or not isinstance(wanted, Collection)
            conditions.append(self._dialect.is_in(column, [wanted] if is_one else wanted))  # type: ignore[list-item,arg-type]
        return self._all(RunEntry, *conditions)

    def latest_releases(
        self, assets: Iterable[str], count: int, before: date | None = None
    ) -> list[RunEntry]:
        """List each asset's `count` releases for the latest days, or the latest before a day.

        A release's day is its business date, or else the day of its publication.
        """
        key, seq, dated, at = map(
            self._dialect.quote, ("asset_key", "seq", "business_date", "recorded_at")
        )
        day = f"coalesce({dated}, cast({at} as date))"
        conditions = [self._of(*assets), self._is("published")]
        conditions += [f"{day} < {self._dialect.literal(before)}"] if before else []
        place = f"row_number() over (partition by {key} order by {day} desc, {seq} desc)"
        columns, table = self._dialect.quote_all(COLUMNS[:-1]), self._name(self.tables.entries)
        ranked = f"select {columns}, {place} as place from {table} {_where(conditions)}"
        rest = f"from ({ranked}) as ranked where place <= {int(count)}"
        return _in_order(RunEntry, self._ask(COLUMNS[:-1], rest))

    def entries_of_runs(self, ids: Collection[str]) -> list[RunEntry]:
        """List the entries that record these runs, published or not."""
        return self._all(RunEntry, self._is(*RUN_KINDS), self._dialect.is_in("run", ids))

    def last_runs(self, assets: Iterable[str] | None = None) -> list[RunEntry]:
        """Each asset's last run, published or not."""
        return cast(list[RunEntry], self.recent(1, RUN_KINDS, assets))

    def last_markers(self, assets: Iterable[str] | None = None) -> list[Run]:
        """Read the marker of each asset's last run, published or not."""
        return list(self.runs(entry.run for entry in self.last_runs(assets)).values())

    def last_runs_of_versions(self) -> list[RunEntry]:
        """The last run of each version of each asset."""
        return self._lasts(RunEntry, 1, ["asset_key", "version"], [self._is(*RUN_KINDS)])

    def last_runs_since(self, when: datetime) -> list[RunEntry]:
        """The last run of each asset that has had one since then."""
        conditions = [self._is(*RUN_KINDS), self._compare("recorded_at", ">=", when)]
        return self._lasts(RunEntry, 1, ["asset_key"], conditions)

    def runs_of_bundles(self, ids: Collection[str]) -> list[RunEntry]:
        """List the entries of the runs in these bundles, published or not."""
        return self._all(RunEntry, self._is(*RUN_KINDS), self._dialect.is_in("bundle", ids))

    def last_run_as_of(self, asset: str, when: datetime) -> RunEntry | None:
        """Find the asset's last run that was recorded by that time."""
        before = self._compare("recorded_at", "<=", when)
        return self._last(RunEntry, self._of(asset), self._is(*RUN_KINDS), before)

    def has_run(self, asset: str, run_id: str) -> bool:
        """Say whether any entry of the asset is about this run."""
        return bool(self._last(Entry, self._of(asset), self._compare("run", "=", run_id)))

    def of_later_builds(self, built: Mapping[str, datetime]) -> list[RunEntry | HoldEntry]:
        """List the runs and holds whose origin is in `built`, and was built after that time."""
        later = " or ".join(
            f"({self._compare('origin', '=', origin)} and {self._compare('built_at', '>', at)})"
            for origin, at in built.items()
        )
        return cast("list[RunEntry | HoldEntry]", self._all(Entry, f"({later})"))

    def built_since(self, when: datetime) -> list[RunEntry | HoldEntry]:
        """The runs and holds of what dbt built then or later."""
        found = self._all(Entry, self._compare("built_at", ">=", when))
        return cast("list[RunEntry | HoldEntry]", found)

    def has_seen_build(self, asset: str, origin: str, built_at: datetime) -> bool:
        """Whether a run or a hold came from this build of the origin, or from a later one."""
        alike = self._compare("origin", "=", origin), self._compare("built_at", ">=", built_at)
        return bool(self._last(Entry, self._of(asset), *alike))

    def date_reached(self, asset: str, current: str) -> date | None:
        """The current release's business date; or else the last one that was current before it."""
        [entry] = self.releases(asset, run=current)
        if entry.business_date is not None:
            return entry.business_date
        dated = f"{self._dialect.quote('business_date')} is not null"
        conditions = self._of(asset), self._is("published"), self._was_current(), dated
        earlier = self._last(RunEntry, *conditions, self._compare("seq", "<", entry.seq))
        return earlier.business_date if earlier else None

    def release_before(self, asset: str, day: date) -> RunEntry | None:
        """Find the asset's release for the nearest business date before this day."""
        conditions = (
            self._of(asset),
            self._is("published"),
            self._compare("business_date", "<", day),
        )
        return self._last(RunEntry, *conditions, by="business_date")

    def bundle_named(self, name: str) -> str | None:
        """Give the id of the last bundle of this name to be current, or else to be backfilled."""
        named = self._compare("bundle_name", "=", name)
        for condition in (self._was_current(), self._is("published")):
            if last := self._last(Entry, named, condition, by="recorded_at"):
                return cast(RunEntry | SwitchEntry, last).bundle
        return None

    def switches(self, assets: Iterable[str]) -> list[Entry]:
        """List the publications and rollbacks of those of the assets that have had a rollback."""
        affected = {entry.asset_key for entry in self.recent(1, ["rollback"], assets)}
        steps = self._is("published", "rollback")
        return self._all(Entry, self._of(*affected), steps) if affected else []

    def rolled_back(self, *assets: str) -> set[str]:
        """The releases that a rollback has gone back past, and that none has restored since."""
        replaced: dict[str, str | None] = {}
        tips: dict[str, str | None] = {}
        gone: set[str] = set()

        def line_of(release: str | None) -> set[str]:
            line = set()
            while release:
                line.add(release)
                release = replaced.get(release)
            return line

        for entry in self.switches(assets):
            tip = tips.get(entry.asset_key)
            if isinstance(entry, SwitchEntry):
                left, restored = line_of(tip), line_of(entry.run)
                # A backfill has replaced nothing, so going to one leaves only the current release.
                gone |= left if left & restored else left & {tip}
                gone -= restored
            elif isinstance(entry, RunEntry) and entry.became_current:
                replaced[entry.run] = tip
            tips[entry.asset_key] = entry.current_release or tip
        return gone

    def tags(self, assets: Iterable[str] | None = None) -> list[TagEntry]:
        """List the tags that stand, of these assets or of all."""
        conditions = [self._is("tag", "untag"), *self._among(assets)]
        lasts = self._lasts(TagEntry, 1, ["asset_key", "tag"], conditions)
        return [entry for entry in lasts if entry.kind == "tag"]

    def tagged(self, asset: str) -> dict[str, str]:
        """Give the release that each of the asset's tags names."""
        return {entry.tag: entry.run for entry in self.tags([asset])}

    # What has been pruned, and what is left

    def prunes(self, ids: Collection[str]) -> dict[str, PruneEntry]:
        """Read the entry that pruned each of these runs, for those that have been pruned."""
        wanted = self._is("prune"), self._dialect.is_in("run", ids)
        return {entry.run: entry for entry in self._all(PruneEntry, *wanted)} if ids else {}

    def unpruned_runs(self, assets: Iterable[str]) -> list[RunEntry]:
        """List the entries of the assets' runs that have not been pruned."""
        run, table = self._dialect.quote("run"), self._name(self.tables.entries)
        is_kept = f"{run} not in (select {run} from {table} where {self._is('prune')})"
        return self._all(RunEntry, self._of(*assets), self._is(*RUN_KINDS), is_kept)

    def kept_as_of(
        self, heads: Mapping[str, Entry], *, skip_damaged: bool = False
    ) -> dict[str, Run]:
        """Read the markers of the releases that were not yet pruned at these last entries."""
        ids: dict[str, set[str]] = {"published": set(), "prune": set()}
        for key, seq, kind, run in self._select(
            ["asset_key", "seq", "kind", "run"], [self._is(*ids)]
        ):
            if key in heads and seq <= heads[key].seq:
                ids[kind].add(run)
        return self.runs(ids["published"] - ids["prune"], skip_damaged=skip_damaged, as_of=heads)

    def kept_releases(self, assets: Iterable[str]) -> list[Run]:
        """Read the markers of the assets' releases that have not been pruned."""
        ids = [entry.run for entry in self.unpruned_runs(assets) if entry.kind == "published"]
        runs = self.runs(ids)
        return [runs[run] for run in ids]

    def kept_candidates(self, assets: Iterable[str] | None = None) -> list[Run]:
        """Read the markers of blocked runs whose rows are still kept.

        They are kept until the asset's next run, or until they are pruned.
        """
        stopped = {entry.run for entry in self.last_runs(assets) if entry.kind != "published"}
        runs = self.runs(stopped - self.prunes(stopped).keys(), skip_damaged=True)
        return [run for run in runs.values() if run.candidate]

    # Samples and events

    def samples_by_run(self, ids: Collection[str]) -> dict[str, list[Sample]]:
        """Read the stored samples of failing rows of these runs, by run id."""
        wanted = [self._dialect.is_in("run", ids)]
        rows = self._select(["run", "body"], wanted, table=self.tables.samples)
        return {run: msgspec.json.decode(body, type=list[Sample]) for run, body in rows}

    def sampled(self) -> set[str]:
        """The runs that have samples."""
        return {run for (run,) in self._select(["run"], [], table=self.tables.samples)}

    def sampled_assets(self) -> set[str]:
        """The keys of the assets that have samples."""
        run, samples = self._dialect.quote("run"), self._name(self.tables.samples)
        rows = self._select(["asset_key"], [f"{run} in (select {run} from {samples})"])
        return {key for (key,) in rows}

    def last_events(self, kind: str, subject: str | None = None) -> dict[str, str]:
        """The detail of the latest event of a kind, for each subject or for one."""
        conditions = [
            self._is(kind),
            *([self._compare("subject", "=", subject)] if subject else []),
        ]
        table = self.tables.events
        return dict(
            self._ranked(["subject", "detail"], table, 1, ["subject"], "recorded_at", conditions)
        )

    def _of(self, *assets: str) -> str:
        """Give the condition that an entry is of one of these assets."""
        return self._dialect.is_in("asset_key", [asset.lower() for asset in assets])

    def _among(self, assets: Iterable[str] | None) -> list[str]:
        """Give the conditions that limit entries to these assets: none for all assets."""
        return [] if assets is None else [self._of(*assets)]

    def _is(self, *kinds: str) -> str:
        """Give the condition that an entry or event is of one of these kinds."""
        return self._dialect.is_in("kind", kinds)

    def _was_current(self) -> str:
        """Give the condition that an entry's run became the current release."""
        return f"{self._dialect.quote('run')} = {self._dialect.quote('current_release')}"

    def _compare(self, column: str, operator: str, value: Cell) -> str:
        """Give the condition that compares a column with a value."""
        return f"{self._dialect.quote(column)} {operator} {self._dialect.literal(value)}"

    def _all(self, kind: type[E], *conditions: str) -> list[E]:
        """Read all the entries that meet the conditions, oldest first."""
        return _in_order(kind, self._select(COLUMNS[:-1], conditions))

    def _last(self, kind: type[E], *conditions: str, by: str = "seq") -> E | None:
        """Read the entry that meets the conditions and is the last by the column `by`."""
        keys = ", ".join(f"{self._dialect.quote(key)} desc" for key in dict.fromkeys([by, "seq"]))
        rows = self._select(COLUMNS[:-1], conditions, f"order by {keys} limit 1")
        return next(iter(_in_order(kind, rows)), None)

    def _lasts(self, kind: type[E], count: int, of: list[str], conditions: list[str]) -> list[E]:
        """Read the last `count` entries of each group of the columns `of`."""
        return _in_order(
            kind, self._ranked(COLUMNS[:-1], self.tables.entries, count, of, "seq", conditions)
        )

    def _ranked(
        self,
        columns: Sequence[str],
        table: Table,
        count: int,
        groups: Sequence[str],
        order: str,
        conditions: Sequence[str],
    ) -> list[Any]:
        """The last `count` rows of each group. Only their keys are ranked, which is quicker."""
        quote, name = self._dialect.quote, self._name(table)
        group, keys = self._dialect.quote_all(groups), [*groups, order]
        place = f"row_number() over (partition by {group} order by {quote(order)} desc)"
        ranked = f"select {self._dialect.quote_all(keys)}, {place} as place from {name}"
        lasts = (
            f"select * from ({ranked} {_where(conditions)}) as ranked where place <= {int(count)}"
        )
        joined = f"{name} as t join ({lasts}) as lasts using ({self._dialect.quote_all(keys)})"
        return self._ask(columns, f"from {joined} {_where(conditions)}")

    def _select(
        self,
        columns: Sequence[str],
        conditions: Sequence[str],
        tail: str = "",
        table: Table | None = None,
    ) -> list[Any]:
        """Read these columns of the rows that meet the conditions, by default from `entries`."""
        name = self._name(table or self.tables.entries)
        return self._ask(columns, f"from {name} {_where(conditions)} {tail}")

    def _ask(self, columns: Sequence[str], rest: str) -> list[Any]:
        """Run a query of the ledger. The first also reads the format, to spare two round trips."""
        listed, quote = self._dialect.quote_all(columns), self._dialect.quote
        if self._is_first_question and self._lake_id is None:
            self._is_first_question, lake = False, self._name(self.tables.lake)
            more = (f"(select max({quote(name)}) from {lake})" for name in ("format", "lake_id"))
            with suppress(QueryError):  # `lake_id` then finds the cause
                rows = self._rows(f"select {listed}, {', '.join(more)} {rest}")
                if rows and rows[0][-1]:
                    self._take_format(*rows[0][-2:])
                    return [row[:-2] for row in rows]
        return self._rows(f"select {listed} {rest}") if self.lake_id else []

    def _rows(self, sql: str) -> list[Any]:
        """Run a query. A role that is denied the table of entries gets the filtered view."""
        table = self._engine.qualified(self.tables.entries.relation)
        if not (self._engine.grants and table in sql):
            return self._engine.rows(sql)
        try:
            rows, self._is_filtered = self._engine.rows(sql), False
        except (Forbidden, NotFound) as denial:
            view = self._engine.qualified(self.tables.readable_entries)
            try:
                rows, self._is_filtered = self._engine.rows(sql.replace(table, view)), True
            except QueryError:
                raise denial from None
        return rows

    def _name(self, table: Table) -> str:
        """Give a ledger table's name in SQL. A restricted role reads `readable_entries` instead."""
        if self._is_filtered and table == self.tables.entries:
            return self._engine.qualified(self.tables.readable_entries)
        return self._engine.qualified(table.relation)


def _where(conditions: Sequence[str]) -> str:
    """Give a WHERE clause of the conditions, or nothing if there are none."""
    return f"where {' and '.join(conditions)}" if conditions else ""


def _in_order(kind: type[E], rows: Iterable[Row]) -> list[E]:
    """Make entries of rows that are all of this kind, sorted by their place."""
    entries = sorted(map(entry_of, rows), key=lambda entry: (entry.seq, entry.asset_key))
    return cast(list[E], entries)
