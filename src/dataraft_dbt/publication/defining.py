"""From a request to what each release will be: node, asset, layer, contract and versions."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.contracts.combining import combine
from dataraft_dbt.contracts.loading import load_contract
from dataraft_dbt.contracts.model import Contract, to_data
from dataraft_dbt.dbt import nodes
from dataraft_dbt.dbt.artifacts import BuildResult
from dataraft_dbt.dbt.manifest import Manifest, Node
from dataraft_dbt.dbt.provenance import Provenance, describe
from dataraft_dbt.dbt.relations import relation_of
from dataraft_dbt.dbt.timeline import timeline_of
from dataraft_dbt.engines.storage import Relation
from dataraft_dbt.errors import ConfigError, PublicationRefused
from dataraft_dbt.lake.arguments import as_name
from dataraft_dbt.lake.config import LakeConfig
from dataraft_dbt.lake.records import Definition
from dataraft_dbt.publication.request import Item


class Model(Struct, frozen=True, kw_only=True):
    """A node, and the names that it is published under."""

    node: Node
    asset: str
    marking: nodes.Marking
    item: Item

    @property
    def built(self) -> Relation:
        return relation_of(self.node)

    @property
    def is_checked_as_in_dbt(self) -> bool:
        given = self.marking.contract if self.item.contract is None else self.item.contract
        return any(map(_is_dbt, _listed(given)))


class Defined(Struct, frozen=True, kw_only=True):
    build: BuildResult
    model: Model
    definition: Definition
    version: str
    contract: Contract | None
    provenance: Provenance
    owner: str | None


def resolve_models(manifest: Manifest, items: Sequence[Item]) -> list[Model]:
    models: dict[str, Model] = {}
    for item in items:
        node = nodes.resolve_node(manifest, item.model)
        if node.is_function:
            raise PublicationRefused(
                "not_a_model",
                f"{node.unique_id} is a table function, whose rows depend on how it is called. "
                "Publish a model that selects from it.",
            )
        marking = nodes.marking(node) or nodes.Marking()
        asset = nodes.asset_of(node) if item.asset is None else item.asset
        model = Model(
            node=node, asset=as_name("An asset's name", asset), marking=marking, item=item
        )
        if (other := models.setdefault(asset.lower(), model)) is not model:
            raise ConfigError(
                f"{other.node.unique_id} and {node.unique_id} would both be the asset {asset!r}. "
                "Name each model once, and give one its own `meta.dataraft.asset`."
            )
    return list(models.values())


def require_whole_bundles(manifest: Manifest, models: Sequence[Model]) -> None:
    names = {model.marking.bundle for model in models} - {None}
    present = {model.node.unique_id for model in models}
    for node in nodes.marked_nodes(manifest) if names else ():
        bundle = nodes.bundle_of(node)
        if bundle in names and node.unique_id not in present:
            raise PublicationRefused(
                "partial_bundle",
                f"The bundle {bundle!r} is published whole, and {node.unique_id} is missing. "
                "Build all of its models, and publish them together.",
            )


def define(build: BuildResult, model: Model, config: LakeConfig) -> Defined:
    contract = built_contract(build, model, config)
    code_version, provenance = describe(build, model.node)
    if build.target_path and not build.target:  # dbt doesn't record its default
        provenance = replace(provenance, target=config.target)
    item = model.item
    definition = Definition(
        asset=model.asset,
        node=model.node.unique_id,
        layer=config.layer(model.marking.layer if item.layer is None else item.layer),
        code_version=item.code_version or code_version,
        contract=to_data(contract),
    )
    digest = hashlib.sha256(msgspec.json.encode(comparable(definition), order="sorted"))
    return Defined(
        build=build,
        model=model,
        definition=definition,
        version=item.version or digest.hexdigest()[:16],
        contract=contract,
        provenance=provenance,
        owner=owner_of(build, model, contract),
    )


def owner_of(build: BuildResult, model: Model, contract: Contract | None) -> str | None:
    return (contract and contract.owner) or nodes.owner(build.manifest, model.node)


def built_contract(build: BuildResult, model: Model, config: LakeConfig) -> Contract | None:
    if not model.is_checked_as_in_dbt:
        return contract_of(model, build.manifest, build.project_dir, config.dialect)
    timeline = timeline_of(build)
    statuses = timeline.test_statuses(model.node)
    return contract_of(model, timeline.tested_manifest, build.project_dir, config.dialect, statuses)


def comparable(definition: Definition) -> dict[str, Any]:
    """A definition with no trace of how the asset's name was capitalised."""
    contract = definition.contract
    return msgspec.structs.asdict(definition) | {
        "asset": definition.asset.lower(),
        "contract": contract and contract | {"id": contract["id"].lower()},
    }


def contract_of(
    model: Model,
    manifest: Manifest,
    project_dir: Path | None,
    dialect: str,
    statuses: Mapping[str, str] | None = None,
) -> Contract | None:
    source = model.item.contract
    if source is None and (source := model.marking.contract) and source != "dbt":
        if project_dir is None and not Path(source).is_absolute():
            raise ConfigError(
                f"{model.node.unique_id} names the contract {source}, but its dbt project isn't "
                "at hand. Give the project's folder, or pass the contract."
            )
        source = (project_dir or Path()) / source
    if source is None:
        return None

    def load(one: Any) -> Contract:
        if _is_dbt(one):
            from dataraft_dbt.dbt.contract import dbt_contract

            return dbt_contract(manifest, model.node, statuses, project_dir)
        if isinstance(one, str | os.PathLike) and project_dir and not _file(one).exists():
            one = project_dir / one if _file(project_dir / one).exists() else one
        names = (model.node.alias, model.asset, model.node.name)
        return load_contract(one, table=names, dialect=dialect)

    contract = combine([load(one) for one in _listed(source)])
    return contract if contract.id else replace(contract, id=f"{model.asset}.contract")


def _listed(contracts: Any) -> Sequence[Any]:
    return contracts if isinstance(contracts, list | tuple) else [contracts]


def _is_dbt(contract: Any) -> bool:
    return isinstance(contract, str) and contract == "dbt"


def _file(contract: str | os.PathLike[str]) -> Path:
    """The path without the `:NAME` of an object in a Python file."""
    return Path(re.sub(r"(?<=\.py):\w+$", "", str(contract)))
