"""What keeps data from consumers without a run: an asset that is held, or rolled back."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.dbt.builds.provenance import Taint
from dataraft_dbt.errors import LakeError, log
from dataraft_dbt.ledger.entries import Entry, cells_of
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.ledger.records import Replacement, Run
from dataraft_dbt.ledger.withdrawals import Withdrawal, explain, withdrawals

T = TypeVar("T")


class Hold(Struct, frozen=True, kw_only=True):
    """An asset that got no release, though none of its checks failed.

    Attributes:
        asset: The asset's name.
        node: Its model's unique id in dbt.
        reason: A short, stable code for the cause, as in `PublicationRefused`.
        cause: The cause in words.
        culprits: The dbt models and tests whose failure holds it.
        is_bystander: Whether it is held only because it is published together with other assets.
        owner: The asset's owner, if it has one.
        exposures: The dbt exposures that read its model.
        invocation_id: dbt's id of the build. Empty if dbt failed before it built anything.
        built_at: When dbt finished with the model, or with the last of its own culprits.
        current: The release that consumers still see. None if there is none, or it is unknown.
        taints: The tables in its lineage that hold rows which failed a test upstream of them.
        is_mistyped: The fault was in the command's arguments, so it is not recorded or announced.
    """

    asset: str
    node: str
    reason: str
    cause: str
    culprits: tuple[str, ...] = ()
    is_bystander: bool = False
    owner: str | None = None
    exposures: tuple[str, ...] = ()
    invocation_id: str
    built_at: datetime
    current: str | None = None
    taints: tuple[Taint, ...] = ()
    is_mistyped: bool = False

    @property
    def gist(self) -> str:
        """The cause without its ids, times and counts, which stays the same while it lasts."""
        is_all_said = self.reason in ("rolled_back", "build_failed") and not self.culprits
        return self.reason if is_all_said else gist_of(self.cause)

    def __str__(self) -> str:
        seen = f"still see release {self.current}" if self.current else "get no new release"
        lines = [f"{self.asset}: held {self.cause}", f"Consumers {seen}."]
        return "\n  ".join([*lines, *_concerned(self.owner, self.exposures)])


class Switch(Struct, frozen=True, kw_only=True):
    """What a rollback or a retirement did to one asset.

    Attributes:
        asset: The asset's name.
        before: The id of the release that was current, or None if there was none.
        after: The id of the release that is current now, or None after a retirement.
        reason: The reason that was given for the rollback.
        owner: The asset's owner, if it has one.
        exposures: The dbt exposures that read the asset's model.
        along: The switches of the other assets that `rollback` moved with it.
        hold: The hold that the rollback has left on the asset, if any.
        left_behind: The other assets whose current release was built from the withdrawn rows.
    """

    asset: str
    before: str | None
    after: str | None
    reason: str | None = None
    owner: str | None = None
    exposures: tuple[str, ...] = ()
    along: tuple[Switch, ...] = ()
    hold: Withdrawal | None = None
    left_behind: tuple[str, ...] = ()

    def __str__(self) -> str:
        return describe([self, *self.along])

    def _own_lines(self) -> str:
        """Word what this one asset shows now, and whom that concerns."""
        line = (
            f"{self.asset}: consumers see {self.after or 'none'}; before, {self.before or 'none'}."
        )
        reason = [f"Reason: {self.reason}"] if self.reason else []
        return "\n  ".join([line, *reason, *_concerned(self.owner, self.exposures)])


def describe(switches: Sequence[Switch]) -> str:
    """Word the switches of one rollback, and then once what follows from them."""
    lines = [switch._own_lines() for switch in switches]
    if left := sorted({asset for switch in switches for asset in switch.left_behind}):
        lines.append(f"Built from the withdrawn rows, and not rolled back: {', '.join(left)}.")
    return "\n".join([*lines, *explain([switch.hold for switch in switches if switch.hold])])


def with_consequences(ledger: Ledger, switches: Sequence[Switch]) -> list[Switch]:
    """Add to the committed switches of a rollback their holds, and the assets left behind."""
    moved = {switch.asset.lower() for switch in switches if switch.before != switch.after}
    try:
        if not (held := withdrawals(ledger, [switch.asset for switch in switches])):
            return list(switches)
        ids = [entry.run for entry in ledger.currents() if entry.asset_key not in moved]
        others = ledger.runs(ids if moved else (), skip_damaged=True)
        shown = ledger.runs(
            (run for s in switches for run in (s.before, s.after)), skip_damaged=True
        )
    except LakeError as error:
        log.warning("The rollback stands, but what follows from it could not be read: %s", error)
        return list(switches)

    def completed(switch: Switch) -> Switch:
        hold, before = held.get(switch.asset.lower()), shown.get(switch.before or "")
        after = shown.get(switch.after or "")
        if not (hold and before and after and before.recorded_at > after.recorded_at):
            return replace(switch, hold=hold)
        left = (run.asset for run in others.values() if _has_read(run, before, after))
        return replace(switch, hold=hold, left_behind=tuple(sorted(left)))

    return list(map(completed, switches))


def _has_read(run: Run, withdrawn: Run, restored: Run) -> bool:
    """Say whether a release was built from an asset's rows of after the `restored` release."""
    built = run.provenance
    if any(source.release == withdrawn.id for source in built.sources.values()):
        return True
    is_downstream = withdrawn.definition.node in built.upstream
    is_of_the_restored = built.invocation_id == restored.provenance.invocation_id or (
        withdrawn.previous == restored.id and built.built_at < withdrawn.provenance.built_at
    )
    return (
        is_downstream and built.built_at > restored.provenance.built_at and not is_of_the_restored
    )


def gist_of(cause: str) -> str:
    """Take the numbers and ids out of a cause. A name that only ends in digits stays."""
    return re.sub(r"\b(?:\d\w*|[rb]?[0-9a-f]{8,})\b", "", cause)


class ErasureRequest(Struct, frozen=True):
    """All that the ledger has to tell one erasure from another, as it stores no value.

    With `is_shared`, it stands for several that gave one reason, and only a waiver ends its hold.
    """

    column: str
    reason: str
    is_shared: bool = False

    def __str__(self) -> str:
        which = "several erasures" if self.is_shared else "the erasure"
        return f"{which} by {self.column} with the reason {self.reason!r}"


def after_erasure(
    holding: Sequence[ErasureRequest], request: ErasureRequest, holds: bool
) -> list[ErasureRequest]:
    """Give the requests that hold an asset once this one has set its hold, or lifted it."""
    others = [one for one in holding if one != request]
    if not holds:
        return others
    return list(dict.fromkeys([*others, replace(request, is_shared=request in holding)]))


def erasure_holds(ledger: Ledger, heads: Iterable[Entry]) -> dict[str, list[ErasureRequest]]:
    """Find, by asset key, the erasures whose rows were still in dbt's table when they last looked.

    A release ends them, since it takes a waiver.
    """
    unsure = [head.asset_key for head in heads if head.kind != "published"]
    lasts = ledger.recent(1, ["published", "erase"], unsure) if unsure else []
    if not (erased := [entry.asset_key for entry in lasts if entry.kind == "erase"]):
        return {}
    entries = ledger.since_release(erased)
    steps = erasures_of(ledger, entries)
    found: dict[str, list[ErasureRequest]] = {}
    seen = set()
    for entry in (entry for entry in entries if entry in steps):
        # One erasure has an entry for each release, and they all have its time.
        step, erasure = steps[entry], (entry.asset_key, entry.recorded_at)
        if step.holds is not None and erasure not in seen:
            seen.add(erasure)
            request = ErasureRequest((step.column or "").lower(), cells_of(entry)["reason"])
            holding = found.get(entry.asset_key, [])
            found[entry.asset_key] = after_erasure(holding, request, step.holds)
    return {key: requests for key, requests in found.items() if requests}


def holds_of(ledger: Ledger, entries: Iterable[Entry]) -> dict[Entry, Hold]:
    """Read the `Hold` of each of these entries that records one."""
    return _bodies(ledger, entries, "held", Hold, "a held asset")


def standing_holds(ledger: Ledger) -> list[Hold]:
    """List each asset's holds since its last release."""
    held = [e.asset for e in ledger.recent(1, ["held", "published"]) if e.kind == "held"]
    return list(holds_of(ledger, ledger.since_release(held)).values()) if held else []


def erasures_of(ledger: Ledger, entries: Iterable[Entry]) -> dict[Entry, Replacement]:
    """Read the `Replacement` of each of these entries that records an erasure."""
    return _bodies(ledger, entries, "erase", Replacement, "an erasure")


def _bodies(
    ledger: Ledger, entries: Iterable[Entry], kind: str, record: type[T], what: str
) -> dict[Entry, T]:
    """Decode the bodies of the entries of one kind. `what` names them in the error for damage."""
    bodies = ledger.bodies(entry for entry in entries if entry.kind == kind)
    try:
        return {e: msgspec.json.decode(body or "", type=record) for e, body in bodies.items()}
    except msgspec.DecodeError:
        raise LakeError(f"The record of {what} is damaged. Run `dataraft verify`.") from None


def _concerned(owner: str | None, exposures: Sequence[str]) -> list[str]:
    """Give the lines that name an asset's owner and exposures, where it has them."""
    facts = {"Owner": owner, "Exposures": ", ".join(exposures)}
    return [f"{name}: {value}" for name, value in facts.items() if value]
