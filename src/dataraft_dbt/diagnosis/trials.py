"""The promises that `doctor` tries. Each trial yields what it finds wrong."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from dataraft_dbt.checks.evidence import CheckResult
from dataraft_dbt.contracts.model import Column, Contract
from dataraft_dbt.diagnosis import cases, dbt_trials
from dataraft_dbt.diagnosis.race import race_on
from dataraft_dbt.diagnosis.scratch_lake import NotNeeded, Scratch
from dataraft_dbt.engines.atomic import AtomicEngine
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.engines.staged import StagedEngine
from dataraft_dbt.errors import LakeError
from dataraft_dbt.lake.results import BundleResult
from dataraft_dbt.releases.read import source_release
from dataraft_dbt.releases.rollback import rollback_bundle
from dataraft_dbt.releases.verify import verify
from dataraft_dbt.store.committer import keeping

NO_RELEASE = "it needs a release that could not be made"
_BUNDLE, _RACES = ("checked", "parents"), 5


class Trial(NamedTuple):
    """One promise and the method that tries it.

    `needs` is the asset that an earlier trial must have released.
    """

    name: str
    promise: str
    run: Callable[[Trials], Iterator[str]]
    needs: str | None = None


class Trials:
    """The trials, each of which yields a sentence for every fault that it finds.

    `note` is what the last trial has to add to its promise.
    """

    def __init__(self, scratch: Scratch) -> None:
        self.scratch, self._lake, self._engine = scratch, scratch.lake, scratch.engine
        self.released: list[str] = []
        self.note = ""
        self._waived: dict[str, list[str]] = {}

    def values(self) -> Iterator[str]:
        """Try that awkward values and column names are read back unchanged from a release."""
        awkward = cases.known_to(self._engine.dialect, cases.AWKWARD)
        self.scratch.put("awkward", awkward)
        numbered = ((n, name) for n, name in enumerate(cases.NAMES) if name in awkward)
        columns = {name: Column(nullable=True, values=[n]) for n, name in numbered}
        yield from self._release({"awkward": Contract(columns=columns, extra_columns="allow")})
        wanted = cases.rows_of(awkward)
        names, rows = self._awkward()
        if [name if name in cases.NAMES else name.lower() for name in names] != [*awkward]:
            yield f"the columns came back as {names}"
        if len(rows) != len(wanted):
            yield f"{len(rows)} rows came back, of {len(wanted)}"
        for given, row in zip(wanted, rows, strict=False):
            for (kind, _), value, found in zip(awkward.values(), given, row, strict=False):
                is_float = isinstance(value, float) or isinstance(found, float)
                if repr(value) != repr(found) if is_float else value != found:
                    yield f"the {kind} {value!r} came back as {found!r}"

    def digests(self) -> Iterator[str]:
        """Try that equal rows have one digest, and that nearly equal values have different ones."""

        def digest(table: str, changed: str | None = None) -> str:
            row = {
                n: (kind, [pair[1 if n == changed else 0]])
                for n, (kind, pair) in cases.TWINS.items()
            }
            return self._engine.measure(self.scratch.put(table, dict(row)))[1]

        first = digest("twin")
        if digest("same_twin") != first:
            yield "two tables of the same row have different digests"
        for name, (kind, (one, other, *_)) in cases.known_to(
            self._engine.dialect, cases.TWINS
        ).items():
            if digest(f"twin_{name}", name) == first:
                yield f"the {kind} values {one!r} and {other!r} have the same digest"

    def frozen(self) -> Iterator[str]:
        """Try that a release stays the same when its model is changed or dropped."""
        table, before = self.scratch.name("awkward"), repr(self._awkward())
        for verb, statement in [
            ("changed", f"update {table} set {self.scratch.column('id')} = 0 where true"),
            ("dropped", f"drop table {table}"),
        ]:
            self._engine.execute(statement)
            try:
                if repr(self._awkward()) != before:
                    yield f"the release changed when its model was {verb}"
            except LakeError as error:
                yield f"the release can't be read since its model was {verb}: {error}"

    def clean_rows(self) -> Iterator[str]:
        """Try that rows which meet a contract are released."""
        yield from self._release(self._build(cases.ROWS))
        yield from self._showing(cases.ROWS)

    def faults(self) -> Iterator[str]:
        """Try that each planted fault blocks the release, with the right count of rows."""
        result = self.scratch.publish(self._build(cases.ROWS + 2, faulty=True))
        found, planted = _failures(result), cases.planted()
        for name in {**planted, **found}:
            check, count = found.get(name), planted.get(name)
            if check is None:
                yield f"{cases.described(name)} let its fault through"
            elif name not in planted or (check.status, check.failed_rows) != ("failed", count):
                yield f"{_told(check)}, where {count or 'no'} rows are at fault"
        yield from self._showing(cases.ROWS)
        self.note = f"{len(planted)} faults"

    def switch(self) -> Iterator[str]:
        """Try that a new release switches all the stable views of its bundle."""
        yield from self._release(self._build(cases.ROWS + 1))
        yield from self._showing(cases.ROWS + 1)

    def grants(self) -> Iterator[str]:
        """Try that the roles in `grants` can still read the views after a switch."""
        if not (roles := self._lake.config.grants):
            raise NotNeeded("no `grants` are set")
        if not (grants := self._engine.grants):
            raise NotNeeded("`grants` do nothing on this engine; use its own access control")
        self._require_a_switch()
        release = source_release(self._lake, "checked").record.release_view.relation
        for view in (self._lake.store.default_view("checked"), release):
            for role in roles:
                if not grants.may_read(grants.role_in_settings(role), view):
                    yield f"{role} may not read {view}"
        self.note = ", ".join(roles)

    def rollback(self) -> Iterator[str]:
        """Try that a rollback shows the earlier release again."""
        self._require_a_switch()
        rollback_bundle(self._lake, "checked")
        yield from self._showing(cases.ROWS)

    def race(self) -> Iterator[str]:
        """Try that of two writers who claim one place in the ledger, exactly one succeeds."""
        ledger = self._lake.ledger
        with race_on(self._lake) as race:
            for _ in range(_RACES):
                head = ledger.head("awkward")
                winners = race.winners(head)
                stored = [getattr(e, "tag", None) for e in ledger.since(head.asset, head.seq + 1)]
                if len(winners) != 1 or stored != winners:
                    yield f"{len(winners)} writers won one place, and {len(stored)} are stored"
                    return
        self.note = f"{_RACES} races" if race.overlaps else "they take turns here"

    def verify(self) -> Iterator[str]:
        """Try that `verify` finds no problem in an untouched lake."""
        yield from (problem.message for problem in verify(self._lake).problems)

    def tampering(self) -> Iterator[str]:
        """Try that `verify` notices a release in which one float was changed.

        A part may refuse an update, so a changed copy takes its name.
        """
        engine, key, floats = self._engine, self.scratch.column("id"), self.scratch.column("sum")
        snapshot = source_release(self._lake, "awkward").record.release_view.snapshot
        part = Relation(snapshot.store, snapshot.slices[0].part.table)
        table, copy = engine.qualified(part), self.scratch.name("untampered")
        twin = f"(select max({floats}) from {copy} where {key} = 2)"
        changed = {floats: f"case when {key} = 1 then {twin} else {floats} end as {floats}"}
        names = (engine.dialect.quote(field.name) for field in engine.fields(part))
        columns = ", ".join(changed.get(name, name) for name in names)
        engine.execute(f"create table {copy} as select * from {table}")
        try:
            if isinstance(engine, StagedEngine):
                engine.perform(engine.dropping("table", part))
            else:
                engine.execute(f"drop table {table}")
        except QueryError:
            if not isinstance(engine, AtomicEngine):
                raise
            # It may refuse to drop a table that has views.
            engine.execute(keeping(engine, part.schema, part.name, f"true_{part.name}"))
        engine.execute(f"create table {table} as select {columns} from {copy}")
        problems = verify(self._lake, "awkward").problems
        if not any(p.kind == "part" and "has changed" in p.message for p in problems):
            yield "a float of a release was changed in its 17th digit, and `verify` didn't say so"

    def _release(self, contracts: dict[str, Contract | None]) -> Iterator[str]:
        """Publish clean models, and yield what went wrong.

        A check that wrongly blocks is waived from then on, so that later trials can run.
        """
        name = next(iter(contracts))
        result = self.scratch.publish(contracts, self._waived.get(name, ()))
        if failures := _failures(result):
            yield from (f"on clean rows, {_told(check)}" for check in failures.values())
            self._waived.setdefault(name, []).extend(check.name for check in failures.values())
            result = self.scratch.publish(contracts, self._waived[name])
        if result.status == "published":
            self.released.append(name)
        else:
            yield f"the publication ended as {result.status}"
        yield from (problem for run in result.runs.values() for problem in run.problems)

    def _build(self, rows: int, *, faulty: bool = False) -> dict[str, Contract | None]:
        """Create the bundle's table and view, and return their contracts.

        It has one of each, since an engine may freeze them in different ways.
        """
        table, view = map(self.scratch.name, _BUNDLE)
        self._engine.execute(f"drop view if exists {view}")
        self._engine.execute(f"drop table if exists {table}")
        self.scratch.put("checked", cases.checked_rows(rows, faulty=faulty))
        self._engine.execute(
            f"create view {view} as select {self.scratch.column('id')} from {table}"
        )
        return {"checked": cases.contract(), "parents": None}

    def _showing(self, rows: int) -> Iterator[str]:
        """Yield a sentence for each of the bundle's stable views that shows another row count."""
        for asset in _BUNDLE:
            view = self._engine.qualified(self._lake.store.default_view(asset))
            [(found,)] = self._engine.rows(f"select count(*) from {view}")
            if found != rows:
                yield f"the view of {asset} shows {found} rows, and its release has {rows}"

    def _awkward(self) -> tuple[list[str], list[tuple[Any, ...]]]:
        """Read the column names and the sorted rows of the release with awkward values."""
        table = source_release(self._lake, "awkward").to_arrow()
        rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
        return table.column_names, sorted(rows, key=lambda row: row[0])

    def _require_a_switch(self) -> None:
        """Raise `LakeError` unless an earlier trial has switched the bundle's views."""
        if self.released.count("checked") < 2:
            raise LakeError(NO_RELEASE)
        if any(self._showing(cases.ROWS + 1)):
            raise LakeError("it needs views that have switched")


def _failures(result: BundleResult) -> dict[str, CheckResult]:
    """Give a bundle's failed checks by their names in lower case."""
    return {c.name.lower(): c for run in result.runs.values() for c in run.quality.failures}


def _told(check: CheckResult) -> str:
    """Word a failed check, with the type and the bound of its case."""
    return cases.described(check.name.lower()) + str(check).removeprefix(check.name)


def _of_scratch(run: Callable[[Scratch], Iterator[str]]) -> Callable[[Trials], Iterator[str]]:
    """Make a trial of a function that needs nothing from the earlier ones."""
    return lambda trials: run(trials.scratch)


TRIALS = [
    Trial("values", "awkward values and names come back exactly", Trials.values),
    Trial("digests", "nearly equal values get different digests", Trials.digests),
    Trial("frozen", "a release outlasts its model, unchanged", Trials.frozen, "awkward"),
    Trial("clean rows", "a bundle passes every kind of check", Trials.clean_rows),
    Trial("faults", "each blocks, with its exact count", Trials.faults, "checked"),
    Trial("switch", "a bundle's views show its new release", Trials.switch, "checked"),
    Trial("grants", "roles may read after a switch", Trials.grants),
    Trial("rollback", "a bundle's views show the release before", Trials.rollback),
    Trial("race", "one of two commits wins", Trials.race, "awkward"),
    Trial("dbt's tests", "one runs on the copy, and blocks", _of_scratch(dbt_trials.dbts_tests)),
    Trial("model grants", "they replace the lake's", _of_scratch(dbt_trials.models_grants)),
    Trial("adoption", "a release takes an old table's name", _of_scratch(dbt_trials.adoption)),
    Trial("verify", "digests, views and ledger agree", Trials.verify, "awkward"),
    Trial("tampering", "verify notices a changed value", Trials.tampering, "awkward"),
]
