"""Whether a release's parts are still there."""

from __future__ import annotations

from collections.abc import Iterable

from dataraft_dbt.engines.protocol import Engine, QueryError
from dataraft_dbt.errors import LakeError
from dataraft_dbt.lake.records import Run


def has_parts(engine: Engine, run: Run) -> bool:
    try:
        engine.describe(f"select * from {engine.readable(run.release_view)} as t")
    except QueryError:
        return False
    return True


def require_parts(engine: Engine, runs: Iterable[Run]) -> None:
    for run in runs:
        if not has_parts(engine, run):
            raise LakeError(
                f"The rows of release {run.id} of {run.asset} can't be read: its table may have "
                "been dropped or altered. Run `dataraft verify`, and prune the release."
            )
