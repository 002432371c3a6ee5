"""What a build's target folder shows of the dbt runs that came after it."""

from __future__ import annotations

from pathlib import Path, PurePosixPath

from dataraft_dbt.dbt.artifact_json import MANIFEST, RUN_RESULTS, as_utc, read_artifact
from dataraft_dbt.dbt.artifacts import BuildResult
from dataraft_dbt.dbt.manifest import Node
from dataraft_dbt.dbt.run_results import RunResults

WRITING_COMMANDS = frozenset({"build", "run", "seed", "snapshot", "clone", "retry"})

_COPYING_SECONDS = 2


def rebuilt_since(build: BuildResult) -> frozenset[str]:
    """The nodes that the folder's results show a later run building, or trying to."""
    if build.target_path is None:
        return frozenset()
    path = build.target_path / RUN_RESULTS
    stamp = _stamp(path)
    if stamp is None:
        return frozenset()
    known_stamp, rebuilt = build.memo.get("rebuilt", (None, frozenset()))
    if stamp != known_stamp:
        latest = read_artifact(path, RunResults)
        if (
            latest.metadata.invocation_id != build.invocation_id
            and as_utc(latest.metadata.generated_at) >= build.generated_at
            and latest.args.which in WRITING_COMMANDS
        ):
            rebuilt |= {r.unique_id for r in latest.results if r.status != "skipped"}
        build.memo["rebuilt"] = (stamp, rebuilt)
    return frozenset(rebuilt)


def ran_since(build: BuildResult, node: Node) -> bool:
    """Whether dbt has written the node's SQL under run/ since the build, or since we loaded it.

    That is the only trace of a run that was killed, or whose results another has overwritten.
    """
    if build.target_path is None or not node.build_path:
        return False
    parts = PurePosixPath(node.build_path.replace("\\", "/")).parts
    starts = [i for i in range(len(parts)) if parts[i : i + 2] == ("run", node.package_name)]
    if not starts:
        return False
    files = (build.target_path.joinpath(*parts[starts[-1] :]), build.target_path / MANIFEST)
    # The margin is for a copied folder, whose files get new times in any order.
    written, results = _stamp(files[0]), _stamp(build.target_path / RUN_RESULTS)
    if written and results and written[0] > results[0] + _COPYING_SECONDS:
        return True
    return all((stamp := _stamp(file)) and stamp[0] > build.loaded_at for file in files)


def _stamp(path: Path) -> tuple[float, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime, status.st_size
