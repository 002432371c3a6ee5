"""The sensor that waits for a release."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from typing import Any

from msgspec.structs import asdict

import dataraft_dbt as dr
from dataraft_dbt.documents.paths import StrPath
from dataraft_dbt.engines.location import Location
from dataraft_dbt.integrations.airflow.compat import BaseSensorOperator, PokeReturnValue
from dataraft_dbt.integrations.airflow.connections import find_lake, render_lake
from dataraft_dbt.integrations.airflow.failures import no_futile_retries
from dataraft_dbt.integrations.airflow.operators import LOGICAL_DATE


class DataraftReleaseSensor(BaseSensorOperator):
    """Wait until an asset has a release for a business date, and return its outputs.

    `business_date` is by default the logical date; with None, any current release will do. The
    lake is found as `DataraftPublishOperator` finds it.
    """

    template_fields: Sequence[str] = (
        "asset",
        "business_date",
        "lake_conn_id",
        "project_dir",
        "profiles_dir",
        "target",
    )

    def __init__(
        self,
        *,
        asset: str,
        business_date: date | str | None = LOGICAL_DATE,
        lake: Location | dr.LakeConfig | None = None,
        lake_conn_id: str | None = None,
        project_dir: StrPath | None = None,
        profiles_dir: StrPath | None = None,
        target: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.asset, self.business_date = asset, business_date
        self.lake, self.lake_conn_id = lake, lake_conn_id
        self.project_dir, self.profiles_dir, self.target = project_dir, profiles_dir, target
        # Noted now: a date that renders as nothing must not let any release through.
        self._is_dated = business_date is not None

    def poke(self, context: Any) -> PokeReturnValue:
        """Look once for the release, and give its outputs if it is there."""
        with no_futile_retries():
            if self._is_dated and not self.business_date:
                raise dr.ConfigError(
                    "There is no date to wait for: the run has no logical date, or `business_date` "
                    "is empty. Give one, or `business_date=None` for the current release."
                )
            render_lake(self, context)
            lake = find_lake(self)
            try:
                source = dr.source_release(lake, self.asset, business_date=self.business_date)
            except dr.ReleasePruned:
                raise
            except (dr.ReleaseNotFound, dr.LakeError) as absence:
                if not _may_pass(absence):
                    raise
                self.log.info("%s", absence)
                return PokeReturnValue(False)
        return PokeReturnValue(True, asdict(source.outputs))


def _may_pass(error: Exception) -> bool:
    """Say whether waiting may end this error."""
    return isinstance(error, dr.ReleaseNotFound | dr.LakeBusy | dr.LakeMissing)
