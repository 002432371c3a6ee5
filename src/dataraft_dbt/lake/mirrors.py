"""A lake's mirrors: syncing them, and remembering how far each has got."""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING, Any

from dataraft_dbt.engines.mirror.store import label_of
from dataraft_dbt.errors import ConfigError, DataraftError, LakeError
from dataraft_dbt.lake.lake import Lake, LakeHandle, log, opened

if TYPE_CHECKING:
    from dataraft_dbt.lake.mirroring import Synced

_EVENT = "mirror_synced"


def mirror(lake: Any, destination: str | os.PathLike[str] | None = None) -> Synced:
    """Bring a folder or `s3://bucket/prefix` up to date; by default the configured one.

    If a release can't be copied, all the rest is mirrored, and then `LakeError` names it.
    """
    from dataraft_dbt.lake.mirroring import sync

    with opened(lake) as reading:
        if not (destination := destination or reading.config.mirror):
            raise ConfigError(
                "Name the mirror's folder or S3 URL, or set `mirror` in dataraft.yml."
            )
        synced = sync(reading, destination)
        handle = LakeHandle(lake, reading)
    try:
        with opened(handle, write=True) as writing:
            _remember(writing, synced)
    except LakeError as error:
        log.warning("The mirror is up to date, but `list` and `prune` won't know: %s", error)
    _require_whole(synced)
    return synced


def follow(lake: Lake, destination: str | os.PathLike[str]) -> None:
    """Sync after a change. The change stands, whatever happens here."""
    try:
        from dataraft_dbt.lake.mirroring import sync

        synced = sync(lake, destination)
        _remember(lake, synced)
        _require_whole(synced)
    except Exception as error:
        cause = str(error) if isinstance(error, DataraftError) else type(error).__name__
        lake.problems.append(f"the mirror is behind: {cause}")
        log.warning("The change stands, but %s", lake.problems[-1])


def progress(lake: Lake) -> dict[str, dict[str, int]]:
    """For each mirror, the last entry of each asset that it is known to have."""
    known = {where: json.loads(heads) for where, heads in lake.ledger.last_events(_EVENT).items()}
    return {label_of(lake.config.mirror): {}} | known if lake.config.mirror else known


def _require_whole(synced: Synced) -> None:
    if synced.left_out:
        raise LakeError(f"{synced.mirror} has all else, but {'; and '.join(synced.left_out)}.")


def _remember(lake: Lake, synced: Synced) -> None:
    if progress(lake).get(synced.mirror) != synced.heads:
        heads = json.dumps(synced.heads)
        lake.write([], lambda draft: draft.add_event(_EVENT, synced.mirror, heads))
