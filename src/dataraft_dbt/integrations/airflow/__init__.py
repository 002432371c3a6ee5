"""An Airflow provider: publish a build, wait for a release, or run a whole schedule."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dataraft_dbt.integrations.airflow.assets import release_asset as release_asset
    from dataraft_dbt.integrations.airflow.dags import schedule_dag as schedule_dag
    from dataraft_dbt.integrations.airflow.operators import (
        DataraftPublishOperator as DataraftPublishOperator,
    )
    from dataraft_dbt.integrations.airflow.sensors import (
        DataraftReleaseSensor as DataraftReleaseSensor,
    )

# Airflow imports this module while it is itself still loading, so the names must wait.
_HOMES = {
    "DataraftPublishOperator": "operators",
    "DataraftReleaseSensor": "sensors",
    "release_asset": "assets",
    "schedule_dag": "dags",
}
__all__ = sorted(_HOMES)


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "dataraft-dbt",
        "name": "dataraft",
        "description": "Publish dbt builds as immutable, checked releases.",
    }


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
