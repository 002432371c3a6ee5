"""What a publication returns, and what notifiers are told."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.checks.evidence import CheckResult, Quality, Sample
from dataraft_dbt.contracts.model import Contract
from dataraft_dbt.dbt.builds.provenance import Provenance
from dataraft_dbt.display import count_of, html_table
from dataraft_dbt.lake.lake import Lake, LakeHandle, opened
from dataraft_dbt.lake.locate import LakeConfig
from dataraft_dbt.lake.settings import PUBLISHED
from dataraft_dbt.ledger.entries import RunStatus
from dataraft_dbt.ledger.incidents import Hold, Switch, describe
from dataraft_dbt.ledger.recorded_marks import showable_fields, showable_samples
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.ledger.standing import Standing


class Outputs(Struct, frozen=True, kw_only=True):
    """Where to read one release in SQL: `database.schema.table` is a view that always shows it.

    Attributes:
        database: The lake's database.
        schema: The view's schema, which is the asset's layer.
        table: The view's name.
        asset: The asset's name.
        release: The release's id.
    """

    database: str
    schema: str
    table: str
    asset: str
    release: str


class AboutARun(Struct, frozen=True, kw_only=True):
    """What a result and a source both know of a run.

    Attributes:
        record: The run's marker in the ledger.
        database: The name of the lake's database.
        lake: Opens the lake again.
    """

    record: Run
    database: str
    lake: LakeHandle

    @property
    def asset(self) -> str:
        """The asset's name."""
        return self.record.asset

    @property
    def quality(self) -> Quality:
        """The run's verdict, with its checks."""
        return self.record.quality

    @property
    def contract(self) -> Contract:
        """The contract that the run was checked against."""
        return self.record.contract

    @property
    def provenance(self) -> Provenance:
        """How dbt built the run's rows."""
        return self.record.provenance

    @property
    def business_date(self) -> date | None:
        """The day that the data is about, if one was given."""
        return self.record.business_date

    @property
    def rows(self) -> int:
        """How many rows the run has in all. A source's `where` doesn't change the count."""
        return self.record.rows


class RunResult(AboutARun, frozen=True, kw_only=True):
    """The stored outcome of one attempt to publish one asset.

    Attributes:
        current: The release that consumers saw when this call ended.
        is_replay: The idempotency key had published before, and this is that run.
        problems: What went wrong after the commit: a notification, retention, or the mirror.
        pruned: The releases of this asset that the `retention` setting then pruned.
        notes: What else in the lake needs attention, such as an asset whose model is gone.
    """

    current: str | None
    is_replay: bool = False
    problems: list[str] = []
    pruned: list[str] = []
    notes: list[str] = []

    @property
    def id(self) -> str:
        """The run's id, which is also the release's if it was published."""
        return self.record.id

    @property
    def status(self) -> RunStatus:
        """`published`, `blocked` or `error`."""
        return self.record.status

    @property
    def code_version(self) -> str:
        """The hash of the model's code and of all upstream, unless the caller gave another."""
        return self.record.definition.code_version

    @property
    def version(self) -> str:
        """The hash of the asset's definition, unless the caller gave another."""
        return self.record.version

    @property
    def is_current(self) -> bool:
        """Whether consumers saw this run as the current release when the call ended."""
        return self.current == self.id

    @property
    def outputs(self) -> Outputs | None:
        """Where the release's own view is, or None if the run wasn't published."""
        return outputs_of(self.record, self.database)

    @property
    def view(self) -> str | None:
        """The `schema.name` that the asset's stable view had been given, if any, as of this run."""
        return str(self.record.stable_view) if self.record.stable_view else None

    @property
    def stable_view(self) -> str:
        """The `schema.name` at which consumers read the asset: `view`, or else the default."""
        if self.view:
            return self.view
        # The engine may respell an asset's name, and has done so in that of a release's own view.
        own = self.record.view
        name = own.name.removesuffix(f"__{self.id}") if own else self.asset
        return f"{self.lake.config.schema(PUBLISHED)}.{name}"

    @property
    def kept_table(self) -> str | None:
        """The new `schema.name` of the adopted table that this release replaced, if it did."""
        return _kept_table(self.record)

    def samples(self) -> list[Sample]:
        """Read a few failing rows for each check that failed or warned."""
        with opened(self.lake) as lake:
            return showable_samples(lake.ledger, [self.record]).get(self.id, [])

    def to_dict(self) -> dict[str, Any]:
        """Give the result as data for JSON, with counts and no values."""
        return run_data(self.record, self.database) | {
            "is_current": self.is_current,
            "current": self.current,
            "is_replay": self.is_replay,
            "problems": list(self.problems),
            "pruned": list(self.pruned),
            "notes": list(self.notes),
        }

    def __str__(self) -> str:
        lines = [self._headline()]
        lines += [f"  {check}" for check in self.quality.worst_first if check.is_notable]
        if kept := self.kept_table:
            lines.append(f"  {self.view} now shows releases. The old table is kept as {kept}.")
        lines += [f"  note: {note}" for note in (*self.provenance.warnings, *self.problems)]
        if self.pruned:
            lines.append(f"  Retention pruned {count_of(len(self.pruned), 'release')}.")
        if not self.is_current:
            unreleased = (
                "still see dbt's old table" if self.record.kept_table else "see no release yet"
            )
            seen = f"still see release {self.current}" if self.current else unreleased
            lines.append(f"  Consumers {seen}.")
        if self.quality.failures and self.record.owner:
            lines.append(f"  Owner: {self.record.owner}")
        return "\n".join([*lines, *(f"note: {note}" for note in self.notes)])

    def __repr__(self) -> str:
        return f"RunResult({self.asset!r}, {self.status}, id={self.id!r}, quality={self.quality!r})"

    def _repr_html_(self) -> str:
        """Show the run and its checks as a table in a notebook."""
        return html_table(
            self._headline(), CheckResult.HEADINGS, [c.cells() for c in self.quality.worst_first]
        )

    def _headline(self) -> str:
        """Word the run's outcome in one line."""
        total, stopped = len(self.quality.checks), len(self.quality.failures)
        if self.status != "published":
            if not stopped:
                return f"{self.asset}: held back with its bundle, though its own checks passed"
            outcome = "blocked" if self.status == "blocked" else "not published"
            return f"{self.asset}: {outcome} by {stopped} of {total} checks (run {self.id})"
        verb = "backfilled" if self.record.is_backfill else "published"
        verb = f"already {verb}" if self.is_replay else verb
        day = f" for {self.business_date}" if self.business_date else ""
        checks = self.quality.tally
        checks = "unvalidated: it has no contract" if self.quality == "unvalidated" else checks
        rows = count_of(self.rows, "row")
        return f"{self.asset}: {verb} release {self.id}{day} ({rows}, {checks})"


class BundleResult(Struct, frozen=True, kw_only=True):
    """The outcome for several assets: published together or not at all, unless `is_partial`.

    Attributes:
        bundle: The bundle's id. None if a partial publication made several, or none.
        runs: Each asset's run, by the asset's name.
        held: The assets that a partial publication kept from their checks.
        notes: What else in the lake needs attention, such as an asset whose model is gone.
        is_partial: Whether the sound assets could be released without the others.
    """

    bundle: str | None
    runs: dict[str, RunResult]
    held: dict[str, Hold] = {}
    notes: list[str] = []
    is_partial: bool = False

    @property
    def status(self) -> RunStatus | Literal["held"]:
        """`published` only if every asset was."""
        found = {run.status for run in self.runs.values()}
        if "error" in found or "blocked" in found:
            return "error" if "error" in found else "blocked"
        return "held" if self.held else "published"

    @property
    def released(self) -> list[str]:
        """The assets that got a release."""
        return [asset for asset, run in self.runs.items() if run.status == "published"]

    @property
    def verdict(self) -> str:
        """The outcome in one line."""
        if not self.is_partial:
            return f"Bundle {self.bundle}: {'published' if self.released else 'not published'}."
        failed = [asset for asset, run in self.runs.items() if run.quality.failures]
        held = {*self.runs, *self.held} - {*self.released, *failed}
        lists = {"Released": self.released, **({"Failed": failed} if failed else {})}
        lists["Held"] = sorted(held)
        return " ".join(f"{what}: {', '.join(names) or 'none'}." for what, names in lists.items())

    def to_dict(self) -> dict[str, Any]:
        """Give the result as data for JSON, with counts and no values."""
        return {
            "status": self.status,
            "bundle": self.bundle,
            "runs": [run.to_dict() for run in self.runs.values()],
            "held": msgspec.to_builtins(list(self.held.values())),
            "notes": list(self.notes),
        }

    def __str__(self) -> str:
        runs = failures_first(self)
        each = [*map(str, runs), *map(str, self.held.values())]
        return "\n".join([*each, *(f"note: {note}" for note in self.notes), self.verdict])

    def __repr__(self) -> str:
        return f"BundleResult({self.bundle!r}, {self.status}, assets={[*self.runs, *self.held]})"

    def _repr_html_(self) -> str:
        """Show the bundle's runs and holds as a table in a notebook."""
        runs = failures_first(self)
        rows: list[tuple[Any, ...]] = [
            *((r.asset, shown_status(r.record), r.id, r.rows, r.quality) for r in runs),
            *((asset, f"held {hold.cause}", None, None, None) for asset, hold in self.held.items()),
        ]
        return html_table(self.verdict, ("asset", "status", "run", "rows", "quality"), rows)


class Incident(Struct, frozen=True, kw_only=True):
    """What notifiers are told of holds, or of a rollback. It has names, and no values.

    Attributes:
        status: `held` or `rolled_back`.
        assets: The `Hold` of each asset that is held, or the `Switch` of each that was rolled back.
        database: The name of the lake's database.
        adapter: The lake's engine, as dbt names it, such as `postgres`.
        label: The lake's path or address, without any password.
        config: The lake's settings.
        views: The stable view's `schema.name`, for each asset that was rolled back.
        is_repeat: Whether the ledger had these holds already.
        cause: Why nothing was released, where not even the `assets` are known.
    """

    status: Literal["held", "rolled_back"]
    assets: Sequence[Hold | Switch]
    database: str
    adapter: str
    label: str
    config: LakeConfig
    views: dict[str, str] = {}
    is_repeat: bool = False
    cause: str | None = None

    @classmethod
    def of(cls, assets: Sequence[Hold] | Sequence[Switch], lake: Lake) -> Incident:
        """Make the incident for these holds, or for these switches of a rollback."""
        switched = [one.asset for one in assets if isinstance(one, Switch)]
        standing = lake.standing(switched) if switched else Standing(lake.store)
        return cls(
            status="rolled_back" if switched else "held",
            assets=assets,
            database=lake.engine.database,
            adapter=lake.engine.dialect.name,
            label=lake.engine.label,
            config=replace(lake.config, location=None),
            views={asset: str(standing.view_of(asset)) for asset in switched},
        )

    def to_dict(self) -> dict[str, Any]:
        """Give the incident as plain JSON values."""
        return {"status": self.status, "assets": msgspec.to_builtins(list(self.assets))}

    def __str__(self) -> str:
        if self.cause:
            return f"All releases of {self.database} are held {self.cause}"
        what = f"{count_of(len(self.assets), 'asset')} in {self.database}."
        if switches := [one for one in self.assets if isinstance(one, Switch)]:
            verb = "Rolled back" if any(switch.hold for switch in switches) else "Restored"
            return f"{verb} {what}\n{describe(switches)}"
        holds = [one for one in self.assets if isinstance(one, Hold)]
        holds.sort(key=lambda hold: hold.is_bystander)
        lead = "dbt failed, which holds back" if any(h.culprits for h in holds) else "No release of"
        return "\n".join([f"{lead} {what}", *map(str, holds)])


def failures_first(bundle: BundleResult) -> list[RunResult]:
    """List a bundle's runs, beginning with those that failed a check."""
    return sorted(bundle.runs.values(), key=lambda run: not run.quality.failures)


def shown_status(run: Run) -> str:
    """Give a run's status for people. One that only its bundle blocked is shown as `held`."""
    return run.status if run.status == "published" or run.quality.failures else "held"


def _kept_table(run: Run) -> str | None:
    """Name the table that a run set aside. One that was stopped set none aside."""
    return str(run.kept_table) if run.kept_table and run.status == "published" else None


def outputs_of(run: Run, database: str) -> Outputs | None:
    """Say where a run's own view is, or give None if it wasn't published."""
    if run.view is None:
        return None
    schema, table = run.view.schema, run.view.name
    return Outputs(database=database, schema=schema, table=table, asset=run.asset, release=run.id)


def run_data(run: Run, database: str) -> dict[str, Any]:
    """A run as JSON-ready data."""
    data = {
        "asset": run.asset,
        "id": run.id,
        "status": run.status,
        "quality": run.verdict,
        "recorded_at": run.recorded_at,
        "business_date": run.business_date,
        "rows": run.rows,
        "outputs": outputs_of(run, database),
        "view": run.stable_view and str(run.stable_view),
        "kept_table": _kept_table(run),
        "digest": run.snapshot and run.snapshot.digest,
        "bundle": run.bundle,
        "version": run.version,
        "code_version": run.definition.code_version,
        "owner": run.owner,
        "columns": showable_fields(run),
        "contract": run.definition.contract,
        "checks": run.checks,
        "provenance": run.provenance,
    }
    return dict(msgspec.to_builtins(data))
