"""Pinning releases in a lock file."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from dataraft_dbt.errors import ConfigError, LakeError
from dataraft_dbt.lake.lake import LakeHandle, log, opened
from dataraft_dbt.releases.finding import current_releases, find_release, require_rows
from dataraft_dbt.releases.lock_file import DEFAULT_PATH, LockFile, Pin, read_lock, write_lock
from dataraft_dbt.releases.tagging import tag


class Locked(Struct, frozen=True, kw_only=True):
    """`releases` are by asset. Unless `is_tagged`, a prune may still remove them."""

    path: Path
    releases: dict[str, str]
    is_tagged: bool


def lock(
    lake: Any,
    assets: Mapping[str, str | None] | Iterable[str] | None = None,
    path: str | os.PathLike[str] = DEFAULT_PATH,
) -> Locked:
    """Pin assets in a lock file, and tag their releases so that they aren't pruned.

    `assets` are pinned at their current releases, or at the id or tag that each maps to. By
    default they are those already in the file. The file's other pins stay.
    """
    with opened(lake) as reading:
        ledger, handle = reading.ledger, LakeHandle(lake, reading)
        pins = dict(read_lock(path, reading).assets) if Path(path).exists() else {}
        listed = [assets] if isinstance(assets, str) else assets or list(pins)
        wanted = dict(listed) if isinstance(listed, Mapping) else dict.fromkeys(listed)
        if not wanted:
            raise ConfigError("There is nothing to lock. Name at least one asset.")
        runs = current_releases(ledger, [asset for asset in wanted if wanted[asset] is None])
        runs += [find_release(ledger, asset, name) for asset, name in wanted.items() if name]
        require_rows(ledger, runs)
        lake_id = ledger.lake_id or ""
    try:
        with opened(handle, write=True) as writing:
            for run in runs:
                tag(writing, run.asset, f"locked-{run.id}", run.id)
        is_tagged = True
    except LakeError as error:
        log.warning(
            "The releases aren't tagged, so ask the lake's owner not to prune them: %s", error
        )
        is_tagged = False
    pins |= {run.asset: Pin(run.id, run.release_view.snapshot.digest) for run in runs}
    write_lock(path, LockFile(lake_id=lake_id, assets=dict(sorted(pins.items()))))
    return Locked(path=Path(path), releases={r.asset: r.id for r in runs}, is_tagged=is_tagged)
