"""Asking all that can refuse a publication, without making one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from msgspec import Struct

from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.gate.refusals import admit_artifacts, admit_build, admit_node
from dataraft_dbt.errors import DataraftError, LakeError, PublicationRefused
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.ledger.revision import refuse_shared, refuse_taken
from dataraft_dbt.publication.definition.release_definition import define
from dataraft_dbt.publication.refusals.groups import groups_of, require_whole_bundles
from dataraft_dbt.publication.refusals.holds import reason_of
from dataraft_dbt.publication.refusals.lake_identity import (
    locate_sources,
    require_built_here,
)
from dataraft_dbt.publication.refusals.sequence import refuse_an_unfit_lake, refuse_unfit_assets
from dataraft_dbt.publication.refusals.view_names import broken_dependents
from dataraft_dbt.publication.request.arguments import Request
from dataraft_dbt.publication.request.asset import Asset, DefinedAsset
from dataraft_dbt.sql.types import Field


class Refusal(Struct, frozen=True):
    """Something that would stop `publish` before it checked the data.

    Attributes:
        reason: The `reason` of the `PublicationRefused`, or the class name of another error.
        message: The cause and its remedy.
    """

    reason: str
    message: str

    def __str__(self) -> str:
        return f"`publish` would refuse: {self.message}"


class Preflight:
    """Collects each asset's refusals, where `publish` stops at the first. It only reads."""

    def __init__(self, lake: Lake, build: BuildResult, request: Request) -> None:
        self._lake, self._build, self._request = lake, build, request
        self.refusals: dict[Asset, list[Refusal]] = defaultdict(list)
        self.of_the_build: list[Refusal] = []  # the refusals that counted against no asset
        self.is_backfill = False

    @contextmanager
    def noting(self, *assets: Asset) -> Iterator[None]:
        """Catch a refusal in the block, and count it against these assets."""
        try:
            yield
        except LakeError:
            raise
        except DataraftError as fault:
            refusal = Refusal(reason_of(fault), str(fault))
            self.of_the_build += [] if assets else [refusal]
            for asset in assets:
                if refusal not in self.refusals[asset]:
                    self.refusals[asset].append(refusal)

    def ask_gate(self, built: Sequence[Asset], unbuilt: Sequence[Asset] = ()) -> None:
        """Collect the gate's refusals. Only a failure of the whole build holds the `unbuilt`."""
        for asset in built:
            with self.noting(asset):
                admit_node(self._build, asset.node)
        if not self._request.partial:
            with self.noting(*(a for a in (*built, *unbuilt) if not self.refusals[a])):
                admit_build(self._build, [asset.node for asset in built])

    def define(self, assets: Sequence[Asset]) -> dict[Asset, DefinedAsset]:
        """Define the assets that can be defined. Both forms of an asset share their refusals."""
        defined = {}
        for asset in assets:
            with self.noting(asset):
                defined[asset] = define(asset, self._build, self._request, self._lake.config)
                self.refusals[defined[asset]] = self.refusals[asset]
        return defined

    def ask_bundles(self, assets: Sequence[Asset]) -> None:
        """Collect the refusals of named bundles that lack a member."""
        for group in groups_of(self._build, assets, self._request):
            with self.noting(*group):
                require_whole_bundles(self._build.manifest, group)

    def ask_lake(self, assets: Sequence[DefinedAsset]) -> None:
        """Collect the lake's refusals of assets whose `source` is where this lake has them."""
        if not assets:
            return
        with self.noting(*assets):
            refuse_an_unfit_lake(self._lake, self._build)
        with suppress(PublicationRefused):
            self._admit(assets)
            return
        for asset in assets:  # to find whose refusal it is
            with self.noting(asset):
                self._admit([asset])
            with self.noting(asset):
                self._require_free_names([asset])

    def _admit(self, assets: Sequence[DefinedAsset]) -> None:
        """Refuse the assets that the ledger shows to be unfit, and note if this is a backfill."""
        standing = self._lake.standing(asset.name for asset in assets)
        self.is_backfill |= refuse_unfit_assets(
            self._lake, self._build, standing, assets, self._request
        )
        self._require_free_names(assets)

    def _require_free_names(self, assets: Sequence[Asset]) -> None:
        """Refuse as a commit would, if a stable view's name is a user's or another asset's."""
        store = self._lake.store
        views = {a.name: a.view for a in assets if a.view and not self.is_backfill}
        refuse_taken(store.foreign([v for a, v in views.items() if v == store.default_view(a)]))
        if self._lake.ledger.names_views or any(
            v.schema != store.published for v in views.values()
        ):
            refuse_shared(store, self._lake.standing(), views)

    def ask_dependents(self, asset: Asset, fields: Sequence[Field]) -> None:
        """Collect the refusal of columns that consumers' own views would stop."""
        if message := broken_dependents(self._lake, asset, fields):
            self.refusals[asset].append(Refusal("dependent_view", message))


def refusals_of(
    lake: Lake, build: BuildResult, tables: Mapping[Asset, Sequence[Field]], request: Request
) -> dict[Asset, list[Refusal]]:
    """List what would refuse each asset, if this build were published into this lake now.

    `tables` has each asset's columns.
    """
    preflight, assets = Preflight(lake, build, request), list(tables)
    with preflight.noting(*assets):
        admit_artifacts(build)
        preflight.ask_gate(assets)
    defined = preflight.define(assets)
    preflight.ask_bundles(assets)
    with preflight.noting(*assets):
        require_built_here(lake, build, assets, request)
        locate_sources(lake, [*assets, *defined.values()])
        preflight.ask_lake(list(defined.values()))
    for asset, fields in tables.items():
        preflight.ask_dependents(defined.get(asset, asset), fields)
    return preflight.refusals
