"""What keeps data from consumers without a run: an asset that is held, or rolled back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.errors import LakeError
from dataraft_dbt.lake.config import LakeConfig
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.lake.ledger import Ledger
from dataraft_dbt.lake.records import Entry


class Hold(Struct, frozen=True, kw_only=True):
    """An asset that never reached its checks. One with `culprits` is recorded in the ledger.

    Attributes:
        reason: A short, stable code, as in `PublicationRefused`.
        cause: The same in words.
        culprits: The dbt models and tests whose failure holds it.
        built_at: When dbt finished with the model, or with the last of its own culprits.
        current: The release that consumers still see.
    """

    asset: str
    node: str
    reason: str
    cause: str
    culprits: tuple[str, ...] = ()
    owner: str | None = None
    exposures: tuple[str, ...] = ()
    invocation_id: str
    built_at: datetime
    current: str | None = None

    def __str__(self) -> str:
        seen = f"still see release {self.current}" if self.current else "see no release yet"
        lines = [f"{self.asset}: held {self.cause}", f"Consumers {seen}."]
        return "\n  ".join([*lines, *_concerned(self.owner, self.exposures)])


class Switch(Struct, frozen=True, kw_only=True):
    """An asset's current release, before and after. None is no release.

    Attributes:
        exposures: The dbt exposures that read the asset's model.
        along: The other assets of its named bundle, which went with it.
    """

    asset: str
    before: str | None
    after: str | None
    reason: str | None = None
    owner: str | None = None
    exposures: tuple[str, ...] = ()
    along: tuple[Switch, ...] = ()

    def __str__(self) -> str:
        line = (
            f"{self.asset}: consumers see {self.after or 'none'}; before, {self.before or 'none'}."
        )
        reason = [f"Reason: {self.reason}"] if self.reason else []
        return "\n  ".join([line, *reason, *_concerned(self.owner, self.exposures)])


class Incident(Struct, frozen=True, kw_only=True):
    """What notifiers are told of holds, or of a rollback. It has names, and no values."""

    status: Literal["held", "rolled_back"]
    assets: Sequence[Hold | Switch]
    database: str
    adapter: str
    config: LakeConfig
    views: dict[str, str] = {}  # each asset's name as the engine spells its view

    @classmethod
    def of(cls, assets: Sequence[Hold] | Sequence[Switch], lake: Lake) -> Incident:
        return cls(
            status="held" if isinstance(assets[0], Hold) else "rolled_back",
            assets=assets,
            database=lake.engine.database,
            adapter=lake.engine.dialect.name,
            config=replace(lake.config, location=lake.engine.address),
            views={one.asset: lake.stable_view(one.asset).name for one in assets},
        )

    def to_dict(self) -> dict[str, Any]:
        return {"status": self.status, "assets": msgspec.to_builtins(list(self.assets))}

    def __str__(self) -> str:
        count = "1 asset" if len(self.assets) == 1 else f"{len(self.assets):,} assets"
        what = "dbt failed, which holds back" if self.status == "held" else "Rolled back"
        return "\n".join([f"{what} {count} in {self.database}.", *map(str, self.assets)])


def holds_of(ledger: Ledger, entries: Iterable[Entry]) -> dict[Entry, Hold]:
    """For those of the entries that record one."""
    bodies = ledger.bodies(entry for entry in entries if entry.kind == "held")
    try:
        return {entry: msgspec.json.decode(body or "", type=Hold) for entry, body in bodies.items()}
    except msgspec.DecodeError:
        raise LakeError("The record of a held asset is damaged. Run `dataraft verify`.") from None


def _concerned(owner: str | None, exposures: Sequence[str]) -> list[str]:
    facts = {"Owner": owner, "Exposures": ", ".join(exposures)}
    return [f"{name}: {value}" for name, value in facts.items() if value]
