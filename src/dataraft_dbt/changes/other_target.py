"""Where a build's models stand on another target, which has not built them yet."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from dataraft_dbt.contracts.model import Contract, to_data
from dataraft_dbt.contracts.native import stored_contract
from dataraft_dbt.dbt.artifacts.manifest import Manifest
from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.gate.timeline import timeline_of
from dataraft_dbt.dbt.project import nodes
from dataraft_dbt.engines.location import Profile
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import DataraftError
from dataraft_dbt.lake.locate import LakeConfig
from dataraft_dbt.lake.orphans import orphan_advice
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.publication.definition.release_definition import contract_of
from dataraft_dbt.publication.request.asset import Asset


def unbuilt_contract(asset: Asset, build: BuildResult, dialect: str) -> Contract | None:
    """Load the contract of a model that wasn't built. Its uncompiled dbt tests are only listed."""
    if not asset.is_checked_as_in_dbt:
        return contract_of(asset, build.manifest, build.project_dir, dialect)
    timeline = timeline_of(build)
    tests = timeline.tested_manifest.tests_by_node.get(asset.node.unique_id, [])
    listed = {t.unique_id: replace(t, compiled_code=t.compiled_code or " ") for t in tests}
    manifest = replace(build.manifest, nodes=build.manifest.nodes | listed)
    statuses = dict.fromkeys(listed, "") | timeline.test_statuses(asset.node)
    return contract_of(asset, manifest, build.project_dir, dialect, statuses)


def has_other_contract(release: Run, contract: Contract | None) -> bool:
    """Say whether a contract differs from the one that the release was checked with."""
    as_stored = contract and stored_contract(to_data(contract))
    old, new = (msgspec.json.encode(to_data(c)) for c in (release.declared_contract, as_stored))
    return old != new


def places_on(
    theirs: LakeConfig, ours: LakeConfig, build: BuildResult, assets: Sequence[Asset]
) -> tuple[dict[Asset, Relation], list[str]]:
    """Work out where the other target would build each asset, with notes where that isn't known.

    Macros may name tables in any way. So if one doesn't seem to stay put, we ask dbt.
    """
    places = {a: a.current.source if a.current else a.built for a in assets}
    unsure = [a for a in assets if a.current and not _stays(a.built, places[a], ours, theirs)]
    if not unsure:
        return places, []
    if theirs.target and build.project_dir:
        from dataraft_dbt.dbt.commands.selection import manifest_on

        try:
            there = manifest_on(theirs.target, build, build.project_dir).nodes
        except DataraftError:
            there = {}
        for asset in [asset for asset in unsure if asset.node.unique_id in there]:
            built = nodes.relation_of(there[asset.node.unique_id])
            places[asset] = replace(built, database=places[asset].database)
            unsure.remove(asset)
    return places, [
        f"{asset.name} is published from {places[asset]}, and dbt could not be asked where that "
        "target builds it now. If it has moved, `publish` needs `origin` waived."
        for asset in unsure
    ]


def _stays(built: Relation, released: Relation, ours: LakeConfig, theirs: LakeConfig) -> bool:
    """Say whether a model still has its release's name and schema, but for the target's prefix."""
    here, there = (
        str(config.location.settings.get("schema") or "main").lower()
        if isinstance(config.location, Profile)
        else ""
        for config in (ours, theirs)
    )
    schemas = built.schema.lower().removeprefix(here), released.schema.lower().removeprefix(there)
    return built.name.lower() == released.name.lower() and schemas[0] == schemas[1]


def left_behind(
    manifest: Manifest, releases: Mapping[str, Run], assets: Sequence[Asset]
) -> Iterator[str]:
    """Notes on the released assets whose model has left the project."""
    taken = {asset.key for asset in assets}
    for key, run in releases.items():
        node = run.definition.node
        if manifest.has_lost(node) and key not in taken:
            read = ", ".join(run.provenance.exposures)
            exposures = f" Exposures that read it: {read}." if read else ""
            yield f"{run.asset}: {orphan_advice(run.asset, node)}{exposures}"
