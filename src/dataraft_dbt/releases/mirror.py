"""The `mirror` function, which syncs a lake's mirror on request."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dataraft_dbt.documents.paths import StrPath
from dataraft_dbt.errors import ConfigError, LakeError, log
from dataraft_dbt.lake.lake import LakeLike, opened

if TYPE_CHECKING:
    from dataraft_dbt.mirrors.sync import Synced


def mirror(lake: LakeLike, destination: StrPath | None = None) -> Synced:
    """Bring a mirror, which is a copy of the lake in Parquet files, up to date.

    `destination` is a folder or `s3://bucket/prefix`, by default the lake's `mirror` setting. Its
    readers see the old state or the new, never a mixture. If a release can't be copied, all the
    rest is mirrored, and then `LakeError` names it.
    """
    from dataraft_dbt.mirrors import peers

    with opened(lake) as reading:
        if not (destination := destination or reading.config.mirror):
            raise ConfigError(
                "Name the mirror's folder or S3 URL, or set `mirror` in dataraft.yml."
            )
        synced, handle = reading.sync(destination), reading.handle()
        peers.introduce(reading.ledger, synced.mirror, reading.config.lock_timeout)
    try:
        with opened(handle, write=True) as writing:
            writing.remember(synced)
    except LakeError as error:
        log.warning(
            "The mirror is up to date, but `list` and `prune` won't know, and `erase` may miss it "
            "until a sync can write to the lake: %s",
            error,
        )
    synced.require_whole()
    return synced
