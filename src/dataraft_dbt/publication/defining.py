"""What each release will be: its contract, layer and versions."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from dataraft_dbt.contracts.combining import combine
from dataraft_dbt.contracts.loading import ContractSource, load_contract
from dataraft_dbt.contracts.model import Contract, to_data
from dataraft_dbt.dbt.artifacts import BuildResult
from dataraft_dbt.dbt.description import describe
from dataraft_dbt.dbt.manifest import Manifest
from dataraft_dbt.dbt.timeline import timeline_of
from dataraft_dbt.documents.paths import StrPath
from dataraft_dbt.errors import ConfigError
from dataraft_dbt.lake.locate import LakeConfig
from dataraft_dbt.ledger.records import Definition
from dataraft_dbt.publication.asset import Asset
from dataraft_dbt.publication.request import Request


def define(asset: Asset, build: BuildResult, request: Request, config: LakeConfig) -> None:
    asset.contract = built_contract(asset, build, config.dialect)
    code_version, asset.provenance = describe(build, asset.node)
    if build.target_path and not build.target:  # dbt doesn't record its default
        asset.provenance = replace(asset.provenance, target=config.target)
    asset.definition = Definition(
        asset=asset.name,
        node=asset.node.unique_id,
        layer=config.layer(asset.marking.layer if request.layer is None else request.layer),
        code_version=request.code_version or code_version,
        contract=to_data(asset.contract),
    )
    digest = hashlib.sha256(msgspec.json.encode(comparable(asset.definition), order="sorted"))
    asset.version = request.version or digest.hexdigest()[:16]


def comparable(definition: Definition) -> dict[str, Any]:
    """A definition with no trace of how the asset's name was capitalised."""
    contract = definition.contract
    return msgspec.structs.asdict(definition) | {
        "asset": definition.asset.lower(),
        "contract": contract and contract | {"id": contract["id"].lower()},
    }


def built_contract(asset: Asset, build: BuildResult, dialect: str) -> Contract | None:
    """With dbt's tests as the build ran them."""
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
    def load(source: ContractSource) -> Contract:
        if isinstance(source, str) and source == "dbt":
            from dataraft_dbt.dbt.contract import dbt_contract

            return dbt_contract(manifest, asset.node, statuses, project)
        if isinstance(source, str | os.PathLike):
            source = _path(asset, source, project)
        names = (asset.node.alias, asset.name, asset.node.name)
        return load_contract(source, table=names, dialect=dialect)

    if asset.given_contract is None and not asset.marking.contract:
        return None
    contract = combine([load(source) for source in asset.contract_sources])
    return contract if contract.id else replace(contract, id=f"{asset.name}.contract")


def file_of(contract: StrPath) -> Path:
    """The path without the `:NAME` of an object in a Python file."""
    return Path(re.sub(r"(?<=\.py):\w+$", "", str(contract)))


def _path(asset: Asset, path: StrPath, project: Path | None) -> StrPath:
    """A marking's is in the project. A caller's is, unless the working directory has it."""
    if asset.given_contract is not None:
        is_in_project = project and not file_of(path).exists() and file_of(project / path).exists()
        return project / path if project and is_in_project else path
    if project is None and not Path(path).is_absolute():
        raise ConfigError(
            f"{asset.node.unique_id} names the contract {path}, but its dbt project isn't at "
            "hand. Give the project's folder, or pass the contract."
        )
    return (project or Path()) / path
