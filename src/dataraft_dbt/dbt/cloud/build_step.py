"""From a finished run to the artifacts of its `dbt build` step."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterable

from dataraft_dbt.dbt.artifact_json import MANIFEST, RUN_RESULTS, decode_artifact
from dataraft_dbt.dbt.artifacts import BuildResult
from dataraft_dbt.dbt.cloud.errors import CloudError
from dataraft_dbt.dbt.cloud.runs import CloudRun, RunStep
from dataraft_dbt.dbt.gate import some_of
from dataraft_dbt.dbt.later_runs import WRITING_COMMANDS
from dataraft_dbt.dbt.manifest import RELATION_TYPES, Manifest
from dataraft_dbt.dbt.nodes import resolve_node
from dataraft_dbt.dbt.run_results import RunResults
from dataraft_dbt.errors import PublicationRefused

_COMMANDS = WRITING_COMMANDS.union(
    ("clean", "compile", "debug", "deps", "docs", "list", "ls", "parse"),
    ("run-operation", "show", "sl", "source", "test"),
)
# Options that may come before the command, with a value that may read like one.
_OPTIONS = re.compile(
    r"(?<!\S)(-t|--target|--profile|--(defer-)?state|--log-(level|format|path)\S*)\s+\S+"
)


def build_of_run(
    run: CloudRun, fetch: Callable[[str, int], bytes], step: int | None, models: Iterable[str]
) -> BuildResult:
    """By default the API serves the last step's artifacts, which is often `docs generate`."""
    if not run.is_finished:
        raise CloudError(f"{run}. Wait for it to end before publishing.")
    if run.status != "success":
        raise PublicationRefused(
            "build_failed", f"{run}. Fix what its log shows, and run it again."
        )

    def read(index: int) -> RunResults:
        where = f"{RUN_RESULTS} of run {run.id}, step {index}"
        return decode_artifact(fetch(RUN_RESULTS, index), RunResults, RUN_RESULTS, where)

    # A name only hints at the command. The results say which it was.
    results: dict[int, RunResults] = {}
    for index in sorted(one.index for one in run.steps or () if _may_write(one)):
        found = read(index)
        # A step that writes no results is served those that an earlier one left.
        if all(found.metadata.invocation_id != r.metadata.invocation_id for r in results.values()):
            results[index] = found
    builds = sorted(index for index, found in results.items() if found.args.which == "build")
    if not builds:
        raise PublicationRefused(
            "not_a_build",
            f"dbt Cloud run {run.id} has no `dbt build` step, and only that both builds and "
            "tests. Put it in the job's commands, or in `steps_override`.",
        )
    if step is not None and step not in builds:
        raise PublicationRefused(
            "not_a_build",
            f"Step {step} of run {run.id} is no `dbt build`. Choose from: {str(builds)[1:-1]}.",
        )
    is_chosen, step = step is not None, step or builds[-1]
    for later in (i for i in results if i > step and results[i].args.which in WRITING_COMMANDS):
        if again := sorted(_built(results[step]) & _built(results[later])):
            raise PublicationRefused(
                "superseded",
                f"Step {later} of run {run.id} built {some_of(again)} again, after the `dbt build` "
                f"of step {step}. Make that build the last step that writes them.",
            )
    where = f"{MANIFEST} of run {run.id}, step {step}"
    manifest = decode_artifact(fetch(MANIFEST, step), Manifest, MANIFEST, where)
    others = {index: _built(results[index]) for index in builds if index != step}
    for model in models if others else ():
        key = resolve_node(manifest, model).unique_id
        elsewhere = [index for index, built in others.items() if key in built]
        if elsewhere and key not in _built(results[step]):
            raise PublicationRefused(
                "not_built",
                f"Step {elsewhere[-1]} of run {run.id} built {key}, and step {step} did not. "
                f"A bundle comes from one step: {_choose(elsewhere[-1])}.",
            )
    for index, built in () if is_chosen else others.items():
        logging.getLogger("dataraft_dbt").warning(
            "Taking step %s of run %s, its last `dbt build`. Step %s built %s; for that, %s.",
            step,
            run.id,
            index,
            some_of(sorted(built)) or "nothing",
            _choose(index),
        )
    return BuildResult(manifest, results[step])


def _choose(step: int) -> str:
    return f"give --step {step} (`step={step}` in Python)"


def _may_write(step: RunStep) -> bool:
    """Names read: Invoke dbt with `dbt --warn-error build --select orders`."""
    command = re.search(r"`dbt\s(.*)`", step.name, re.DOTALL)
    words = _OPTIONS.sub("", command[1]).split() if command else []
    return next((word for word in words if word in _COMMANDS), None) in WRITING_COMMANDS


def _built(results: RunResults) -> set[str]:
    ran = (result.unique_id for result in results.results if result.status != "skipped")
    return {unique_id for unique_id in ran if unique_id.partition(".")[0] in RELATION_TYPES}
