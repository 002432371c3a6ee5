"""The parts of dbt's run_results.json and sources.json that we use.

Messages are left out: they can quote data.
"""

from __future__ import annotations

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct

from dataraft_dbt.dbt.artifacts.json_file import Artifact, as_utc

GOOD_STATUSES = frozenset({"success", "pass", "warn", "no-op", "reused"})


class Timing(Struct, frozen=True, gc=False):
    """When one phase of a node's run began and ended."""

    started_at: datetime | None = None
    completed_at: datetime | None = None


class Response(Struct, frozen=True, gc=False):
    """What the database answered to a node's statement."""

    rows_affected: Any = None


class NodeResult(Struct, frozen=True, gc=False):
    """How one node, test or source fared in a run of dbt."""

    unique_id: str
    status: str
    timing: tuple[Timing, ...] = ()
    thread_id: str | None = None
    relation_name: str | None = None
    adapter_response: Response | None = None
    max_loaded_at: str | None = None  # of a source, in sources.json

    @property
    def started_at(self) -> datetime | None:
        """When the node's first phase began, if it ran."""
        return min((as_utc(t.started_at) for t in self.timing if t.started_at), default=None)

    @property
    def completed_at(self) -> datetime | None:
        """When the node's last phase ended, if it ran."""
        return max((as_utc(t.completed_at) for t in self.timing if t.completed_at), default=None)


class Arguments(Struct, frozen=True):
    """The command and the options that dbt recorded for its run."""

    which: str = ""
    empty: Any = None
    sample: Any = None
    defer: Any = None
    full_refresh: Any = None
    target: str | None = None
    profile: str | None = None
    project_dir: str | None = None
    profiles_dir: str | None = None
    log_path: str | None = None
    invocation_command: str | None = None
    state: Any = None
    vars: Any = None

    def __repr__(self) -> str:  # vars can hold secrets
        return f"Arguments(dbt {self.which})"


class RunResults(Artifact, frozen=True):
    """The content of run_results.json or sources.json."""

    results: list[NodeResult]
    args: Arguments = Arguments()
    elapsed_time: Annotated[float, Meta(gt=-1e7, lt=1e7)] = 0
