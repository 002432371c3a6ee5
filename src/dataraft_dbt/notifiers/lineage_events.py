"""A run as OpenLineage events. Importing this needs the `openlineage` extra."""

from __future__ import annotations

from datetime import datetime, timezone
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

from openlineage.client.event_v2 import InputDataset, Job, OutputDataset, Run, RunEvent, RunState
from openlineage.client.facet_v2 import (
    data_quality_assertions_dataset as assertions,
    data_quality_metrics_input_dataset as metrics,
    dataset_version_dataset as versions,
    error_message_run as errors,
    output_statistics_output_dataset as statistics,
    ownership_dataset as ownership,
    schema_dataset as schemas,
)
from openlineage.client.uuid import generate_static_uuid

from dataraft_dbt.checks.evidence import CheckResult
from dataraft_dbt.engines.location import scheme_of
from dataraft_dbt.engines.registry import kind_named
from dataraft_dbt.lake.results import Incident, RunResult
from dataraft_dbt.lake.settings import PUBLISHED
from dataraft_dbt.ledger.incidents import Hold
from dataraft_dbt.ledger.recorded_marks import showable_fields

_PRODUCER = f"pkg:generic/dataraft-dbt@{version('dataraft-dbt')}"
_BY: dict[str, Any] = {"producer": _PRODUCER}
_UNJUDGED = ("not_compared", "not_enforced")


def events_of(result: RunResult, jobs: str, datasets: str | None) -> list[RunEvent]:
    """Give a run's two events: START, then COMPLETE or FAIL. Only COMPLETE has an output."""
    began = result.record.recorded_at
    datasets = datasets or _namespace(result.lake.label, result.lake.adapter)
    # Lakes that share a server differ in database or namespace, and so must their jobs.
    job = Job(namespace=jobs, name=f"publish.{_published(result)}.{result.asset}")
    outputs = [_output(result, datasets)] if result.status == "published" else []
    return _events(job, result.id, began, _inputs(result, datasets), outputs, str(result))


def events_of_incident(incident: Incident, jobs: str, datasets: str | None) -> list[RunEvent]:
    """Give the events of holds and rollbacks.

    A hold is shown as a publication that fails, and a rollback as a job that outputs an earlier
    version.
    """
    now, events = datetime.now(timezone.utc), []
    for one in incident.assets:
        name = f"{_published(incident)}.{one.asset}"
        if isinstance(one, Hold):
            job, inputs = Job(jobs, f"publish.{name}"), [InputDataset("dbt", one.node)]
            events += _events(job, name, now, inputs, [], str(one))
        else:
            facets = _identity(one.after or "", one.owner)
            where = datasets or _namespace(incident.label, incident.adapter)
            view = f"{incident.database}.{incident.views[one.asset]}"
            output = OutputDataset(where, view, facets)
            events += _events(Job(jobs, f"rollback.{name}"), name, now, [], [output], "")
    return events


def _events(
    job: Job,
    key: str,
    began: datetime,
    inputs: list[InputDataset],
    outputs: list[OutputDataset],
    why_not: str,
) -> list[RunEvent]:
    """Make a job's START event and its end: COMPLETE if it has outputs, and otherwise FAIL."""
    run_id = str(generate_static_uuid(began, key.encode()))
    fault: dict[str, Any] = {"errorMessage": errors.ErrorMessageRunFacet(why_not, "PYTHON", **_BY)}
    start = RunEvent(
        eventType=RunState.START, eventTime=began.isoformat(), run=Run(run_id), job=job, **_BY
    )
    end = RunEvent(
        eventType=RunState.COMPLETE if outputs else RunState.FAIL,
        eventTime=max(began, datetime.now(timezone.utc)).isoformat(),
        run=Run(run_id, facets={} if outputs else fault),
        job=job,
        inputs=inputs,
        outputs=outputs,
        **_BY,
    )
    return [start, end]


def _inputs(result: RunResult, namespace: str) -> list[InputDataset]:
    """List a run's input datasets: the relation that was checked, then its dbt parents' ids."""
    source, built = result.record.source, result.provenance
    judged = [_assertion(c) for c in result.quality.checks if c.status not in _UNJUDGED]
    checked = InputDataset(
        namespace,
        f"{source.database or result.database}.{source.schema}.{source.name}",
        facets={"schema": _schema(result)},
        inputFacets={
            "dataQualityAssertions": assertions.DataQualityAssertionsDatasetFacet(judged, **_BY),
            "dataQualityMetrics": metrics.DataQualityMetricsInputDatasetFacet(
                columnMetrics={}, rowCount=result.rows, **_BY
            ),
        },
    )
    return [checked, *(InputDataset("dbt", node) for node in built.parents.get(built.node, ()))]


def _output(result: RunResult, namespace: str) -> OutputDataset:
    """Describe a release as an output dataset."""
    record = result.record
    facets = {"schema": _schema(result), **_identity(result.id, record.owner)}
    # A backfill leaves the stable view as it was, so it is a version of its own view alone.
    name = f"{result.database}.{record.view}" if record.is_backfill else _stable_name(result)
    rows = statistics.OutputStatisticsOutputDatasetFacet(rowCount=result.rows, **_BY)
    return OutputDataset(namespace, name, facets=facets, outputFacets={"outputStatistics": rows})


def _identity(release: str, owner: str | None) -> dict[str, Any]:
    """Give the facets for a dataset's version and owner."""
    facets: dict[str, Any] = {"version": versions.DatasetVersionDatasetFacet(release, **_BY)}
    if owner:
        facets["ownership"] = ownership.OwnershipDatasetFacet([ownership.Owner(owner)], **_BY)
    return facets


def _assertion(check: CheckResult) -> assertions.Assertion:
    """Describe a check's result as an OpenLineage assertion."""
    return assertions.Assertion(
        assertion=check.kind,
        name=check.name,
        success=check.status == "passed",
        column=check.columns[0] if len(check.columns) == 1 else None,
        severity=None if check.status == "passed" else "error" if check.blocks else "warn",
        description=str(check) if check.is_notable else None,
    )


def _schema(result: RunResult) -> schemas.SchemaDatasetFacet:
    """Give the facet that lists the release's columns."""
    shown = showable_fields(result.record)
    fields = [schemas.SchemaDatasetFacetFields(field.name, field.type) for field in shown]
    return schemas.SchemaDatasetFacet(fields, **_BY)


def _stable_name(result: RunResult) -> str:
    """Give the full name of the asset's stable view."""
    return f"{result.database}.{result.stable_view}"


def _published(result: RunResult | Incident) -> str:
    """Give the database, and the schema of the stable views that have no name of their own."""
    config = result.config if isinstance(result, Incident) else result.lake.config
    return f"{result.database}.{config.schema(PUBLISHED)}"


def _namespace(label: str, adapter: str) -> str:
    """Name the lake as OpenLineage's dbt integration does: by a file's path, or host and port."""
    if (kind := kind_named(adapter)) and kind.lineage_namespace:
        return kind.lineage_namespace
    return f"{adapter}://{urlsplit(label).netloc if scheme_of(label) else label}"
