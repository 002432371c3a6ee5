"""What a project would publish and check, told from its files alone."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from msgspec import Struct

from dataraft_dbt.checks.planner import foreseen_checks
from dataraft_dbt.contracts.loader import load_contract
from dataraft_dbt.dbt.artifacts.json_file import read_artifact
from dataraft_dbt.dbt.artifacts.manifest import Manifest
from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.builds.profiles import environ_of
from dataraft_dbt.dbt.project.folders import require_project
from dataraft_dbt.dbt.project.meta_inheritance import inherit_markings
from dataraft_dbt.dbt.project.nodes import marked_nodes
from dataraft_dbt.documents.paths import StrPath, absolute
from dataraft_dbt.errors import DataraftError, log
from dataraft_dbt.lake.project_file import read_project_file, settings_in
from dataraft_dbt.publication.definition.release_definition import contract_of
from dataraft_dbt.publication.request.asset import Asset
from dataraft_dbt.sql.text import PORTABLE


class MarkedAsset(Struct, frozen=True, kw_only=True):
    """A dbt model that is marked for publication.

    Attributes:
        asset: The name that it is published under.
        node: The model's unique id in dbt.
        bundle: The name of the bundle that it is marked with, if any.
        owner: The asset's owner, if it has one.
        checks: The names of the checks that its contract asks for. A run can have others, which
            depend on the table's columns or on earlier releases, such as `breaking_change`.
    """

    asset: str
    node: str
    bundle: str | None
    owner: str | None
    checks: tuple[str, ...]


def marked_assets(project_dir: StrPath, manifest: StrPath | BuildResult) -> list[MarkedAsset]:
    """List a project's marked models with their checks, and open no database.

    `manifest` is the path of a manifest.json, such as `dbt parse` writes, or a build. A model whose
    contract can't be read is listed with no checks, and a warning is logged.
    """
    project = require_project(project_dir)
    if isinstance(manifest, BuildResult):
        parsed = manifest.manifest
    else:
        parsed = read_artifact(absolute(manifest), Manifest)
    inherit_markings(parsed, project)
    dialect, load_once, found = _dialect_of(project), cache(load_contract), []
    for node in marked_nodes(parsed):
        asset = Asset(node, load_once=load_once)
        try:
            asset.contract = contract_of(asset, parsed, project, dialect)
        except DataraftError as error:  # publishing it fails for the same cause
            log.warning("The checks of %s are not known: %s", asset.name, error)
        found.append(
            MarkedAsset(
                asset=asset.name,
                node=node.unique_id,
                bundle=asset.marking.bundle,
                owner=asset.owner(parsed),
                checks=tuple(foreseen_checks(asset.contract) if asset.contract else ()),
            )
        )
    return found


def _dialect_of(project: Path) -> str:
    """Give the project's `dialect` setting, for contracts that name none."""
    if (document := read_project_file(project)) is None:
        return PORTABLE
    return str(settings_in(document, None, environ_of(project, None), ["dialect"])["dialect"])
