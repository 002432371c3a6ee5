"""A job's run as the API describes it, and the build that its steps made together."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct, field

from dataraft_dbt.dbt.artifacts.json_file import MANIFEST, RUN_RESULTS, decode_artifact
from dataraft_dbt.dbt.artifacts.manifest import RELATION_TYPES, Manifest
from dataraft_dbt.dbt.artifacts.run_results import RunResults
from dataraft_dbt.dbt.builds.build_result import BuildResult, build_of
from dataraft_dbt.dbt.builds.invocation import Invocation, conditions_of, failures_of
from dataraft_dbt.dbt.project.flags import BUILDING_COMMANDS, JUDGED_COMMANDS, Flags, read_flags
from dataraft_dbt.display import some_of
from dataraft_dbt.errors import CloudError, PublicationRefused

_STATUSES = {1: "queued", 2: "starting", 3: "running", 10: "success", 20: "error", 30: "cancelled"}


class RunStep(Struct, frozen=True):
    """One step of a run, numbered from 1. Its name holds the dbt command."""

    index: int
    name: str = ""

    def __repr__(self) -> str:  # the name quotes a command, whose vars may be secret
        return f"RunStep({self.index})"


class CloudRun(Struct, frozen=True):
    """One run of a dbt Cloud job, as it stood when it was fetched.

    Attributes:
        id: dbt Cloud's id for the run.
        code: dbt Cloud's number for the `status`.
        url: The run's page.
        git_sha: The commit that it built.
        steps: Its steps, if they were fetched.
    """

    id: int
    code: int = field(name="status")
    url: str | None = field(default=None, name="href")
    git_sha: str | None = None
    steps: tuple[RunStep, ...] | None = field(default=None, name="run_steps")

    @property
    def status(self) -> str:
        """`queued`, `starting`, `running`, `success`, `error` or `cancelled`."""
        return _STATUSES.get(self.code, f"status {self.code}")

    @property
    def is_finished(self) -> bool:
        """Whether the run has ended, well or not."""
        return self.status in ("success", "error", "cancelled")

    def to_dict(self) -> dict[str, Any]:
        """Give the run's id, status, URL and commit as plain values."""
        return {"id": self.id, "status": self.status, "url": self.url, "git_sha": self.git_sha}

    def __str__(self) -> str:
        return f"dbt Cloud run {self.id}: {self.status}" + (f" ({self.url})" if self.url else "")


def build_of_run(
    run: CloudRun, fetch: Callable[[str, int], bytes], step: int | None
) -> BuildResult:
    """Make a build from the artifacts of each step of a finished run that built or tested.

    Each step is fetched, because the API's default is the last one, which is often `docs generate`.
    """
    if not run.is_finished:
        raise CloudError(f"{run}. Wait for it to end before publishing.")
    failed = PublicationRefused("build_failed", f"{run}. Fix what its log shows, and run it again.")
    if run.status not in ("success", "error"):
        raise failed
    steps: dict[int, Invocation] = {}
    for one in sorted(run.steps or (), key=lambda one: one.index):
        # A name only hints at the command. The results say which it was.
        if (flags := _flags(one)).command in JUDGED_COMMANDS:
            try:
                found = _read_step(run, one.index, flags, fetch, steps.values())
            except CloudError:
                if run.status == "success":
                    raise
                break  # the steps after a failure never ran
            steps |= {one.index: found} if found else {}
    # A run can be published in part only if its results say what failed.
    if run.status == "error" and not any(failures_of(s, s.manifest) for s in steps.values()):
        raise failed
    if not any(one.command in BUILDING_COMMANDS for one in steps.values()):
        raise PublicationRefused(
            "not_a_build",
            f"No step of dbt Cloud run {run.id} builds anything. "
            "Put `dbt build` in the job's commands, or in `steps_override`.",
        )
    return build_of(list(steps.values()) if step is None else [_only(run, steps, step)])


def _read_step(
    run: CloudRun,
    index: int,
    flags: Flags,
    fetch: Callable[[str, int], bytes],
    earlier: Iterable[Invocation],
) -> Invocation | None:
    """Read one step's artifacts as an invocation, or give None if it wrote none of its own."""
    where = f"of run {run.id}, step {index}"
    results = decode_artifact(
        fetch(RUN_RESULTS, index), RunResults, RUN_RESULTS, f"{RUN_RESULTS} {where}"
    )
    # A step that writes no results is served those that an earlier one left.
    is_stale = any(one.id == results.metadata.invocation_id for one in earlier)
    if is_stale or results.args.which not in JUDGED_COMMANDS:
        return None
    manifest = decode_artifact(fetch(MANIFEST, index), Manifest, MANIFEST, f"{MANIFEST} {where}")
    found = Invocation(results, conditions_of(results), manifest)
    # dbt 2 doesn't record these. The job's environment may set them too, so only a yes is certain.
    options = ("empty", "sample", "defer", "full_refresh")
    return found.under(**{key: True for key in options if getattr(flags, key)})


def _only(run: CloudRun, steps: dict[int, Invocation], step: int) -> Invocation:
    """Give the `dbt build` at `step`. Refuse it if a later step built its tables again."""
    builds = [index for index, one in steps.items() if one.command == "build"]
    if step not in builds:
        advice = f"Choose from: {str(builds)[1:-1]}." if builds else "Leave the step out."
        raise PublicationRefused(
            "not_a_build", f"Step {step} of run {run.id} is no `dbt build`. {advice}"
        )
    for index, later in steps.items():
        if index > step and (again := sorted(_built(steps[step]) & _built(later))):
            raise PublicationRefused(
                "superseded",
                f"Step {index} of run {run.id} built {some_of(again)} again, after the `dbt build` "
                f"of step {step}. Leave the step out.",
            )
    return steps[step]


def _flags(step: RunStep) -> Flags:
    """Parse dbt's options from a step's name, such as "Invoke dbt with `dbt build -s orders`"."""
    command = re.search(r"`dbt\s(.*)`", step.name, re.DOTALL)
    try:
        return read_flags(shlex.split(command[1]) if command else [], {})
    except ValueError:  # a quote that isn't closed
        return read_flags(command[1].split() if command else [], {})


def _built(invocation: Invocation) -> set[str]:
    """Give the ids of the models, seeds and snapshots that an invocation ran."""
    ran = (key for key, result in invocation.results.items() if result.status != "skipped")
    return {unique_id for unique_id in ran if unique_id.partition(".")[0] in RELATION_TYPES}
