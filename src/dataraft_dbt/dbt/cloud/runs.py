"""A job's run, as the API describes it."""

from __future__ import annotations

from typing import Any

from msgspec import Struct, field

_STATUSES = {1: "queued", 2: "starting", 3: "running", 10: "success", 20: "error", 30: "cancelled"}


class RunStep(Struct, frozen=True):
    index: int  # counted from 1
    name: str = ""

    def __repr__(self) -> str:  # the name quotes a command, whose vars may be secret
        return f"RunStep({self.index})"


class CloudRun(Struct, frozen=True):
    """One run, as it stood when it was fetched."""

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
        return self.status in ("success", "error", "cancelled")

    def to_dict(self) -> dict[str, Any]:
        return {"id": self.id, "status": self.status, "url": self.url, "git_sha": self.git_sha}

    def __str__(self) -> str:
        return f"dbt Cloud run {self.id}: {self.status}" + (f" ({self.url})" if self.url else "")
