"""A bounded look at what failed, with nothing sensitive in it."""

from __future__ import annotations

from msgspec.structs import replace

from dataraft_dbt.checks.evidence import Sample
from dataraft_dbt.checks.probe import Finding, Probe
from dataraft_dbt.checks.subject import Subject
from dataraft_dbt.contracts.sensitivity import without_labels
from dataraft_dbt.engines.engine import Engine
from dataraft_dbt.engines.errors import QueryError

MAX_ROWS = 20
MAX_CHARACTERS = 200
_MAX_MESSAGE = 2000
_WITHHELD = "the engine failed while reading rows, and its message may quote a sensitive value"


def may_quote(subject: Subject, probe: Probe) -> bool:
    """Say whether every value that a check reads, and so all that it measures, may be shown."""
    if probe.query:
        from dataraft_dbt.checks.query_samples import traced

        return not traced(subject, probe.query).touches_unsafe
    if probe.reads:
        return not subject.has_marks()
    sensitive = subject.this.sensitive
    return sensitive.isdisjoint({name.lower() for name in probe.columns} or sensitive)


def discreetly(subject: Subject, probe: Probe, finding: Finding) -> Finding:
    """Remove from a finding what it says of values, unless all of them may be shown."""
    finding = _without_values(subject, probe, finding)
    detail = without_labels(finding.detail)
    is_telling = detail != finding.detail and subject.has_marks()
    return replace(finding, detail=detail) if is_telling else finding


def _without_values(subject: Subject, probe: Probe, finding: Finding) -> Finding:
    """Withhold a finding's message about values if the check may read a sensitive column."""
    if finding.status == "passed" or not finding.values:
        return finding
    quotes_engine = finding.status == "error" and finding.detail in finding.values
    if may_quote(subject, probe):
        return replace(finding, values="") if quotes_engine else finding
    if quotes_engine and probe.query:
        from dataraft_dbt.checks.query_samples import fault_without_rows

        cause = fault_without_rows(subject, probe.query, probe.aggregates)
        return replace(finding, values="", detail=cause or _WITHHELD)
    return replace(finding, values="", detail=finding.discreet_detail or finding.detail)


def sample_of(subject: Subject, check: str, probe: Probe, finding: Finding) -> Sample | None:
    """Fetch the sample of a finding that has been through `discreetly`, if it has one."""
    sample, message = finding.sample, finding.values
    if isinstance(sample, str):
        try:
            sample = _fetch(subject.engine, sample)
        except QueryError as error:
            sample, message = None, error.text if may_quote(subject, probe) else ""
    if not (sample and sample.rows) and not message:
        return None
    return replace(sample or Sample(check=check), check=check, message=message[:_MAX_MESSAGE])


def _fetch(engine: Engine, sql: str) -> Sample:
    """Read the first few rows of a query as shortened text."""
    fields = engine.describe(sql)
    texts = [
        engine.dialect.text(engine.dialect.quote(field.name), field.data_type) for field in fields
    ]
    cells = ", ".join(f"substr({text}, 1, {MAX_CHARACTERS})" for text in texts)
    first = f"select * from ({sql}) as f limit {MAX_ROWS}"
    rows = engine.rows(f"select {cells} from ({first}) as this")
    return Sample(check="", columns=tuple(f.name for f in fields), rows=tuple(map(tuple, rows)))
