"""Releases from Astronomer Cosmos: a callback for a `DbtTaskGroup`, and a task to follow it."""

from dataraft_dbt.integrations.cosmos.artifacts import KeepArtifacts
from dataraft_dbt.integrations.cosmos.publisher import publish_after

__all__ = ["KeepArtifacts", "publish_after"]
