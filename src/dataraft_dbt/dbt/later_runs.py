"""What a build's target folder shows of the dbt runs that came after it."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from dataraft_dbt.dbt.artifact_json import RUN_RESULTS
from dataraft_dbt.dbt.artifacts import BuildResult
from dataraft_dbt.dbt.flags import BUILDING_COMMANDS
from dataraft_dbt.dbt.invocation import Invocation
from dataraft_dbt.dbt.manifest import Node
from dataraft_dbt.dbt.receipts import FOLDER, last_invocation, read_receipts
from dataraft_dbt.dbt.traces import run_file


def was_built_again(build: BuildResult, node: Node, builder: Invocation) -> bool:
    """Whether a later run has built the node's table, or tried to."""
    if build.target_path is None:
        return False
    settled_at = builder.settled_at
    for later in _builders(build, build.target_path):
        result = later.results.get(node.unique_id)
        if later.finished_at <= builder.finished_at or later.is_same(builder):
            continue
        if result is None or result.status in ("skipped", "reused"):
            continue
        addresses = {one.conditions.connection for one in (builder, later)} - {None}
        if len(addresses) < 2 and result.relation_name in (None, node.relation_name):
            return True
        settled_at = later.settled_at  # it built another target's table from the same file
    # The node's SQL is the only trace of a run that was killed, or whose results are overwritten.
    written = _stamp(run_file(build.target_path, node))
    return bool(written and settled_at and written[0] > settled_at)


def _builders(build: BuildResult, folder: Path) -> list[Invocation]:
    stamps = [_stamp(folder / name) for name in (RUN_RESULTS, FOLDER)]
    if build.memo.get("later stamps") != stamps:
        found = read_receipts(folder) if stamps[1] else []
        found += [last_invocation(folder, None)] if stamps[0] else []
        known = {(one.finished_at, one.id): one for one in reversed(found)}
        # Results that we have seen may be overwritten by the next look.
        build.memo["later"] = known | build.memo.get("later", {})
        build.memo["later stamps"] = stamps
    seen: dict[object, Invocation] = build.memo["later"]
    builders = (one for one in seen.values() if one.command in BUILDING_COMMANDS)
    return sorted(builders, key=lambda one: one.finished_at)


def _stamp(path: Path) -> tuple[float, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_mtime, status.st_size
    return None
