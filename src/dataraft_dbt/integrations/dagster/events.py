"""What Dagster is told of a run: a release's metadata, and the results of its checks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import dagster as dg

import dataraft_dbt as dr
from dataraft_dbt.integrations.dagster.specs import CHECK, OTHER_CHECKS

_NO_VERDICT = ("not_compared", "not_enforced")


def metadata_of(run: dr.RunResult) -> dict[str, Any]:
    """Give the metadata for the materialization of a release."""
    outputs = run.outputs
    facts = {
        "dagster/row_count": run.rows,
        "dagster/table_name": outputs and f"{outputs.database}.{run.stable_view}",
        "release": run.id,
        "view": run.stable_view,
        "release_view": outputs and f"{outputs.schema}.{outputs.table}",
        "owner": run.record.owner,
        "checks": run.quality.tally,
        "business_date": run.business_date and run.business_date.isoformat(),
        "is_current": run.is_current,
        "problems": "\n".join(run.problems) or None,
    }
    return {name: value for name, value in facts.items() if value is not None}


def verdicts_on(run: dr.RunResult, specs: Iterable[dg.AssetCheckSpec]) -> Iterator[dict[str, Any]]:
    """Yield the fields of a result for each of an asset's Dagster checks that has a verdict."""
    others = {check.name: check for check in run.quality.worst_first}
    for spec in sorted(specs, key=lambda spec: spec.name == OTHER_CHECKS):
        if spec.name != OTHER_CHECKS:
            check = others.pop(spec.metadata[CHECK], None)
            if check and check.status not in _NO_VERDICT:
                yield _verdict(spec, [check], run.id)
        elif run.status == "published" or run.quality.failures:
            yield _verdict(spec, list(others.values()), run.id)
        else:  # its bundle stopped it
            severity = dg.AssetCheckSeverity.ERROR
            why = {"passed": False, "severity": severity, "description": str(run)}
            yield _verdict(spec, [], run.id) | why


def _verdict(spec: dg.AssetCheckSpec, checks: Sequence[dr.CheckResult], run: str) -> dict[str, Any]:
    """Sum up some checks as one result. A warning or a waiver is a failure of the severity WARN."""
    counts = [check.failed_rows for check in checks if check.failed_rows is not None]
    is_error = any(check.blocks for check in checks)
    return {
        "asset_key": spec.asset_key,
        "check_name": spec.name,
        "passed": all(check.status in ("passed", *_NO_VERDICT) for check in checks),
        "severity": dg.AssetCheckSeverity.ERROR if is_error else dg.AssetCheckSeverity.WARN,
        "description": "\n".join(map(str, checks)) or "There were no other checks.",
        "metadata": {"run": run} | ({"failed_rows": sum(counts)} if counts else {}),
    }
