"""The functions that pin releases for reading: `source_release`, `source_bundle`, `collect`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from datetime import date, timedelta
from typing import TYPE_CHECKING

from dataraft_dbt.contracts.quantities import spoken
from dataraft_dbt.errors import ConfigError, ReleaseNotFound, StaleRelease
from dataraft_dbt.lake.arguments import as_span
from dataraft_dbt.lake.lake import Lake, LakeLike, opened
from dataraft_dbt.lake.results import RunResult
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.releases.lock_file import locked_release
from dataraft_dbt.releases.lookup import (
    bundle_members,
    current_releases,
    find_release,
    require_rows,
)
from dataraft_dbt.releases.source import Source

if TYPE_CHECKING:
    import pandas


def source_release(
    lake: LakeLike,
    asset: str,
    release: str | None = None,
    *,
    tag: str | None = None,
    business_date: date | str | None = None,
    at: date | str | None = None,
    lock: str | os.PathLike[str] | None = None,
    max_age: timedelta | str | None = None,
) -> Source:
    """Choose a release now, to be read later. By default it is the current one.

    To choose another, give one of `release`, `tag`, `business_date`, `at` and `lock`.

    Args:
        lake: A lake or its mirror. No dbt and no write access are needed.
        asset: The asset's name, or the `schema.name` that its stable view has been given.
        release: A release's id, or a tag.
        tag: A tag.
        business_date: Take the last release for this day that has not been rolled back.
        at: Take the release that was current at this time, which is UTC unless it has a zone.
        lock: Take the release that this lock file pins.
        max_age: Raise `StaleRelease` if it was published longer ago than this, such as `"24h"`.
    """
    ways = sum(way is not None for way in (release, tag, business_date, at, lock))
    if ways > 1:
        raise ConfigError(
            "Give only one of: a release, a tag, a business date, a time, a lock file."
        )
    with opened(lake) as open_lake:
        if "." in asset and not open_lake.ledger.heads([asset]):
            asset = open_lake.ledger.asset_with_view(asset) or asset
        if lock is not None:
            run = locked_release(open_lake, lock, asset)
        else:
            name = tag if release is None else release
            run = find_release(open_lake.ledger, asset, name, business_date=business_date, at=at)
        require_rows(open_lake.ledger, [run] if ways else [])  # a current release has its rows
        return pin(open_lake, [run], max_age)[0]


def source_bundle(
    lake: LakeLike, bundle: str | Iterable[str], *, max_age: timedelta | str | None = None
) -> dict[str, Source]:
    """Choose several releases as of one moment, and give a `Source` for each asset.

    A bundle that is being published meanwhile is seen whole or not at all.

    Args:
        bundle: A bundle's id, for exactly its releases. Or a bundle's name or a list of assets, for
            those assets' current releases.
        max_age: Raise `StaleRelease` if any was published longer ago than this, such as `"24h"`.
    """
    with opened(lake) as open_lake:
        ledger = open_lake.ledger
        if isinstance(bundle, str):
            members = bundle_members(ledger, bundle)
            if members[0].bundle == bundle:
                runs = ledger.runs(member.run for member in members).values()
                require_rows(ledger, runs)
                return {s.asset: s for s in pin(open_lake, list(runs), max_age)}
            bundle = [member.asset for member in members]
        current = current_releases(ledger, list(bundle))
        return {source.asset: source for source in pin(open_lake, current, max_age)}


def collect(source: RunResult | Source) -> pandas.DataFrame:
    """Read a published run's release, or a source, into a pandas frame that loses no value."""
    if isinstance(source, RunResult):
        if source.status != "published":
            raise ReleaseNotFound(
                f"Run {source.id} of {source.asset} was not published, so it has no rows. "
                "`samples()` has some that failed."
            )
        record = source.record
        source = Source(
            record=record, lake=source.lake, database=source.database, fields=record.fields
        )
    if not isinstance(source, Source):
        raise ConfigError(
            f"Can't collect a {type(source).__name__}. Pass a run, a source, or one of a "
            "bundle's `runs`."
        )
    return source.to_pandas()


def pin(lake: Lake, runs: list[Run], max_age: timedelta | str | None) -> list[Source]:
    """Make a `Source` of each release. Refuse one that is older than `max_age`."""
    handle, database = lake.handle(), lake.engine.database
    sources = [Source(record=r, lake=handle, database=database, fields=r.fields) for r in runs]
    for source in sources:
        if max_age is not None and source.age > as_span(max_age):
            raise StaleRelease(
                f"Release {source.release} of {source.asset} is {spoken(source.age)} old, and "
                f"{max_age} is allowed. `dataraft history {source.asset}` shows why none is newer."
            )
    return sources
