"""The past releases that `max_change: auto` goes by, read once for all the assets that use it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime
from functools import cached_property

import msgspec
from msgspec import Struct

from dataraft_dbt.checks.periods import Periods, times_of
from dataraft_dbt.checks.subject import History
from dataraft_dbt.contracts.combination import parts_of
from dataraft_dbt.contracts.quantities import AUTO
from dataraft_dbt.ledger.entries import Entry, RunEntry
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.publication.request.asset import Asset

MOST_RELEASES = 750  # a month of hourly ones


class _Figures(Struct):
    """The one part of a marker that a measure's history needs."""

    figures: dict[str, str | None] = {}


class _Timeline(Struct, frozen=True):
    """An asset's releases that count, each with its time, and the times of `History`."""

    releases: list[tuple[datetime, RunEntry]]
    at: datetime
    or_at: datetime | None = None


class Histories:
    """Gives each asset's history. Nothing is read until a check asks for one.

    A pull request's table, which `is_a_preview`, may have just the rows of the asset's last run.
    """

    def __init__(
        self,
        ledger: Ledger,
        assets: Iterable[Asset],
        now: datetime,
        day: date | None,
        *,
        is_backfill: bool,
        is_a_preview: bool = False,
    ) -> None:
        self._ledger, self._assets, self._now, self._day = ledger, list(assets), now, day
        self._before = day if is_backfill else None
        self._may_repeat = is_a_preview and day is None

    def of(self, asset: Asset, figure: str | None) -> History:
        """Give the history of a stored figure, or with None that of the row count."""
        if asset.earlier is None:  # it is compared with the table that it replaces
            return History(at=self._now, earlier_at=self._now)
        timeline, points, earlier_at = self._timelines[asset], [], None
        for time, entry in timeline.releases:
            if entry.run == asset.earlier.id:
                earlier_at = time
            elif figure is None:
                points.append((time, float(entry.row_count)))
            elif (stored := self._figures.get(entry, {}).get(figure)) is not None:
                points.append((time, float(stored)))
        return History(
            at=timeline.at, earlier_at=earlier_at, others=tuple(points), or_at=timeline.or_at
        )

    @cached_property
    def _timelines(self) -> dict[Asset, _Timeline]:
        """The timeline of each asset that has an earlier release and a check that goes by it."""
        assets = [a for a in self._assets if a.earlier and any(_auto_checks(a))]
        keys = [asset.key for asset in assets]
        gone = self._ledger.rolled_back(*keys)
        entries: dict[str, list[RunEntry]] = {key: [] for key in keys}
        for entry in self._ledger.latest_releases(keys, MOST_RELEASES, self._before):
            entries[entry.asset_key] += [] if entry.run in gone else [entry]
        lasts = {e.asset_key: e for e in self._ledger.last_runs(keys)} if self._may_repeat else {}
        return {a: self._timeline(entries[a.key], lasts.get(a.key)) for a in assets}

    def _timeline(self, entries: list[RunEntry], last: RunEntry | None) -> _Timeline:
        """Give releases their times, and leave out those that are too old to count."""
        dates = [(entry.business_date, entry.recorded_at) for entry in entries]
        *times, at = times_of([*dates, (self._day, self._now)])
        if not times:
            return _Timeline([], at)
        periods = Periods.of(sorted(times))
        first = periods.number(max(times)) - periods.kept - 1
        timed = zip(times, entries, strict=True)
        or_at = times_of([*dates, (last.business_date, last.recorded_at)])[-1] if last else None
        return _Timeline([one for one in timed if periods.number(one[0]) >= first], at, or_at)

    @cached_property
    def _figures(self) -> dict[Entry, dict[str, str | None]]:
        """What those releases measured, for the assets with a measure that goes by it."""
        measured = (t for a, t in self._timelines.items() if "measure" in _auto_checks(a))
        bodies = self._ledger.bodies(entry for one in measured for _, entry in one.releases)
        found = {}
        for entry, body in bodies.items():
            with suppress(msgspec.DecodeError):  # a damaged marker is for `verify` to report
                found[entry] = msgspec.json.decode(body or "", type=_Figures).figures
        return found


def _auto_checks(asset: Asset) -> Iterator[str]:
    """Yield `rows` or `measure` for each check of an asset that has `max_change: auto`."""
    for part in parts_of(asset.contract) if asset.contract else ():
        if part.rows.max_change == AUTO:
            yield "rows"
        yield from (rule.kind for rule in part.rules if rule.max_change == AUTO)
