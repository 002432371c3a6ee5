"""The parts of dbt's run_results.json that we use. Messages are left out: they can quote data."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from msgspec import Struct

from dataraft_dbt.dbt.artifact_json import Artifact

GOOD_STATUSES = frozenset({"success", "pass", "warn", "no-op"})


class Timing(Struct, frozen=True, gc=False):
    completed_at: datetime | None = None


class NodeResult(Struct, frozen=True, gc=False):
    unique_id: str
    status: str
    timing: tuple[Timing, ...] = ()


class Arguments(Struct, frozen=True):
    which: str = ""
    empty: Any = None
    sample: Any = None
    defer: Any = None
    target: str | None = None
    profile: str | None = None
    project_dir: str | None = None
    profiles_dir: str | None = None
    vars: Any = None

    def __repr__(self) -> str:  # vars can hold secrets
        return f"Arguments(dbt {self.which})"


class RunResults(Artifact, frozen=True):
    results: list[NodeResult]
    args: Arguments = Arguments()
