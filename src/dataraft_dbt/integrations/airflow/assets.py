"""The Airflow assets that stand for ours."""

from __future__ import annotations

from urllib.parse import quote

from dataraft_dbt.integrations.airflow.compat import Asset, AssetAlias

# Which assets a task publishes is known only once it has read the build. An alias allows for that.
RELEASES = AssetAlias("dataraft_releases")


def release_asset(asset: str, namespace: str | None = None) -> Asset:
    """The Airflow asset that each release of `asset` updates. Give it as a DAG's `schedule`."""
    names = [namespace, asset] if namespace else [asset]
    return Asset("dataraft://releases/" + "/".join(quote(name.lower(), safe="") for name in names))
