"""The assets of a request: as they were asked for, and once their releases are defined."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import cast

from dataraft_dbt.checks.evidence import CheckResult
from dataraft_dbt.contracts.loader import ContractLike, ContractSource, load_contract
from dataraft_dbt.contracts.model import Contract
from dataraft_dbt.dbt.artifacts.manifest import Manifest, Node
from dataraft_dbt.dbt.builds.provenance import Provenance, Taint
from dataraft_dbt.dbt.project import nodes
from dataraft_dbt.dbt.project.nodes import relation_of
from dataraft_dbt.engines.relations import Comments, Relation
from dataraft_dbt.errors import ConfigError, PublicationRefused
from dataraft_dbt.lake.arguments import as_name
from dataraft_dbt.ledger.adoptions import Adopted
from dataraft_dbt.ledger.records import Definition, Run, origin_of
from dataraft_dbt.publication.request.arguments import Request
from dataraft_dbt.sql.text import folded, folded_among
from dataraft_dbt.sql.types import Field


class Asset:
    """A dbt node, and the name that it is published under.

    Attributes:
        given_contract: The caller's contract, in place of the one that the node is marked with.
        load_once: `load_contract`, with a memory that the assets of one request share.
        contract: The contract to check, once it has been loaded. None if there is none.
        source: The live relation. It has dbt's name until the lake's connection has located it.
        current: The release that consumers see, once the ledger has been asked.
        earlier: The release that drift is measured from: the current one, but for a backfill.
        gates: The refusals that were waived, which join the evidence.
        view: The stable view that it is to have, once the lake has been asked.
        adopted: The adoption that lets that view replace a table, if one is open.
        kept_table: What that table is to be called, if it is still there.
        taints: The failed rows that hold it, once the ledger has been asked which are settled.
    """

    def __init__(
        self,
        node: Node,
        given_contract: ContractLike = None,
        name: str | None = None,
        load_once: Callable[..., Contract] = load_contract,
    ) -> None:
        self.node, self.given_contract, self.load_once = node, given_contract, load_once
        self.marking = nodes.marking(node) or nodes.Marking()
        self.name = as_name("An asset's name", nodes.asset_of(node) if name is None else name)
        self.contract: Contract | None = None
        self.source = self.built
        self.current: Run | None = None
        self.earlier: Run | None = None
        self.view: Relation | None = None
        self.adopted: Adopted | None = None
        self.kept_table: Relation | None = None
        self.gates: tuple[CheckResult, ...] = ()
        self.taints: tuple[Taint, ...] | None = None

    @property
    def key(self) -> str:
        """The asset's name in lower case, by which the ledger knows it."""
        return self.name.lower()

    @property
    def has_its_models_name(self) -> bool:
        """Whether it is the model's own asset, and not a copy that the caller named otherwise."""
        return self.key == nodes.asset_of(self.node).lower()

    @property
    def built(self) -> Relation:
        """The relation as dbt names it."""
        return relation_of(self.node)

    @property
    def origin(self) -> str:
        """The node and its relation, as the ledger records them."""
        return origin_of(self.node.unique_id, self.source)

    @property
    def contract_sources(self) -> Sequence[ContractSource]:
        """The contracts to load: the caller's, or else those that the node is marked with."""
        given = self.marking.contract if self.given_contract is None else self.given_contract
        if isinstance(given, list | tuple):
            return given
        return [] if given is None else [cast("ContractSource", given)]

    @property
    def is_checked_as_in_dbt(self) -> bool:
        """Whether one of its contracts is `dbt`."""
        return any(isinstance(one, str) and one == "dbt" for one in self.contract_sources)

    @property
    def grantees(self) -> tuple[str, ...] | None:
        """Those whom the model's dbt `grants` let read it, or None if it has no `grants`."""
        return nodes.grantees(self.node)

    def owner(self, manifest: Manifest) -> str | None:
        """Give the contract's owner, or else the one that dbt names."""
        return (self.contract and self.contract.owner) or nodes.owner(manifest, self.node)

    def comments(self, fields: Sequence[Field]) -> Comments:
        """Give the comments for the asset's views: dbt's descriptions, or else the contract's."""
        in_dbt = {name: column.description for name, column in self.node.columns.items()}
        contract = self.contract or Contract()
        in_contract = {name: column.description for name, column in contract.columns.items()}
        texts = _by_field(in_contract, fields) | _by_field(in_dbt, fields)
        return Comments(
            _tidy(self.node.description) or _tidy(contract.description),
            tuple((field.name, texts[field.name]) for field in fields if field.name in texts),
        )


class DefinedAsset(Asset):
    """An asset that dbt has built, with what a release of it would record.

    Attributes:
        version: The caller's name for the `definition`, or else a digest of it.
    """

    def __init__(
        self, asset: Asset, definition: Definition, version: str, provenance: Provenance
    ) -> None:
        super().__init__(asset.node, asset.given_contract, asset.name, asset.load_once)
        self.contract = asset.contract
        self.definition, self.version, self.provenance = definition, version, provenance


def _by_field(described: Mapping[str, str | None], fields: Sequence[Field]) -> dict[str, str]:
    """Match descriptions to columns, whose documented names may differ in case or be quoted."""
    exact = {field.name: field.name for field in fields}
    alike = {folded(field.name): field.name for field in fields}
    found = {}
    for name, text in described.items():
        column = exact.get(name) or alike.get(folded_among(name.strip('"'), alike))
        if column and _tidy(text):
            found[exact.get(name.strip('"'), column)] = _tidy(text)
    return found


def _tidy(text: str | None) -> str:
    """Strip a description of NUL characters and of the white space around it."""
    return (text or "").replace("\0", "").strip()  # no SQL holds a NUL


def assets_for(manifest: Manifest, request: Request) -> list[Asset]:
    """Make an `Asset` of each requested model. Refuses two that would have the same name."""
    assets: dict[str, Asset] = {}
    load_once = cache(load_contract)
    for model, contract in request.models.items():
        node = nodes.resolve_node(manifest, model)
        if node.is_function:
            raise PublicationRefused(
                "not_a_model",
                f"{node.unique_id} is a table function, whose rows depend on how it is called. "
                "Publish a model that selects from it.",
            )
        asset = Asset(node, contract, request.asset, load_once)
        if (other := assets.setdefault(asset.key, asset)) is not asset:
            raise ConfigError(
                f"{other.node.unique_id} and {node.unique_id} would both be the asset "
                f"{asset.name!r}. Name each model once, and give one its own `meta.dataraft.asset`."
            )
    return list(assets.values())
