"""The marker of a run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import date, datetime
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.checks.evidence import CheckResult, Quality
from dataraft_dbt.contracts.model import Contract
from dataraft_dbt.contracts.native import stored_contract
from dataraft_dbt.dbt.builds.provenance import Provenance
from dataraft_dbt.engines.relations import Comments, Part, Relation, Slice, Snapshot, View
from dataraft_dbt.errors import LakeError
from dataraft_dbt.ledger.entries import RunStatus
from dataraft_dbt.ledger.lineage import Delta, abridged, next_delta, restored
from dataraft_dbt.sql.types import Field

TRIM_REASON = "without the values of pruned releases"


class Definition(Struct, frozen=True, kw_only=True):
    """What a release's `version` stands for. `contract` is in the native format, or None."""

    asset: str
    node: str
    layer: str
    code_version: str
    contract: dict[str, Any] | None


class Bundle(Struct, frozen=True, kw_only=True):
    """Assets that were published together, or stopped together."""

    id: str
    name: str | None
    assets: tuple[str, ...]


class Replacement(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Where a run's rows are, after an erasure or a restore. An erasure names its `column`.

    One that erased none of the run's rows has no `snapshot`. With `holds`, an erasure says that
    dbt's table still has the rows, or that it no longer does.
    """

    snapshot: Snapshot | None
    erased_rows: int = 0
    column: str | None = None
    holds: bool | None = None


class Run(Struct, frozen=True, kw_only=True, dict=True):
    """One attempt that reached the checks. A published run is its release's marker.

    Attributes:
        source: The live relation that was frozen.
        verdict: The word of `quality`.
        view: The release's own view in its layer.
        stable_view: The name of the asset's stable view at the time, if it had been given one.
        kept_table: The new name of the user's table that it replaced, or was to replace.
        previous: The release that was current when the run began.
        is_backfill: It was stored without becoming current.
        figures: What its drift checks measured, as text. They are kept apart from `checks`, which
            go into messages.
        proofs: Names for what it proved of all its rows, which the next release may carry over.
        shared_rows: How many of its rows were not stored again, as `previous` has them.
        candidate: The rows of a run that was stopped. `Ledger.kept_candidates` says how long for.
        grants: Those whom the model's dbt `grants` let read it; None if it has no such config.
        withheld: The candidate's columns whose values may not be shown, whatever marked them.
        lineage: How the marker stores the `parents` of `provenance`, if not whole.
        earlier_digests: Those that it had before each `Replacement`.
        erased_before: For each of those, how many rows it had lost by then.
        erased_rows: How many it has lost to them. `rows` and `snapshot` are what it has now.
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
    proofs: tuple[str, ...] = ()
    shared_rows: int = 0
    comments: Comments = Comments()
    candidate: Snapshot | None = None
    grants: tuple[str, ...] | None = None
    withheld: tuple[str, ...] = ()
    lineage: Delta | None = None
    earlier_digests: tuple[str, ...] = ()
    erased_before: tuple[int, ...] = ()
    erased_rows: int = 0
    stable_view: Relation | None = None
    kept_table: Relation | None = None

    def after(self, replacement: Replacement) -> Run:
        """Give the run as it is after an erasure or a restore has replaced its parts."""
        if replacement.snapshot is None:
            return self
        return replace(
            self,
            # The live table may never have had just these rows.
            snapshot=self.snapshot and replace(replacement.snapshot, bookmark=None),
            candidate=self.candidate and replacement.snapshot,
            rows=replacement.snapshot.rows,
            earlier_digests=(*self.earlier_digests, self.release_view.snapshot.digest),
            erased_before=(*self.erased_before, self.erased_rows),
            erased_rows=self.erased_rows + replacement.erased_rows,
        )

    def delta_to(self, later: Provenance) -> Delta | None:
        """Give the delta under which a later run of the asset can store its provenance, if any."""
        return next_delta(self.lineage or Delta(base=self.id), self.provenance, later)

    def with_lineage(self, bases: Mapping[str, Run]) -> Run:
        """Give the run with its whole lineage, which stays unknown if its base is damaged."""
        if self.lineage is None or (base := bases.get(self.lineage.base)) is None:
            return self
        return replace(self, provenance=restored(self.provenance, self.lineage, base.provenance))

    @property
    def asset(self) -> str:
        """The asset's name."""
        return self.definition.asset

    @property
    def origin(self) -> str:
        """The node and the relation that were frozen, as one text."""
        return origin_of(self.definition.node, self.source)

    @cached_property
    def quality(self) -> Quality:
        """The run's verdict, with its checks."""
        return Quality(self.verdict, self.checks)

    @cached_property
    def declared_contract(self) -> Contract | None:
        """The contract that was checked, or None if there was none."""
        data = self.definition.contract
        return None if data is None else stored_contract(data)

    @cached_property
    def contract(self) -> Contract:
        """The contract that was checked, or else the one that the columns imply."""
        from dataraft_dbt.contracts.inference import infer_contract

        return self.declared_contract or infer_contract(self.asset, self.fields)

    @property
    def slices(self) -> tuple[Slice, ...]:
        """The slices of the run's release or kept candidate, if it has one."""
        return stored.slices if (stored := self.snapshot or self.candidate) else ()

    @property
    def parts(self) -> list[Part]:
        """The parts of the release, or of the kept candidate. Empty for any other run."""
        return stored.parts if (stored := self.snapshot or self.candidate) else []

    @property
    def release_view(self) -> View:
        """The release's own view. For a kept candidate, a view that is never created."""
        if self.candidate:
            return View(Relation(self.candidate.store, self.id), self.candidate)
        assert self.view and self.snapshot, "only a published run has rows"
        return View(self.view, self.snapshot, self.comments)


def lineage_of(runs: Iterable[Run]) -> dict[str, tuple[Snapshot, str | None]]:
    """Give, by id, each release's snapshot and the previous release, whose rows it may share."""
    return {run.id: (run.release_view.snapshot, run.previous) for run in runs}


def users_by_part(releases: Iterable[Run]) -> dict[Part, list[Run]]:
    """List, for each part, the runs that use it."""
    users: dict[Part, list[Run]] = {}
    for run in releases:
        for part in run.parts:
            users.setdefault(part, []).append(run)
    return users


def parts_only_of(going: Iterable[Run], staying: Iterable[Run]) -> list[Relation]:
    """List the parts that the `going` runs use, and that none of the `staying` ones does."""
    used = {part.table for run in staying for part in run.parts}
    tables = (
        Relation(run.release_view.snapshot.store, part.table)
        for run in going
        for part in run.parts
        if part.table not in used
    )
    return list(dict.fromkeys(tables))


def origin_of(node: str, source: Relation) -> str:
    """Name a node and its relation in one text, which the ledger stores as an asset's origin."""
    return f"{node} in {str(source).lower()}"


def encode_run(run: Run) -> str:
    """Write a marker as JSON, without the lineage that its delta stands for."""
    if run.lineage:
        run = replace(run, provenance=abridged(run.provenance))
    return msgspec.json.encode(run).decode()


def decode_run(run_id: str, body: str | None, *replacements: str | None) -> Run:
    """Read a marker from its entry's body, and apply the bodies of its replacements in order."""
    try:
        run = msgspec.json.decode(body or "", type=Run)
        for later in replacements:
            run = run.after(msgspec.json.decode(later or "", type=Replacement))
        return run
    except msgspec.DecodeError:
        raise LakeError(f"The marker of {run_id} is damaged. Run `dataraft verify`.") from None
