"""`failures`: writing out all the rows of a blocked run that failed its checks."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.checks.evidence import CheckResult
from dataraft_dbt.checks.failing_rows import failing_rows
from dataraft_dbt.checks.planner import Planned, plan
from dataraft_dbt.checks.probe import Failing
from dataraft_dbt.checks.subject import Readable, Subject
from dataraft_dbt.contracts.combination import Combined
from dataraft_dbt.contracts.model import Contract, Rule
from dataraft_dbt.contracts.sensitivity import Marks
from dataraft_dbt.dbt.builds.build_result import BuildLike
from dataraft_dbt.dbt.builds.compiled_project import Compiled
from dataraft_dbt.dbt.project.folders import find_project, find_target_path
from dataraft_dbt.display import count_of
from dataraft_dbt.documents.paths import StrPath
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.errors import (
    ConfigError,
    ContractError,
    DataraftError,
    LakeError,
    ReleaseNotFound,
    did_you_mean,
    log,
)
from dataraft_dbt.lake.lake import Lake, LakeLike, opened
from dataraft_dbt.ledger.recorded_marks import recorded_marks
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.publication.refusals.lake_identity import locate_compiled
from dataraft_dbt.publication.subjects.dbt_session import share_dbt_session
from dataraft_dbt.publication.subjects.project_marks import ProjectMarks
from dataraft_dbt.releases.export import export
from dataraft_dbt.releases.source import Source
from dataraft_dbt.sql.text import unused_name
from dataraft_dbt.sql.types import Field

if TYPE_CHECKING:
    import pyarrow


class Failures(Struct, frozen=True, kw_only=True):
    """What `failures` wrote.

    Attributes:
        asset: The asset's name.
        run: The id of the blocked run.
        path: The file. None if no check has rows to show, and then no file was written.
        rows: How many rows the file has.
        checks: How many of those rows failed each check, by its name.
        without_rows: The checks that have no rows in the file, each with the reason.
        recounted: The run's own count, for each check that now finds another number of rows.
        withheld: The sensitive columns, which are left out.
    """

    asset: str
    run: str
    path: Path | None
    rows: int
    checks: dict[str, int]
    without_rows: dict[str, str]
    recounted: dict[str, int]
    withheld: tuple[str, ...]

    def __str__(self) -> str:
        what = f"run {self.run} of {self.asset}"
        rows = count_of(self.rows, "failing row")
        lines = [
            f"Wrote {rows} of {what} to {self.path}."
            if self.path
            else f"No check of {what} has rows to show, so no file was written."
        ]
        for name, count in self.checks.items():
            then = f" (the run counted {self.recounted[name]:,})" if name in self.recounted else ""
            lines.append(f"  {name}: {count:,}{then}")
        lines += [f"  {name} has no rows: {why}." for name, why in self.without_rows.items()]
        if self.withheld and self.path:
            lines.append(f"Sensitive columns, left out: {', '.join(self.withheld)}")
        return "\n".join(lines)


def failures(
    lake: LakeLike,
    asset: str,
    path: StrPath,
    check: str | None = None,
    *,
    result: BuildLike | None = None,
    bom: bool = False,
) -> Failures:
    """Write to a file all the rows that failed a check, or drew a warning, in a blocked run.

    The file has the table's columns except the sensitive ones, and a last column, `failed_checks`.

    Args:
        lake: The lake, as for `publish`.
        asset: The asset. The rows of its blocked run are kept until its next run.
        path: The `.parquet` or `.csv` file to write, as `export` does.
        check: The name of one check, to write only its rows.
        result: The build or target folder that has the SQL of dbt's tests, which the lake never
            stores. By default, that of the dbt project in the working directory.
        bom: Start a CSV file with a byte-order mark, for Excel.

    Raises:
        ReleaseNotFound: The lake keeps no rows of a blocked run of the asset.
    """
    with opened(lake) as reading:
        run = _kept(reading, asset)
        compiled = _compiled(reading, run, result)
        subject = _subject(reading, run, compiled)
        planned = {one.name: one for one in plan(subject)}
        found, without_rows = {}, {}
        for one in _chosen(run, check):
            try:
                found[one.name] = _failing(subject, one, planned.get(one.name))
            except (ContractError, QueryError) as error:
                without_rows[one.name] = str(error).rstrip(".")
        hidden = subject.this.sensitive
        shown = [field for field in run.fields if field.name.lower() not in hidden]
        counts, written = Counter[str](), None
        if found:
            log.info("Writing the failing rows of %s", run.asset)
            last = unused_name("failed_checks", [field.name for field in run.fields])
            rows = _Rows(
                record=run,
                database=reading.engine.database,
                lake=replace(reading.handle(), borrowed=reading),
                fields=(*shown, Field(last, "varchar")),
                query=failing_rows(subject, shown, list(found.values())),
                checks=tuple(found),
                counts=counts,
            )
            written = export(rows, path, bom=bom)
    # A dbt test or a query counts what it returns, which need not be rows of the table.
    counted = {c.name: c.failed_rows for c in run.checks if c.name in found and c.tested_rows}
    return Failures(
        asset=run.asset,
        run=run.id,
        path=written.path if written else None,
        rows=written.rows if written else 0,
        checks={name: counts[name] for name in found},
        without_rows=without_rows,
        recounted={name: n for name, n in counted.items() if n and n != counts[name]},
        withheld=tuple(field.name for field in run.fields if field not in shown),
    )


def _kept(lake: Lake, asset: str) -> Run:
    """Find the asset's blocked run whose rows are still kept, or say why there is none."""
    ledger = lake.ledger
    name = ledger.head(asset).asset
    if not lake.store.has_release_views:
        raise LakeError(f"{lake.engine.label} is a mirror, and has no blocked rows. Use the lake.")
    for run in ledger.kept_candidates([asset]):
        if lake.store.has_parts(run.release_view):
            return run
    last = next((ledger.run(entry.run) for entry in ledger.last_runs([asset])), None)
    if last is None:
        cause = "it has had no run, as dbt failed before its checks"
    elif last.status == "published":
        cause = f"its last run, {last.id}, was published"
    elif not last.quality.failures:
        cause = "its last run passed its checks, and was only held with its bundle"
    else:
        cause = f"the rows of its last run, {last.id}, are no longer kept. Publish again"
    raise ReleaseNotFound(f"{name} has no failing rows: {cause}. See `dataraft list`.")


def _chosen(run: Run, name: str | None) -> list[CheckResult]:
    """Choose the check of this name, or else all of the run's checks that failed or warned."""
    if name is None:
        return [c for c in run.quality.worst_first if c.blocks or c.status == "warned"]
    known = {check.name: check for check in run.checks}
    if name not in known:
        advice = did_you_mean(name, known) or f" `dataraft show {run.asset}` lists its checks."
        raise ConfigError(f"Run {run.id} of {run.asset} has no check {name!r}.{advice}")
    return [known[name]]


def _failing(subject: Subject, result: CheckResult, planned: Planned | None) -> Sequence[Failing]:
    """Give the conditions for a check's failing rows, or raise `ContractError` with the cause."""
    if result.status == "error":
        raise ContractError("it could not run")
    if result.status == "passed" and not result.failed_rows:
        raise ContractError("it passed")
    if isinstance(rule := planned and planned.about, Rule):
        if rule.python:
            raise ContractError("it is Python code, which is not stored")
        if rule.dbt_test and rule._code is None:
            raise ContractError(
                "dbt's SQL is not stored, and no compiled test of the project here is that one. "
                "Run this in the project, after `dbt compile`"
            )
    if not (planned and (find := planned.build().failing)):
        raise ContractError("it is about the table as a whole")
    failing = find()
    subject.engine.describe(failing_rows(subject, (), [failing]))  # so that it stops no other
    return failing


def _compiled(lake: Lake, run: Run, result: BuildLike | None) -> Compiled | None:
    """Find the dbt project's manifest, if it is at hand and has the run's model."""
    with suppress(DataraftError):
        if result is None and (project := find_project(None)):
            result = find_target_path(project, None)
        compiled = None if result is None else locate_compiled(lake, result)[1]
        if compiled and run.definition.node in compiled.manifest.nodes:
            share_dbt_session(lake, compiled)
            return compiled
    return None


def _subject(lake: Lake, run: Run, compiled: Compiled | None) -> Subject:
    """Set up the kept candidate for its checks, with the tables they read that are still kept."""
    ledger = lake.ledger
    others = ledger.kept_candidates(run.bundle.assets) if run.bundle else []
    bundle = [run, *(other for other in others if other.bundle == run.bundle and other != run)]
    labels = (label for check in run.checks for label in check.reads)
    read = {found[1] for label in labels if (found := re.match(r"release (\w+) of ", label))}
    releases = ledger.runs(read - ledger.prunes(read).keys()).values()

    def readable(one: Run) -> Readable:
        sql, label = lake.engine.readable(one.release_view), f"run {one.id} of {one.asset}"
        return Readable(sql=sql, label=label, fields=one.fields, rows=one.rows, is_kept=True)

    def other(name: str) -> Readable:
        named = (one for one in (*bundle, *releases) if one.asset.lower() == name.lower())
        if found := next(named, None):
            return readable(found)
        raise ContractError(f"the rows of {name} that it read are no longer kept")

    recorded = recorded_marks(ledger)
    marks = Marks.named(run.withheld) | recorded[run.asset.lower()] | recorded[run.definition.node]
    contract = run.declared_contract
    if compiled:
        marks |= ProjectMarks(lake, compiled).of_release(run)
        contract = contract and _with_dbt_tests(contract, run, compiled)
    return Subject(
        engine=lake.engine,
        this=replace(readable(run), marks=lambda: marks),
        contract=contract,
        asset=other,
        frozen={one.source: readable(one) for one in bundle},
        now=run.recorded_at,
    )


def _with_dbt_tests(contract: Contract, run: Run, compiled: Compiled) -> Contract:
    """Put the SQL of its dbt tests into a stored contract, which has only their digests."""
    if not any(rule.dbt_test for rule in contract.rules):
        return contract
    from dataraft_dbt.dbt.contracts.model_contract import dbt_contract
    from dataraft_dbt.dbt.gate.timeline import timeline_of

    build = compiled.tested_build
    manifest = timeline_of(build).tested_manifest if build else compiled.manifest
    today = dbt_contract(manifest, manifest.nodes[run.definition.node], None, compiled.project)
    code = {(rule.name, rule.dbt_test): rule._code for rule in today.rules}

    def with_code(part: Contract) -> Contract:
        rules = [replace(rule, _code=code.get((rule.name, rule.dbt_test))) for rule in part.rules]
        return replace(part, rules=rules)

    if isinstance(contract, Combined):
        return replace(contract, parts=tuple(map(with_code, contract.parts)))
    return with_code(contract)


class _Rows(Source, frozen=True, kw_only=True):
    """The failing rows as a `Source` for `export`. `query` ends in a boolean for each check."""

    query: str
    checks: tuple[str, ...]
    counts: Counter[str]

    @contextmanager
    def carried(self, limit: int | None = None) -> Iterator[pyarrow.RecordBatchReader]:
        """Stream the failing rows, each with the names of its checks, and count them by check."""
        import pyarrow
        import pyarrow.compute as compute

        width = len(self.fields) - 1

        def batches() -> Iterator[pyarrow.RecordBatch]:
            self.counts.clear()  # Parquet may need a first pass, to choose a number's type
            for batch in reader:
                flags = dict(zip(self.checks, batch.columns[width:], strict=True))
                self.counts.update({name: flag.true_count for name, flag in flags.items()})
                names = (compute.if_else(flag, name, None) for name, flag in flags.items())
                failed = compute.binary_join_element_wise(*names, "; ", null_handling="skip")
                yield pyarrow.record_batch([*batch.columns[:width], failed], schema=schema)

        with opened(self.lake) as lake:
            try:
                reader = lake.engine.batches(self.query)
            except QueryError as error:
                raise LakeError(
                    f"Can't find the failing rows of {self.asset}: {error}. Try one --check."
                ) from None
            types = [*reader.schema.types[:width], pyarrow.string()]
            schema = pyarrow.schema(zip(self.columns, types, strict=True))
            with reader:
                yield pyarrow.RecordBatchReader.from_batches(schema, batches())
