"""What each release will be: its contract, layer and versions."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from dataraft_dbt.contracts.combination import combine
from dataraft_dbt.contracts.loader import ContractSource, is_odcs_file, load_contract
from dataraft_dbt.contracts.model import Contract, Rows, to_data
from dataraft_dbt.dbt.artifacts.manifest import Manifest
from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.gate.node_provenance import describe
from dataraft_dbt.dbt.gate.timeline import timeline_of
from dataraft_dbt.errors import ContractError, no_incident
from dataraft_dbt.lake.locate import LakeConfig
from dataraft_dbt.ledger.records import Definition
from dataraft_dbt.publication.definition.contract_files import refuse_misplaced, sources_of
from dataraft_dbt.publication.request.arguments import Request
from dataraft_dbt.publication.request.asset import Asset, DefinedAsset

_ONLY_SAID = ("description", "sensitive")


def define(asset: Asset, build: BuildResult, request: Request, config: LakeConfig) -> DefinedAsset:
    """Load the asset's contract, and work out the definition and provenance of its release."""
    with no_incident(when=asset.given_contract is not None):
        asset.contract = built_contract(asset, build, config.dialect)
    with no_incident(when=request.layer is not None):
        layer = config.layer(asset.marking.layer if request.layer is None else request.layer)
    code_version, provenance = describe(build, asset.node)
    if build.target_path and not build.target:  # dbt doesn't record its default
        provenance = replace(provenance, target=config.target)
    definition = Definition(
        asset=asset.name,
        node=asset.node.unique_id,
        layer=layer,
        code_version=request.code_version or code_version,
        contract=to_data(asset.contract),
    )
    digest = hashlib.sha256(msgspec.json.encode(comparable(definition), order="sorted"))
    return DefinedAsset(asset, definition, request.version or digest.hexdigest()[:16], provenance)


def comparable(definition: Definition) -> dict[str, Any]:
    """Give a definition as data that doesn't depend on how the asset's name was capitalised."""
    contract = definition.contract
    return msgspec.structs.asdict(definition) | {
        "asset": definition.asset.lower(),
        "contract": contract and contract | {"id": contract["id"].lower()},
    }


def built_contract(asset: Asset, build: BuildResult, dialect: str) -> Contract | None:
    """Load an asset's contract, with dbt's tests as this build ran them."""
    if not asset.is_checked_as_in_dbt:
        return contract_of(asset, build.manifest, build.project_dir, dialect)
    timeline = timeline_of(build)
    statuses = timeline.test_statuses(asset.node)
    return contract_of(asset, timeline.tested_manifest, build.project_dir, dialect, statuses)


def contract_of(
    asset: Asset,
    manifest: Manifest,
    project: Path | None,
    dialect: str,
    statuses: Mapping[str, str] | None = None,
) -> Contract | None:
    """Load all of an asset's contracts, and combine them into one. None if it has none."""

    def load(source: ContractSource) -> Contract:
        if isinstance(source, str) and source == "dbt":
            from dataraft_dbt.dbt.contracts.model_contract import dbt_contract

            return dbt_contract(manifest, asset.node, statuses, project)
        return load_for(asset, source, dialect)

    _refuse_an_unseen_contract(asset)
    sources = sources_of(asset, project)
    refuse_misplaced(asset, manifest, project, sources)
    if not sources and (asset.contract_sources or asset.given_contract is None):
        return None
    parts = list(map(load, sources))
    if asset.is_checked_as_in_dbt and not any(map(_checks_anything, parts)):
        raise ContractError(
            f"{asset.node.unique_id} has no tests, types or constraints in dbt, so `dbt` as its "
            "contract would check nothing. Add some, list another contract beside `dbt`, or "
            "publish it without a contract."
        )
    contract = combine(parts)
    return contract if contract.id else replace(contract, id=f"{asset.name}.contract")


def _refuse_an_unseen_contract(asset: Asset) -> None:
    """Raise if the model may inherit a contract, and its project's files aren't here to show it."""
    node, own = asset.node, asset.node.meta.get("dataraft")
    is_silent = own is True or (isinstance(own, dict) and "contract" not in own)
    if is_silent and node.whole_marking is None and asset.given_contract is None:
        raise ContractError(
            f"{node.unique_id} may inherit a contract from its folder, but its dbt project isn't "
            "at hand. Give the project's folder, or write its `contract`, which may be `[]`."
        )


def load_for(asset: Asset, source: ContractSource, dialect: str) -> Contract:
    """Load one contract for an asset. An ODCS file is searched for the asset's table."""
    if isinstance(source, str | Path) and not is_odcs_file(str(source)):
        return asset.load_once(source, dialect=dialect)
    names = (asset.node.alias, asset.name, asset.node.name)
    return load_contract(source, table=names, dialect=dialect)


def _checks_anything(contract: Contract) -> bool:
    """Say whether a contract asks anything at all of the data."""
    columns = contract.columns.values()
    has_columns = any(
        column.required or to_data(column).keys() - {"required", "nullable", *_ONLY_SAID}
        for column in columns
    ) or not all(column.nullable for column in columns)
    is_bounded = contract.rows != Rows(min=0)
    return bool(has_columns or is_bounded or contract.rules or contract.key or contract.freshness)
