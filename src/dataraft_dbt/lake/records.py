"""What the ledger records."""

from __future__ import annotations

import hashlib
import json
from datetime import date, datetime
from functools import cached_property
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import astuple

from dataraft_dbt.checks.evidence import CheckResult, Quality
from dataraft_dbt.contracts.model import Contract
from dataraft_dbt.contracts.native import stored_contract
from dataraft_dbt.dbt.provenance import Provenance
from dataraft_dbt.engines.storage import Relation, Snapshot, View
from dataraft_dbt.sql.text import Cell, literal
from dataraft_dbt.sql.types import Field

RunStatus = Literal["published", "blocked", "error"]
Kind = Literal[
    "published", "blocked", "error", "held", "rollback", "retire", "tag", "untag", "prune"
]
RUN_KINDS = ("published", "blocked", "error")


class Entry(Struct, frozen=True, kw_only=True):
    """One step in an asset's history. These are the columns of `entries`, less its `body`.

    Attributes:
        asset_key: The asset's name in lower case.
        seq: The place in the asset's history, from 1. Order comes from this, never from clocks.
        run: The run that this records, or acts on. A published run's id is its release's id.
        current_release: What consumers see once this entry is committed.
        origin: The node and relation that the run was frozen from.
        reason: Why someone rolled back or retired it; or what held it.
        hash: Covers every other column, the body, and through `previous_hash` all before.
    """

    asset_key: str
    seq: int
    asset: str
    kind: Kind
    recorded_at: datetime
    actor: str
    run: str | None = None
    current_release: str | None = None
    row_count: int | None = None
    business_date: date | None = None
    bundle: str | None = None
    bundle_name: str | None = None
    version: str | None = None
    idempotency_key: str | None = None
    origin: str | None = None
    built_at: datetime | None = None
    tag: str | None = None
    reason: str | None = None
    previous_hash: str | None = None
    hash: str = ""

    def expected_hash(self, body: str | None) -> str:
        cells: tuple[Cell, ...] = (*astuple(self)[:-1], body)
        texts = [literal(cell) if isinstance(cell, date) else cell for cell in cells]
        return hashlib.sha256(json.dumps(texts).encode()).hexdigest()


class Definition(Struct, frozen=True, kw_only=True):
    """All that `version` names. `contract` is in the native format, or None if there was none."""

    asset: str
    node: str
    layer: str
    code_version: str
    contract: dict[str, Any] | None


class Bundle(Struct, frozen=True, kw_only=True):
    id: str
    name: str | None
    assets: tuple[str, ...]


class Run(Struct, frozen=True, kw_only=True, dict=True):
    """One attempt that reached the checks. A published run is its release's marker.

    Attributes:
        source: The live relation that was frozen.
        verdict: The word of `quality`.
        view: The release's own view in its layer.
        previous: The release that was current when the run began.
        is_backfill: It was stored without becoming current.
        figures: What its drift checks measured, as text. They are kept apart from `checks`, which
            go into messages.
    """

    id: str
    status: RunStatus
    recorded_at: datetime
    version: str
    definition: Definition
    source: Relation
    provenance: Provenance
    owner: str | None
    business_date: date | None
    bundle: Bundle | None
    fields: tuple[Field, ...]
    sensitive: tuple[str, ...]
    rows: int
    verdict: str
    checks: tuple[CheckResult, ...]
    snapshot: Snapshot | None
    view: Relation | None
    previous: str | None
    is_backfill: bool
    figures: dict[str, str | None] = {}

    @property
    def asset(self) -> str:
        return self.definition.asset

    @property
    def origin(self) -> str:
        return origin_of(self.definition.node, self.source)

    @cached_property
    def quality(self) -> Quality:
        return Quality(self.verdict, self.checks)

    @cached_property
    def declared_contract(self) -> Contract | None:
        data = self.definition.contract
        return None if data is None else stored_contract(data)

    @cached_property
    def contract(self) -> Contract:
        """The contract that was checked, or else the one that the columns imply."""
        from dataraft_dbt.contracts.inference import infer_contract

        return self.declared_contract or infer_contract(self.asset, self.fields)

    @property
    def release_view(self) -> View:
        assert self.view and self.snapshot, "only a published run has rows"
        return View(self.view, self.snapshot)


def origin_of(node: str, source: Relation) -> str:
    return f"{node} in {str(source).lower()}"
