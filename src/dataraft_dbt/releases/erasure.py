"""Removing someone's rows from every release, on the record; and then their bytes from a file."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.checks.subject import field_named
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.location import scheme_of
from dataraft_dbt.engines.lookup import compact_file
from dataraft_dbt.engines.relations import Relation, Snapshot
from dataraft_dbt.errors import (
    ConfigError,
    ContractError,
    DataraftError,
    LakeError,
    did_you_mean,
    log,
)
from dataraft_dbt.lake.arguments import require_booleans
from dataraft_dbt.lake.lake import Lake, LakeHandle, LakeLike, Written, opened
from dataraft_dbt.lake.locate import locate
from dataraft_dbt.lake.namespaces import is_production, other_namespaces, projects_of
from dataraft_dbt.ledger.incidents import ErasureRequest, after_erasure, erasure_holds
from dataraft_dbt.ledger.recorded_marks import reads
from dataraft_dbt.ledger.records import Replacement, Run, parts_only_of
from dataraft_dbt.ledger.revision import Revision
from dataraft_dbt.mirrors.destination import is_mirror, mirror_label
from dataraft_dbt.mirrors.peers import every_mirror
from dataraft_dbt.releases import erasure_remains
from dataraft_dbt.releases.filters import has_value, values_in
from dataraft_dbt.releases.lookup import require_parts
from dataraft_dbt.sql.types import Field
from dataraft_dbt.store.part_rewrite import Eraser, Matching


class Erased(Struct, frozen=True, kw_only=True):
    """One run that loses rows to an erasure.

    Attributes:
        asset: The asset's name.
        run: The run's id.
        is_release: Whether the run is a release. If not, it is a blocked run whose rows were kept.
        rows: How many of its rows are erased.
        left: How many stay.
    """

    asset: str
    run: str
    is_release: bool
    rows: int
    left: int


class Erasure(Struct, frozen=True, kw_only=True):
    """What `erase` would remove, or has removed. It holds no erased value.

    Attributes:
        column: The column that was searched.
        assets: The assets that were searched.
        runs: The releases and blocked runs that lose rows.
        stored_rows: How many stored rows match. A row that releases share counts once, and rows
            that are left of pruned releases count too.
        samples: The ids of the runs whose samples of failing rows are deleted.
        held: The assets that get no release while dbt's table may have erased rows, each with the
            reasons of the erasures that hold it.
        freed: The assets that this erasure no longer holds.
        namespace: The namespace that this result is about, if the lake has one.
        others: The result for each other namespace that was searched. Their `remains` and
            `problems` are also listed in this one's.
        mirrors: The mirrors from which the rows go too.
        remains: The places that may still have the rows afterwards, in words.
        problems: What failed after the commit, such as a mirror's sync. If there is any, erase
            again.
        is_applied: Whether it was carried out, and not only planned.
    """

    column: str
    assets: tuple[str, ...]
    runs: tuple[Erased, ...]
    stored_rows: int
    samples: tuple[str, ...]
    held: dict[str, tuple[str, ...]] = {}
    freed: tuple[str, ...] = ()
    namespace: str | None = None
    others: tuple[Erasure, ...] = ()
    mirrors: tuple[str, ...] = ()
    remains: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    is_applied: bool = False


class Compaction(Struct, frozen=True, kw_only=True):
    """What `compact` did.

    Attributes:
        bytes_before: The earlier size of what was rewritten.
        bytes_after: Its size now.
    """

    bytes_before: int
    bytes_after: int


class _Order(Struct, frozen=True):
    """The arguments of one call of `erase`. `names` is None for every asset with the column."""

    names: Sequence[str] | None
    column: str
    values: list[Any]
    reason: str
    apply: bool


def erase(
    lake: LakeLike,
    asset: str | Sequence[str] | None = None,
    *,
    where: Mapping[str, Any],
    reason: str,
    apply: bool = False,
) -> Erasure:
    """Plan, and with `apply` carry out, the removal of rows from releases, samples and mirrors.

    On a lake with no namespace, it also searches the same project's namespaces in that database.
    dbt's tables are not changed. While one of them has the rows, its asset gets no new release.

    Args:
        asset: The asset or assets to search. By default, all that have the column.
        where: One column with a value or a list of values, such as `{"customer_id": [1, 2]}`.
        reason: Why, such as the request's number. The ledger records it and the column, but no
            value. Give each request a reason of its own.
        apply: Carry out the plan, which can't be undone. Otherwise nothing is changed.
    """
    require_booleans({"apply": apply})
    column, values = _checked(where, reason)
    with opened(lake, write=apply) as open_lake:
        if not open_lake.store.has_release_views:
            raise LakeError(f"{open_lake.place} is a mirror. Erase in its lake, and it follows.")
        if not open_lake.is_callers:
            open_lake.engine.learn_dbt_session(None, None, ())  # for the profile's memory limit
        order = _Order([asset] if isinstance(asset, str) else asset, column, values, reason, apply)
        if not apply:
            log.info("Reading %s", open_lake.place, extra={"place": open_lake.place})
        neighbours, places = _neighbours(open_lake, order)
        # Another namespace may have the column where this one no longer does.
        is_required = bool(order.names or not neighbours)
        assets = _having(open_lake, order.names, column, is_required=is_required)
        done, others, problems = _erase_in(open_lake, assets, order), [], []
        for other, found in neighbours:
            name = _named(other.config.namespace)
            try:
                others.append(_erase_in(other, found, order))
            except DataraftError as error:
                problems.append(f"{name} may still hold the rows: {error}")
            else:
                places += [f"in {name}: {place}" for place in others[-1].remains]
                problems += [f"in {name}: {problem}" for problem in others[-1].problems]
        places += [open_lake.engine.kind.retention_note, *erasure_remains.ELSEWHERE]
        return replace(
            done,
            others=tuple(others),
            remains=(*done.remains, *places),
            problems=(*done.problems, *problems),
        )


def compact(lake: LakeLike) -> Compaction:
    """Remove the bytes of erased rows from the database's files, where the engine keeps them.

    It rewrites a DuckDB file, a DuckLake's catalog file, or PostgreSQL's samples and statistics.
    Others must wait meanwhile, and `lake` can't be an open `Lake`.
    """
    if isinstance(lake, Lake):
        raise ConfigError("An open lake can't be compacted. Close it, and pass its path.")
    config = lake.config if isinstance(lake, LakeHandle) else locate(lake)
    if config.location is None or is_mirror(config.location):
        raise ConfigError("Only a lake itself can be compacted. Pass its path or URL.")
    before, after = compact_file(config.location, config.lock_timeout)
    return Compaction(bytes_before=before, bytes_after=after)


def _checked(where: Mapping[str, Any], reason: str) -> tuple[str, list[Any]]:
    """Validate the arguments of `erase`, and return the column and its values."""
    if not isinstance(where, Mapping) or len(where) != 1:
        raise ConfigError("Give one column to erase by, with its values. Erase again for another.")
    [(column, wanted)] = where.items()
    if not (values := values_in(wanted)):
        raise ConfigError(f"Give at least one value of {column} to erase.")
    if not (isinstance(reason, str) and reason.strip()):
        raise ConfigError("An erasure needs a reason, such as the number of the request.")
    if erasure_remains.mentions(reason, values):
        raise ConfigError(
            "The reason holds a value that is to be erased, and the ledger would keep it for ever. "
            "Give another, such as the number of the request."
        )
    return column, values


def _neighbours(lake: Lake, order: _Order) -> tuple[list[tuple[Lake, list[str]]], list[str]]:
    """Find the lake's other namespaces that an erasure must search.

    Returns each with its assets that have the column, and a note on each one that is not searched.
    """
    found, places = [], []
    namespaces = other_namespaces(lake)
    projects = projects_of(lake) if namespaces else set()
    for namespace, is_ours in namespaces.items():
        other, name = lake.in_namespace(namespace), _named(namespace)
        if not is_ours:
            places.append(f"perhaps {name}, which another role owns. Erase there with that role")
            continue
        try:
            if not (theirs := projects_of(other)):
                continue
            if theirs.isdisjoint(projects):  # the same id may be someone else there
                places.append(f"perhaps {name}, which another dbt project fills. Erase there too")
                continue
            names = None if order.names is None else list(other.ledger.heads(order.names))
            if not (assets := _having(other, names, order.column, is_required=False)):
                places += [f"in {name}: {p}" for p in erasure_remains.unsearched(other, (), (), "")]
            elif is_production(lake):
                found.append((other, assets))
            else:  # a trial on a developer's target must not destroy anyone else's rows
                places.append(f"perhaps {name}, which is another target's. Erase there too")
        except DataraftError as error:
            places.append(f"perhaps {name}, which could not be searched: {error}")
    return found, places


def _named(namespace: str | None) -> str:
    """Name a namespace for a message."""
    return f"the namespace {namespace}" if namespace else "the lake with no namespace"


def _erase_in(lake: Lake, assets: Sequence[str], order: _Order) -> Erasure:
    """Plan or apply an erasure in one namespace, and list the places that it can't reach."""
    if order.apply:
        readers = {run.asset for run in _sampled(lake, assets)}
        written = lake.write([*assets, *readers], lambda r: _Search(lake, assets, order).apply(r))
        written = _with_late_samples(lake, assets, order, written)
    else:
        written = Written(_Search(lake, assets, order).plan())
    done = _with_mirrors(lake, written)
    if order.apply and erasure_remains.leftovers(lake):
        # Our entries have taken the places of killed writers, so the next write clears theirs away.
        with suppress(LakeError):
            lake.write([], lambda revision: None)
    places = chain(
        erasure_remains.in_the_ledger(lake, assets, order.values),
        erasure_remains.in_leftovers(lake),
    )
    return replace(done, remains=(*done.remains, *places))


def _with_late_samples(
    lake: Lake, assets: Sequence[str], order: _Order, written: Written[Erasure]
) -> Written[Erasure]:
    """Drop the samples that other assets' checks took of these assets while the erasure ran."""

    def compose(revision: Revision) -> list[str]:
        runs = _sampled(lake, assets)
        revision.require_turns(run.asset for run in runs)
        for run in {run.asset.lower(): run for run in runs}.values():
            step = Replacement(snapshot=None, column=order.column)
            revision.replace_rows(run, step, "erase", order.reason)
        revision.drop(samples=[run.id for run in runs])
        return [run.id for run in runs]

    try:
        if not (late := _sampled(lake, assets)):
            return written
        again = lake.write([run.asset for run in late], compose)
    except LakeError as error:
        problem = f"samples that were stored during the erasure may hold the rows: {error}"
        return replace(written, problems=(*written.problems, problem))
    samples = dict.fromkeys([*written.value.samples, *again.value])
    done = replace(written.value, samples=tuple(samples))
    is_mirror_behind = written.is_mirror_behind or again.is_mirror_behind
    return Written(done, (*written.problems, *again.problems), is_mirror_behind)


def _having(
    lake: Lake, names: Sequence[str] | None, column: str, *, is_required: bool
) -> list[str]:
    """List the assets whose stored rows or samples may have the column."""
    ledger = lake.ledger
    heads = ledger.heads().values() if names is None else map(ledger.head, names)
    known = {head.asset_key: head.asset for head in heads}
    runs = ledger.runs(entry.run for entry in ledger.unpruned_runs(known)).values()
    found = {run.asset.lower() for run in runs if field_named(run.fields, column)}
    # An erasure that holds an asset must be able to free it, whatever has been pruned since.
    held = erasure_holds(ledger, ledger.heads(known).values())
    found |= {key for key in held if any(one.column == column.lower() for one in held[key])}
    lacking = [known[key] for key in known.keys() - found] if names else []
    if is_required and (lacking or not found):
        advice = did_you_mean(column, {field.name for run in runs for field in run.fields})
        what = f"{min(lacking)} keeps no rows with" if lacking else "No asset keeps rows with"
        raise ConfigError(f"{what} a column {column!r}.{advice or ' Check its name.'}")
    return sorted(known[key] for key in found)


def _sampled(lake: Lake, assets: Collection[str]) -> list[Run]:
    """List the runs whose samples may show the assets' rows.

    These are the assets' own runs, and the runs with a check that reads one of the assets.
    """
    ledger = lake.ledger
    searched, keys = ledger.last_markers(assets), {asset.lower() for asset in assets}
    return [
        run
        for run in ledger.runs(ledger.sampled()).values()
        if run.asset.lower() in keys
        or any(reads(check, other) for check in run.checks for other in searched)
    ]


class _Search:
    """Finds the rows to erase in the stored runs of some assets, and removes them."""

    def __init__(self, lake: Lake, assets: Sequence[str], order: _Order) -> None:
        self._lake, self._assets, self._reason = lake, assets, order.reason
        self._column, self._values = order.column, order.values
        releases = lake.ledger.kept_releases(assets)
        require_parts(lake.store, releases)
        # A lake that was restored from a mirror, which has no candidates, lacks their rows.
        candidates = lake.ledger.kept_candidates(assets)
        self._runs = releases + [
            run for run in candidates if lake.store.has_parts(run.release_view)
        ]
        self._sampled = _sampled(lake, assets)
        log.info("Searching %s", ", ".join(assets))
        try:
            self._eraser = Eraser(lake.engine, self._conditions())
        except QueryError as error:
            raise LakeError(
                f"Can't search by {order.column}: {error}. Check that the value suits the "
                "column's type."
            ) from None
        ledger, lasts = lake.ledger, lake.ledger.last_markers(assets)
        self._lasts = {run.asset.lower(): run for run in sorted(lasts, key=lambda run: run.asset)}
        self._tables, copies = erasure_remains.dbt_tables(lake, self._lasts)
        # One model may be published as several assets.
        tables = dict.fromkeys(chain(*self._tables.values(), copies))
        self._live = {table: self._in_live_table(table) for table in tables}
        self._request = ErasureRequest(order.column.lower(), order.reason)
        self._held = erasure_holds(ledger, ledger.heads(assets).values())
        self._holds = {key: holds for key in self._lasts if (holds := self._hold(key)) is not None}

    def plan(self) -> Erasure:
        """Report what the erasure would remove and which assets it would hold. Change nothing."""
        lost = {run.id: self._eraser.lost.get(_snapshot(run), 0) for run in self._runs}
        held = self._held_afterwards()
        lifted = (self._lasts[key].asset for key, holds in self._holds.items() if not holds)
        return Erasure(
            column=self._column,
            assets=tuple(self._assets),
            runs=tuple(
                Erased(
                    asset=run.asset,
                    run=run.id,
                    is_release=run.status == "published",
                    rows=lost[run.id],
                    left=run.rows - lost[run.id],
                )
                for run in sorted(self._runs, key=lambda run: run.asset.lower())
                if lost[run.id]
            ),
            stored_rows=sum(self._eraser.stored.values()),
            samples=tuple(run.id for run in self._sampled),
            held=held,
            freed=tuple(asset for asset in lifted if self._reason not in held.get(asset, ())),
            namespace=self._lake.config.namespace,
            remains=tuple(self._remains()),
        )

    def apply(self, revision: Revision) -> Erasure:
        """Rewrite the parts that hold the rows, drop the samples, and record it in the revision."""
        revision.require_turns(run.asset for run in self._sampled)
        reason, holds = self._reason, self._holds
        plan, changed = self.plan(), dict[Snapshot, Snapshot]()
        if self._eraser.affected:
            log.info("Rewriting the parts that hold the rows")
            try:
                changed, candidates = self._eraser.rewrite(revision.committer)
            except QueryError as error:
                raise LakeError(
                    f"Can't rewrite a part: {error}. Nothing was erased. Make sure that the lake "
                    "has room for a second copy, and that this role may write to its store."
                ) from None
            revision.keep(candidates)
        before = [run for run in self._runs if _snapshot(run) in changed]
        after = []
        for run in before:
            new = changed[_snapshot(run)]
            step = Replacement(snapshot=new, erased_rows=run.rows - new.rows, column=self._column)
            step = replace(step, holds=holds.get(run.asset.lower()))
            revision.replace_rows(run, step, "erase", reason)
            after.append(run.after(step))
        recorded = {run.asset.lower() for run in before}
        concerned = [*(self._lasts[key] for key in holds), *self._sampled]
        for key, run in {run.asset.lower(): run for run in concerned}.items():
            if key not in recorded:
                step = Replacement(snapshot=None, column=self._column, holds=holds.get(key))
                revision.replace_rows(run, step, "erase", reason)
        others = [run for run in self._runs if _snapshot(run) not in changed]
        revision.drop(parts=parts_only_of(before, [*after, *others]), samples=plan.samples)
        return replace(plan, is_applied=True)

    def _conditions(self) -> dict[Snapshot, Matching]:
        """Give each snapshot that has the column the condition that selects the rows to erase.

        A value may suit the column's type in only some releases, but it must suit one.
        """
        fields = {field for run in self._runs if (field := field_named(run.fields, self._column))}
        for value in self._values if fields else ():
            faults = [fault for field in fields if (fault := self._misfit(field, value))]
            if len(faults) == len(fields):
                raise ConfigError(f"Can't erase by {self._column}: {faults[0]}")
        found = {field: self._matching(field) for field in fields}
        return {
            _snapshot(run): found[field]
            for run in self._runs
            if (field := field_named(run.fields, self._column))
        }

    def _misfit(self, field: Field, value: Any) -> str | None:
        """Say why a value can't be compared with the field, or give None if it can."""
        try:
            has_value(self._lake.engine.dialect, field, [value])
        except ContractError as error:
            return str(error)
        return None

    def _matching(self, field: Field) -> Matching:
        """Build the condition that the field has one of those values that suit its type."""
        if field.data_type.members or field.data_type.name == "blob":
            raise ConfigError(
                f"Can't compare {field.name}, a {field.data_type.name}, with a value. Erase by "
                "another column, or name the assets in which this one is plain."
            )
        fitting = [value for value in self._values if not self._misfit(field, value)]
        return Matching(field.name, has_value(self._lake.engine.dialect, field, fitting))

    def _hold(self, key: str) -> bool | None:
        """Give True if the erasure holds an asset, False if it frees it, and otherwise None."""
        counts = {self._live[table] for table in self._tables[key]}
        runs = (run for run in self._runs if run.asset.lower() == key)
        had_rows = any(self._eraser.lost.get(_snapshot(run)) for run in runs)
        if self._request in self._held.get(key, ()):
            # An erasure that is run again finds nothing stored. One that does is another request
            # with the same reason, and a second hold records that the two can't be told apart.
            if had_rows:
                return True
            return False if counts == {0} and not self._eraser.affected else None
        return True if any(counts) or (None in counts and had_rows) else None

    def _held_afterwards(self) -> dict[str, tuple[str, ...]]:
        """Give the reasons for which each asset will be held once this erasure is applied."""
        found = {}
        for key, run in self._lasts.items():
            requests = self._held.get(key, [])
            if key in self._holds:
                requests = after_erasure(requests, self._request, self._holds[key])
            if requests:
                found[run.asset] = tuple(dict.fromkeys(one.reason for one in requests))
        return found

    def _remains(self) -> Iterator[str]:
        """Name the dbt tables that still have the rows, and the places that were not searched."""
        for table, count in self._live.items():
            if count is None:
                yield f"perhaps dbt's table {table}, which could not be searched"
            elif count:
                yield f"dbt's table {table} (rows: {count:,}). Remove them there and upstream"
        for table in erasure_remains.set_aside(self._lake):
            if (count := self._in_live_table(table)) is None:
                yield f"perhaps the old table {table}, which could not be searched"
            elif count:
                yield f"the old table {table} (rows: {count:,}). Remove them there, or drop it"
        yield from erasure_remains.unsearched(self._lake, self._assets, self._runs, self._column)

    def _in_live_table(self, table: Relation) -> int | None:
        """Count the rows to erase that dbt's table still has.

        Gives 0 if the table or its column is gone, and None if the table can't be searched.
        """
        engine = self._lake.engine
        with suppress(DataraftError):
            if table.database is None and not engine.exists(table):
                return 0
            if not (field := field_named(engine.fields(table), self._column)):
                return 0
            condition = self._matching(field).condition
            sql = f"select count(*) from {engine.whole(table)} where {condition}"
            return int(engine.rows(sql)[0][0])
        return None


def _snapshot(run: Run) -> Snapshot:
    """Give the snapshot that holds a run's rows."""
    return run.release_view.snapshot


def _with_mirrors(lake: Lake, written: Written[Erasure]) -> Erasure:
    """Sync every mirror that can be found after an erasure, and add the outcome to its result."""
    configured = lake.config.mirror and mirror_label(lake.config.mirror)
    done, problems = written.value, list(written.problems)
    mirrors, places = [], []
    for mirror, found in every_mirror(lake.ledger, lake.config.mirror).items():
        try:
            if mirror != configured:
                if isinstance(found, Exception):
                    raise found
                if not found:
                    places.append(f"perhaps the mirror {mirror}, which is not found from here")
                    continue
                if done.is_applied:
                    lake.remember(synced := lake.sync(mirror))
                    synced.require_whole()
        except (DataraftError, OSError) as error:
            problems.append(f"the mirror {mirror} may still hold the rows: {error}")
        else:
            mirrors.append(mirror)
            if scheme_of(mirror):
                places.append(f"old versions of the files in {mirror}, until the bucket drops them")
    if written.is_mirror_behind:
        mirrors = [mirror for mirror in mirrors if mirror != configured]
    return replace(
        done, mirrors=tuple(mirrors), problems=tuple(problems), remains=(*places, *done.remains)
    )
