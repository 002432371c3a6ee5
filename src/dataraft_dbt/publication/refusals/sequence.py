"""The refusals that need the lake, listed once for `publish`, `check` and `check --against`.

Those that need only dbt's artifacts come first, and are in `dbt/gate/`. Add any other refusal to
one of the two functions here. `publish` stops at the first, and `preflight.py` collects them.
"""

from __future__ import annotations

from collections.abc import Sequence

from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.ledger.standing import Standing
from dataraft_dbt.publication.refusals.lake_identity import require_out_of_dbts_way
from dataraft_dbt.publication.refusals.ledger_state import admit
from dataraft_dbt.publication.refusals.upstream_state import qualify
from dataraft_dbt.publication.refusals.view_names import claim_names, name_views
from dataraft_dbt.publication.request.arguments import Request
from dataraft_dbt.publication.request.asset import DefinedAsset


def refuse_an_unfit_lake(lake: Lake, build: BuildResult) -> None:
    """Raise `PublicationRefused` if no asset of the build may be published into the lake."""
    require_out_of_dbts_way(lake, build)


def refuse_unfit_assets(
    lake: Lake,
    build: BuildResult,
    standing: Standing,
    assets: Sequence[DefinedAsset],
    request: Request,
) -> bool:
    """Raise `PublicationRefused` if the lake's state rules these assets out.

    Otherwise note on each asset its view, its current release and its waived refusals, and say
    whether the publication is a backfill.
    """
    name_views(lake, build, standing, assets)
    is_backfill = admit(lake, build, standing, assets, request)
    if not is_backfill:
        claim_names(lake, standing, assets)
    qualify(lake, build, assets, request)
    return is_backfill
