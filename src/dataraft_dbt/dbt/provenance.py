"""What a marker records of the build behind a release."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from dataraft_dbt.dbt.artifacts import BuildResult
    from dataraft_dbt.dbt.manifest import Node


class PipelineRun(Struct, frozen=True):
    """An ingestion that ran before the build. Its command and environment may hold secrets."""

    name: str
    sources: tuple[str, ...]  # the unique ids of the dbt sources that it filled
    started_at: datetime
    finished_at: datetime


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
    git_commit: str | None = None
    deferred: bool = False
    not_built: tuple[str, ...] = ()
    parents: dict[str, tuple[str, ...]] = {}
    exposures: tuple[str, ...] = ()
    links: dict[str, str] = {}
    warnings: tuple[str, ...] = ()
    pipelines: tuple[PipelineRun, ...] = ()  # those upstream of the node


def describe(build: BuildResult, node: Node) -> tuple[str, Provenance]:
    """A node's default `code_version`, and its provenance."""
    # Consumers read markers too, and need none of the code that reads artifacts.
    from dataraft_dbt.dbt.description import describe_node

    return describe_node(build, node)
