"""Running a plan: one scan for all that fits in it, and evidence for every check."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from dataraft_dbt.checks.carry_over import is_proved, proof_of
from dataraft_dbt.checks.evidence import CheckResult, Quality, Sample, Status
from dataraft_dbt.checks.planner import Planned, plan
from dataraft_dbt.checks.probe import Finding, Probe, decided
from dataraft_dbt.checks.samples import discreetly, sample_of
from dataraft_dbt.checks.subject import Subject, as_dbt
from dataraft_dbt.contracts.quantities import allowance
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.errors import ContractError


class Checked(Struct, frozen=True):
    """The outcome of all checks: the verdict, samples, figures to store, and proofs."""

    quality: Quality
    samples: tuple[Sample, ...]
    figures: dict[str, str | None] = {}
    proofs: tuple[str, ...] = ()


def run_checks(subject: Subject, waive: Mapping[str, str]) -> Checked:
    """Run all the checks of a table, with as few scans as possible, and apply the waivers."""
    planned = plan(subject)
    probes = [_build(check) for check in planned]
    values, carried, proofs = _aggregate(subject, probes)
    screened = _screen(subject, probes)
    results, samples = [], []
    figures: dict[str, str | None] = {}
    for check, probe in zip(planned, probes, strict=True):
        sampled = as_dbt(subject) if check.kind == "dbt_test" else subject
        if probe.screen and screened[probe.screen.aggregate] == 0:
            finding = probe.screen.finding
        else:
            finding = discreetly(sampled, probe, _judge(probe, values))
        status = _status(check, finding, subject.this.rows)
        counts_rows = finding.failed_rows is not None and check.kind not in ("query", "dbt_test")
        figures |= finding.figures
        proofs += [finding.proof] if finding.proof else []
        # A dbt test that found anything has run its own query, on all the rows.
        is_by_scan = finding.failed_rows == 0 if check.kind == "dbt_test" else counts_rows
        is_carried = probe.aggregates and carried.issuperset(probe.aggregates)
        is_spared = is_by_scan and is_carried and not probe.across_rows
        spared = subject.shared.rows if subject.shared and is_spared else 0
        results.append(
            CheckResult(
                name=check.name,
                kind=check.kind,
                status="waived" if check.name in waive else status,
                columns=probe.columns,
                tested_rows=subject.this.rows if counts_rows else None,
                failed_rows=finding.failed_rows,
                carried_rows=finding.carried_rows or spared,
                detail=finding.detail,
                reads=probe.reads,
                waiver=waive.get(check.name),
            )
        )
        if status in ("failed", "warned", "error"):
            samples.append(sample_of(sampled, check.name, probe, finding))
    quality = Quality.of(results, has_contract=subject.contract is not None)
    return Checked(quality, tuple(filter(None, samples)), figures, tuple(dict.fromkeys(proofs)))


def _build(check: Planned) -> Probe:
    """Build a check's probe. One that can't be built gives an `error` finding."""
    try:
        return check.build()
    except (ContractError, QueryError) as error:
        return decided(_could_not_run(error))


def _aggregate(
    subject: Subject, probes: Sequence[Probe]
) -> tuple[dict[str, Any], set[str], list[str]]:
    """Compute the probes' aggregates, leaving out shared rows that were proved before.

    Returns each aggregate's value, the aggregates that left rows out, and the proofs for the next
    release.
    """
    shared = subject.shared
    counts = {sql: count for probe in probes for sql, count in probe.row_counts.items()}
    proofs = {sql: proof_of(subject, sql, count.inputs) for sql, count in counts.items()}
    carried = dict.fromkeys(sql for sql, proof in proofs.items() if is_proved(subject, proof))
    aggregates = dict.fromkeys(sql for probe in probes for sql in probe.aggregates)
    afresh = [sql for sql in aggregates if sql not in carried]
    values = _scan_with_digest(subject, "this", afresh) or _scan(subject, subject.source, afresh)
    if shared:
        found = _scan(subject, f"{shared.others} as this", list(carried)) if shared.others else {}
        for sql in carried:
            count = found.get(sql, 0)
            is_error = isinstance(count, QueryError)
            values[sql] = count if is_error else count + counts[sql].when_all_pass(shared.rows)
    rows = subject.this.rows
    proved = [
        p for sql, p in proofs.items() if p and values[sql] == counts[sql].when_all_pass(rows)
    ]
    return values, set(carried), proved


def _screen(subject: Subject, probes: Sequence[Probe]) -> dict[str, Any]:
    """Give the value of each of the probes' screens, from one scan in dbt's session."""
    if not (screens := list(dict.fromkeys(p.screen.aggregate for p in probes if p.screen))):
        return {}
    dbts, values = as_dbt(subject), None
    if subject.digesting and subject.digesting.suits_any_session:
        values = _scan_with_digest(dbts, subject.dialect.quote(subject.built.name), screens)
    return values or _scan(dbts, subject.source_as_built, screens)


def _scan_with_digest(
    subject: Subject, alias: str, aggregates: Sequence[str]
) -> dict[str, Any] | None:
    """Give each aggregate's value from a scan that also computes the digest, if one can do both."""
    if not (aggregates and (digesting := subject.digesting) and digesting.is_due):
        return None
    both = [*aggregates, *digesting.aggregates]
    # A wildcard would take in the column of hashes.
    if subject.dialect.fits_one_scan(both) and not _has_wildcard(subject, aggregates):
        with suppress(QueryError):  # `_scan` then finds the faulty ones
            values = _values(subject, f"{digesting.source} as {alias}", both)
            digesting.take(values[len(aggregates) :])
            return dict(zip(aggregates, values, strict=False))
    return None


def _has_wildcard(subject: Subject, aggregates: Sequence[str]) -> bool:
    """Say whether any of the aggregates may have a `*` that stands for all columns."""
    if not (starred := [sql for sql in aggregates if "*" in sql.replace("count(*)", "")]):
        return False
    from dataraft_dbt.sql.tokens import has_wildcard

    return any(has_wildcard(sql, subject.dialect.name) for sql in starred)


def _scan(subject: Subject, source: str, aggregates: Sequence[str]) -> dict[str, Any]:
    """Give each aggregate's value, or the error that it raises.

    All are tried in one query. If that fails, they are halved until the faulty ones are found.
    """
    if not aggregates:
        return {}
    if subject.dialect.fits_one_scan(aggregates):
        try:
            return dict(zip(aggregates, _values(subject, source, aggregates), strict=True))
        except QueryError as error:
            if len(aggregates) == 1:
                return {aggregates[0]: error}
    half = len(aggregates) // 2
    return _scan(subject, source, aggregates[:half]) | _scan(subject, source, aggregates[half:])


def _values(subject: Subject, source: str, aggregates: Sequence[str]) -> Sequence[Any]:
    """Compute the aggregates in one query."""
    # count(*) makes an engine reject a "measure" that is no aggregate.
    rows = subject.engine.rows(f"select {', '.join(aggregates)}, count(*) from {source}")
    if len(rows) != 1 or len(rows[0]) != len(aggregates) + 1:
        raise QueryError("the SQL stands for several values. Write one rule for each")
    return rows[0][:-1]


def _judge(probe: Probe, values: Mapping[str, Any]) -> Finding:
    """Call a probe's judge with its aggregates' values. An error gives an `error` finding."""
    arguments = [values[sql] for sql in probe.aggregates]
    try:
        for argument in arguments:
            if isinstance(argument, QueryError):
                raise argument
        return probe.judge(*arguments)
    except (ContractError, QueryError) as error:
        return _could_not_run(error)


def _could_not_run(error: ContractError | QueryError) -> Finding:
    """Make the finding for a check that raised an error."""
    text = error.text if isinstance(error, QueryError) else ""
    return Finding(status="error", detail=str(error), values=text)


def _status(check: Planned, finding: Finding, rows: int) -> Status:
    """Give a check's status from its finding, its tolerance and its severity."""
    if check.is_advisory and finding.status in ("failed", "error"):
        return "warned"
    if finding.status != "failed":
        return finding.status
    tolerance = None if check.tolerate is None else allowance(check.tolerate)
    if tolerance and finding.failed_rows and tolerance.covers(finding.failed_rows, rows):
        return "passed"
    return "warned" if check.severity == "warn" else "failed"
