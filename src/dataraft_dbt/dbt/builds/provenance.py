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
    """Names and digests only: dbt's SQL, config, vars and paths can all carry secrets."""

    dbt_version: str
    adapter: str
    invocation_id: str
    built_at: datetime  # when this node finished
    node: str
    target: str | None = None
    tests: dict[str, str] = {}  # outcomes at build time
    upstream: dict[str, str] = {}  # digests of the node, and of nodes, sources and macros behind it
    compiled_sql: str | None = None  # a digest
    git_commit: str | None = None  # only if the code that dbt built is this commit's
    git_note: str | None = None  # else what is known
    deferred: bool = False
    not_built: tuple[str, ...] = ()
    parents: dict[str, tuple[str, ...]] = {}
    exposures: tuple[str, ...] = ()
    links: dict[str, str] = {}
    warnings: tuple[str, ...] = ()
    pipelines: tuple[PipelineRun, ...] = ()  # those upstream of the node
    tested_by: tuple[str, ...] = ()  # the invocations that ran its tests, if not the same one
    reused: tuple[str, ...] = ()  # the nodes that dbt found up to date, and left as they were
    sources: dict[str, SourceState] = {}
    tests_left_out: dict[str, tuple[str, ...]] = {}  # by table upstream, on rows that reached it
    settled: tuple[Failure, ...] = ()  # each upstream test's last failure that was waived or mended
    keys: tuple[tuple[str, ...], ...] = ()  # the columns that dbt says are unique, likeliest first
    project: str | None = None  # the dbt project's name
    is_marked: bool = True  # for publication, by `meta.dataraft`
    # The node and those upstream that keep the rows of earlier runs, and if dbt can refresh each.
    row_keepers: dict[str, bool] = {}
