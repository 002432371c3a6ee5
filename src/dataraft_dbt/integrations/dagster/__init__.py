"""Releases as Dagster assets: a decorator for `@dbt_assets`, and a sensor."""

from dataraft_dbt.errors import import_extra

import_extra("dagster_dbt", "dagster")

from dataraft_dbt.integrations.dagster.assets import with_releases  # noqa: E402
from dataraft_dbt.integrations.dagster.sensor import release_sensor  # noqa: E402

__all__ = ["release_sensor", "with_releases"]
