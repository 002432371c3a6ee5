"""What a build's target folder shows of the dbt runs that came after it."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from dataraft_dbt.dbt.artifact_json import RUN_RESULTS
from dataraft_dbt.dbt.artifacts import BuildResult
from dataraft_dbt.dbt.flags import BUILDING_COMMANDS, JUDGED_COMMANDS
from dataraft_dbt.dbt.invocation import Invocation
from dataraft_dbt.dbt.manifest import Node
from dataraft_dbt.dbt.receipts import FOLDER, last_invocation, read_receipts
from dataraft_dbt.dbt.traces import run_file


def was_built_again(build: BuildResult, node: Node, builder: Invocation) -> bool:
    """Whether a later run has built the node's table, or tried to."""
    if build.target_path is None:
        return False
    settled_at, is_all_seen = builder.settled_at, True
    for later in _later_runs(build, build.target_path):
        if later.finished_at <= builder.finished_at or later.is_same(builder):
            continue
        conditions, result = later.conditions, later.results.get(node.unique_id)
        if later.command in JUDGED_COMMANDS:
            is_all_seen &= conditions.exit_code is not None and not conditions.follows_unseen_run
        if later.command not in BUILDING_COMMANDS or not result:
            continue
        if result.status in ("skipped", "reused"):
            continue
        addresses = {builder.conditions.connection, conditions.connection} - {None}
        if len(addresses) < 2 and result.relation_name in (None, node.relation_name):
            return True
        if is_all_seen:
            settled_at = later.settled_at  # it built another target's table from the same file
    # The node's SQL is the only trace of a run that was killed, or whose results are overwritten.
    written = _stamp(run_file(build.target_path, node))
    return bool(written and settled_at and written[0] > settled_at)


def _later_runs(build: BuildResult, folder: Path) -> list[Invocation]:
    stamps = [_stamp(folder / name) for name in (RUN_RESULTS, FOLDER)]
    if build.memo.get("later stamps") != stamps:
        found = read_receipts(folder) if stamps[1] else []
        found += [last_invocation(folder, None)] if stamps[0] else []
        known = {(one.finished_at, one.id): one for one in reversed(found)}
        # Results that we have seen may be overwritten by the next look.
        build.memo["later"] = known | build.memo.get("later", {})
        build.memo["later stamps"] = stamps
    seen: dict[object, Invocation] = build.memo["later"]
    return sorted(seen.values(), key=lambda one: one.finished_at)


def _stamp(path: Path) -> tuple[float, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_mtime, status.st_size
    return None
