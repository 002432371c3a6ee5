"""What a marker records of the build behind a release."""

from __future__ import annotations

from datetime import datetime

from msgspec import Struct


class PipelineRun(Struct, frozen=True):
    """An ingestion that ran before the build. Its command and environment may hold secrets."""

    name: str
    sources: tuple[str, ...]  # the unique ids of the dbt sources that it filled
    started_at: datetime
    finished_at: datetime


class SourceState(Struct, frozen=True, omit_defaults=True):
    """What is known, without reading it, of a source upstream of a node.

    Attributes:
        freshness: The status that `dbt source freshness` gave it, at `checked_at`.
        loaded_at: The time of its newest row then, as dbt wrote it.
        release: The release of `asset` that it showed, if it is one of our own views.
    """

    freshness: str | None = None
    loaded_at: str | None = None
    checked_at: datetime | None = None
    asset: str | None = None
    release: str | None = None

    def __str__(self) -> str:
        facts = [f"release {self.release} of {self.asset}"] if self.release else []
        if self.freshness and self.checked_at:
            loaded = f", loaded {self.loaded_at}" if self.loaded_at else ""
            facts.append(f"freshness {self.freshness} at {self.checked_at:%F %T} UTC{loaded}")
        return "; ".join(facts)


class Failure(Struct, frozen=True):
    """A dbt test that found bad rows, by a name that is safe to store, and when dbt ended."""

    test: str
    at: datetime


class Taint(Struct, frozen=True):
    """A table that holds rows which failed a test upstream. `relation` is its schema and name."""

    table: str
    relation: str
    failure: Failure


class Provenance(Struct, frozen=True):
    """How dbt built a release.

    It holds only names and digests, since dbt's SQL, config, vars and paths can carry secrets.

    Attributes:
        dbt_version: The version of dbt that built the node.
        adapter: dbt's adapter, such as `postgres`.
        invocation_id: dbt's id for the command that built the node.
        built_at: When dbt finished the node.
        node: The node's unique id.
        target: The name of dbt's target.
        tests: dbt's status for each of the node's tests, by a label such as `unique(id)`.
        upstream: A digest of the node, and of each node, source and macro behind it, by unique id.
        compiled_sql: A digest of the SQL that dbt compiled for the node.
        git_commit: The commit, only if the code that dbt built is exactly that commit's.
        git_note: What is known of the code otherwise, such as that it had uncommitted changes.
        deferred: The build ran with `--defer`, so it may have read another environment.
        not_built: The tables upstream that this build did not build.
        parents: What the node, and each node upstream, reads directly.
        exposures: The exposures downstream.
        links: What an orchestrator added, such as the URL of its run.
        warnings: What a reviewer should know of the build, as sentences.
        pipelines: The ingestions that a schedule ran to fill the sources upstream.
        tested_by: The ids of the other dbt commands that ran the node's tests.
        reused: The nodes that dbt found up to date, and left as they were.
        sources: The freshness of each source upstream, and the release that it showed, if known.
        tests_left_out: By table upstream, the tests that never saw some rows that reached the node.
        settled: Each upstream test's last failure that was waived or mended.
        keys: The sets of columns that dbt declares unique, the likeliest key first.
        project: The dbt project's name.
        is_marked: The node is marked for publication with `meta.dataraft`.
        row_keepers: The incremental models and snapshots among the node and those upstream, each
            with whether `--full-refresh` can rebuild it.
    """

    dbt_version: str
    adapter: str
    invocation_id: str
    built_at: datetime
    node: str
    target: str | None = None
    tests: dict[str, str] = {}
    upstream: dict[str, str] = {}
    compiled_sql: str | None = None
    git_commit: str | None = None
    git_note: str | None = None
    deferred: bool = False
    not_built: tuple[str, ...] = ()
    parents: dict[str, tuple[str, ...]] = {}
    exposures: tuple[str, ...] = ()
    links: dict[str, str] = {}
    warnings: tuple[str, ...] = ()
    pipelines: tuple[PipelineRun, ...] = ()
    tested_by: tuple[str, ...] = ()
    reused: tuple[str, ...] = ()
    sources: dict[str, SourceState] = {}
    tests_left_out: dict[str, tuple[str, ...]] = {}
    settled: tuple[Failure, ...] = ()
    keys: tuple[tuple[str, ...], ...] = ()
    project: str | None = None
    is_marked: bool = True
    row_keepers: dict[str, bool] = {}
