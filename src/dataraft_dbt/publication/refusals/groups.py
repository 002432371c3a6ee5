"""Which of a request's models go together, and which of those groups dbt's results let through."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from dataraft_dbt.contracts.combination import parts_of
from dataraft_dbt.contracts.model import Contract
from dataraft_dbt.dbt.artifacts.manifest import Manifest
from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.gate.refusals import admit_build, admit_node
from dataraft_dbt.dbt.project import nodes
from dataraft_dbt.dbt.project.nodes import tests_of
from dataraft_dbt.display import at_most
from dataraft_dbt.errors import ContractError, DataraftError, PublicationRefused
from dataraft_dbt.lake.locate import LakeConfig
from dataraft_dbt.ledger.incidents import Hold
from dataraft_dbt.publication.definition.release_definition import define
from dataraft_dbt.publication.refusals.holds import holds_for, try_contract
from dataraft_dbt.publication.request.arguments import Request
from dataraft_dbt.publication.request.asset import Asset, DefinedAsset

_MOST_CAUSES = 30


def sort_out(
    build: BuildResult, assets: Sequence[Asset], request: Request, config: LakeConfig
) -> tuple[list[list[DefinedAsset]], list[Hold]]:
    """Give the groups to check, and the assets that are held.

    A request that isn't split gives one group, or is refused.
    """
    if not request.partial:
        admit_build(build, [asset.node for asset in assets])
    faults: dict[str, DataraftError] = {}
    defined: dict[Asset, DefinedAsset] = {}
    for asset in assets:
        try:
            admit_node(build, asset.node)
            defined[asset] = define(asset, build, request, config)
        except DataraftError as fault:
            faults[asset.name] = fault
            try_contract(asset, build, config)

    groups, held = [], []
    for group in groups_of(build, assets, request):
        try:
            _raise_all({a.name: faults[a.name] for a in group if a.name in faults})
            require_whole_bundles(build.manifest, group)
            groups.append([defined[asset] for asset in group])
        except DataraftError as fault:
            if not request.is_split:
                raise
            held += holds_for(build, group, fault)
    return groups, held


def require_whole_bundles(manifest: Manifest, assets: Sequence[Asset]) -> None:
    """Refuse a publication that has some members of a named bundle, but not all."""
    names = {asset.marking.bundle for asset in assets} - {None}
    present = {asset.node.unique_id for asset in assets}
    for node in nodes.marked_nodes(manifest) if names else ():
        bundle = nodes.bundle_of(node)
        if bundle in names and node.unique_id not in present:
            raise PublicationRefused(
                "partial_bundle",
                f"The bundle {bundle!r} is published whole, and {node.unique_id} is missing. "
                "Build all of its models, and publish them together.",
            )


def _raise_all(by_asset: Mapping[str, DataraftError]) -> None:
    """Raise the first of the faults, with a message that names them all. Does nothing if none."""
    if not by_asset:
        return
    faults = sorted(by_asset.values(), key=lambda fault: not isinstance(fault, PublicationRefused))
    first, causes = copy.copy(faults[0]), list(dict.fromkeys(map(str, faults)))
    if len(causes) > 1:
        shown = at_most(_MOST_CAUSES, causes, "And {} more.")
        message = "\n  ".join([f"{len(faults):,} models can't be published:", *shown])
        is_refusal = isinstance(first, PublicationRefused)
        first.args = (first.args[0], message) if is_refusal else (message, *first.args[1:])
    raise first.caused_by(by_asset) from faults[0].__cause__


def groups_of(build: BuildResult, assets: Sequence[Asset], request: Request) -> list[list[Asset]]:
    """Split the assets into groups that are published together.

    The members of a named bundle go together, and so does an asset with those that its checks read.
    """
    if request.bundle_name or not request.is_split:
        return [list(assets)]
    by_name = {name: asset for asset in assets for name in (asset.key, asset.node.unique_id)}
    together = {asset: [asset] for asset in assets}
    first_of_bundle: dict[str, Asset] = {}
    for asset in assets:
        others = [by_name.get(name.lower()) for name in _assets_read(asset.contract)]
        if asset.is_checked_as_in_dbt:
            tests = tests_of(build.manifest, asset.node)
            others += [by_name.get(key) for test in tests for key in test.depends_on.nodes]
        if asset.marking.bundle:
            others.append(first_of_bundle.setdefault(asset.marking.bundle, asset))
        for other in filter(None, others):
            smaller, larger = sorted([together[asset], together[other]], key=len)
            if smaller is not larger:
                larger += smaller
                together |= dict.fromkeys(smaller, larger)
    groups: dict[int, list[Asset]] = {}
    for asset in assets:
        groups.setdefault(id(together[asset]), []).append(asset)
    return list(groups.values())


def _assets_read(contract: Contract | None) -> Iterator[str]:
    """List the other assets that a contract's checks read."""
    for part in parts_of(contract) if contract else ():
        yield from (c.references.partition(".")[0] for c in part.columns.values() if c.references)
        for rule in part.rules:
            yield from [rule.references.asset] if rule.references else []
            if "asset(" in (sql := rule.check or rule.query or rule.measure or ""):
                from dataraft_dbt.contracts.rule_sql import SHAPES, parse_rule

                with suppress(ContractError):  # the check then can't run, and says why
                    yield from parse_rule(sql, part.dialect, SHAPES[rule.kind]).tables.values()
