"""The `retention` setting: pruning the assets that a publication has just released."""

from __future__ import annotations

from collections.abc import Sequence

from dataraft_dbt.errors import log, safe_cause
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.lake.results import RunResult


def apply_retention(lake: Lake, results: Sequence[RunResult]) -> None:
    """A change of its own, after the commit: the releases stand whatever happens here."""
    released = {run.asset.lower(): run for run in results if run.status == "published"}
    if not (released and (retention := lake.config.retention)):
        return
    from dataraft_dbt.releases.pruning import prune_routinely

    log.info("Pruning old releases")
    try:
        pruned = prune_routinely(lake, list(released), retention)
    except Exception as error:
        problems = [f"old releases were not pruned: {safe_cause(error)}"]
        log.warning("The release stands, but %s", problems[0])
    else:
        problems = [*pruned.problems, *pruned.value.problems]
        for entry in pruned.value.releases:
            released[entry.asset_key].pruned.append(entry.run)
    for run in released.values():
        run.problems.extend(problems)
