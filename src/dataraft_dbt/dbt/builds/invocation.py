"""One run of dbt: its results, and the conditions that it ran under."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.dbt.artifacts.json_file import Metadata, as_utc
from dataraft_dbt.dbt.artifacts.manifest import Manifest, read_manifest
from dataraft_dbt.dbt.artifacts.run_results import GOOD_STATUSES, NodeResult, RunResults
from dataraft_dbt.dbt.builds.log_file import Logged
from dataraft_dbt.dbt.project.env_file import major_minor
from dataraft_dbt.dbt.project.git_state import GitState, git_state
from dataraft_dbt.errors import PublicationRefused


class Conditions(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How dbt was run. None stands for what isn't known. Nothing here is a secret.

    Attributes:
        working_dir: Where dbt was started, from the project's folder.
        follows_unseen_run: Something else had run here since the last `dataraft dbt`.
        state: The folder of --state, from the project's folder.
        connection: A digest of the address that the profile led to.
        time_zone: The machine's, which a session has where nothing sets another.
    """

    target: str | None = None
    profile: str | None = None
    profiles_dir: str | None = None
    working_dir: str = "."
    state: str | None = None
    connection: str | None = None
    time_zone: str | None = None
    empty: bool | None = None
    sample: bool | None = None
    defer: bool | None = None
    full_refresh: bool = False
    is_retry: bool = False
    follows_unseen_run: bool = False
    exit_code: int | None = None
    git: GitState | None = None

    def shares_target(self, other: Conditions) -> bool:
        """Say whether two runs had the same target, and no other profile or connection is known."""
        pairs = [(self.profile, other.profile), (self.connection, other.connection)]
        return self.target == other.target and all(a == b for a, b in pairs if a and b)


def conditions_of(results: RunResults, logged: Logged | None = None) -> Conditions:
    """Read a run's conditions from dbt's own results and log.

    dbt 2 records none of its options in its results.
    """
    args, logged = results.args, logged or Logged()
    if is_dbt_2(results):
        return Conditions(
            target=args.target or logged.target,
            profile=args.profile or logged.profile,
            profiles_dir=args.profiles_dir or logged.profiles_dir,
            empty=True if args.empty else None,
            sample=True if args.sample else None,
            defer=logged.is_deferred if logged.target else None,
            is_retry=logged.command == "retry",
        )
    return Conditions(
        target=args.target or logged.target,
        profile=args.profile,
        profiles_dir=args.profiles_dir,
        state=str(args.state) if args.state else None,
        empty=bool(args.empty),
        sample=bool(args.sample),
        defer=bool(args.defer),
        full_refresh=bool(args.full_refresh),
        is_retry="retry" in (args.invocation_command or "").split(),
    )


def is_dbt_2(results: RunResults) -> bool:
    """Say whether dbt 2 or later wrote these results."""
    return major_minor(results.metadata.dbt_version) >= (2,)


class Invocation(Struct, frozen=True, eq=False, dict=True):
    """One run of dbt: its results, its conditions, and where its manifest is.

    Attributes:
        source: Its manifest, or the folder that holds it. None if dbt left no artifacts.
        settled_at: A file in the target folder that is newer than this came from a later run.
        left_to_us: The tests that `--test-once` had dbt leave out. Their results join dbt's.
        own_metadata: That of the manifest which it wrote, if it now shares one with other runs.
    """

    run_results: RunResults
    conditions: Conditions
    source: Manifest | Path | None
    settled_at: float | None = None
    left_to_us: frozenset[str] = frozenset()
    own_metadata: Metadata | None = None

    @cached_property
    def manifest(self) -> Manifest:
        """The run's manifest, which is read from its folder at first use."""
        assert self.source is not None, "only an invocation with results is asked for its manifest"
        return read_manifest(self.source) if isinstance(self.source, Path) else self.source

    @property
    def manifest_metadata(self) -> Metadata:
        """The metadata of the manifest that lay beside the run's results."""
        return self.own_metadata or self.manifest.metadata

    @property
    def has_its_manifest(self) -> bool:
        """Whether this run wrote that manifest, and no later command did."""
        return bool(self.id) and self.manifest_metadata.invocation_id == self.id

    @cached_property
    def results(self) -> dict[str, NodeResult]:
        """Each node's result, by unique id."""
        return {result.unique_id: result for result in self.run_results.results}

    @property
    def id(self) -> str:
        """dbt's id for the run."""
        return self.run_results.metadata.invocation_id or ""

    @property
    def command(self) -> str:
        """The dbt command, such as `build`. For a retry, it is the command that was repeated."""
        return self.run_results.args.which

    @property
    def finished_at(self) -> datetime:
        """When dbt wrote the results."""
        return as_utc(self.run_results.metadata.generated_at)

    @property
    def ran_from(self) -> datetime:
        """When dbt had parsed the project, and began to run nodes."""
        return self.finished_at - timedelta(seconds=self.run_results.elapsed_time)

    @property
    def began_at(self) -> datetime:
        """When dbt started, or `ran_from` if the manifest doesn't say."""
        noted = self.manifest_metadata.invocation_started_at if self.source else None
        return as_utc(noted or self.ran_from)

    def under(self, **conditions: Any) -> Invocation:
        """Give a copy of the invocation with some of its conditions replaced."""
        return replace(self, conditions=replace(self.conditions, **conditions))

    @property
    def due_tests(self) -> frozenset[str]:
        """The tests that were left to us, and that have no result yet."""
        return self.left_to_us.difference(self.results)

    def with_results(self, results: Iterable[NodeResult]) -> Invocation:
        """Give a copy of the invocation that also has these results, of tests that were due."""
        due = self.due_tests
        listed = [*self.run_results.results, *(r for r in results if r.unique_id in due)]
        return replace(self, run_results=replace(self.run_results, results=listed))

    def git_state_in(self, project: Path) -> GitState:
        """Give the git state in the run's receipt, or else what the project's files show now."""
        if self.conditions.git is not None:
            return self.conditions.git
        return git_state(project, self.began_at.timestamp(), self.manifest.own_files)

    def is_same(self, other: Invocation) -> bool:
        """Say whether both stand for one run of dbt."""
        return (self.id, self.finished_at) == (other.id, other.finished_at)

    def shares_target(self, other: Invocation) -> bool:
        """Say whether both ran on the same target."""
        return self.conditions.shares_target(other.conditions)

    def __repr__(self) -> str:
        return f"Invocation(dbt {self.command}, {self.id})"


def statuses_of(invocation: Invocation, manifest: Manifest) -> dict[str, str]:
    """Give each node's status, without the `skipped` that a successful build has too."""
    found = {key: result.status for key, result in invocation.results.items()}
    for key in [key for key, status in found.items() if status == "skipped"]:
        if node := manifest.nodes.get(key):
            tested = [node.attached_node] if node.attached_node else node.depends_on.nodes
            statuses = {found.get(parent, "reused") for parent in tested}
            if node.is_ephemeral:  # as dbt 2 reports it
                del found[key]
            elif node.resource_type == "test" and statuses == {"reused"} and found.keys() & tested:
                found[key] = "reused"
    return found


def failures_of(invocation: Invocation, manifest: Manifest) -> list[str]:
    """List the ids of the nodes and tests that did not succeed."""
    return [
        k for k, status in statuses_of(invocation, manifest).items() if status not in GOOD_STATUSES
    ]


def left_no_results(invocation: Invocation) -> PublicationRefused:
    """Word the refusal of a run of dbt that failed before it wrote results."""
    code = invocation.conditions.exit_code
    what = "failed later, as dbt's log shows," if code is None else f"exited with code {code}"
    return PublicationRefused(
        "build_failed",
        f"`dbt {invocation.command}` {what} and left no results. "
        "Fix what dbt reported, and build again.",
    )


def unrecorded_failure(
    last: Invocation, nodes: Iterable[str], known: Mapping[str, NodeResult]
) -> Invocation | None:
    """Make an invocation, just after `last`, in which these nodes failed.

    Gives None if the `known` results have a failure for each already.
    """
    keys = sorted({key for key in nodes if key not in known or known[key].status in GOOD_STATUSES})
    if not keys:
        return None
    ended = last.finished_at + timedelta(microseconds=1)
    metadata = replace(last.run_results.metadata, generated_at=ended)
    results = [NodeResult(key, "error") for key in keys]
    ran = RunResults(metadata, results, replace(last.run_results.args, which="run"))
    return replace(last.under(exit_code=1), run_results=ran, left_to_us=frozenset())
