"""The lock file that a consumer commits to get the same data again."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from dataraft_dbt.documents.paths import user_path, write_text
from dataraft_dbt.documents.typed import decode
from dataraft_dbt.documents.yaml_text import read_yaml, write_yaml
from dataraft_dbt.errors import ConfigError, LakeError, ReleaseNotFound, did_you_mean, log
from dataraft_dbt.lake.lake import Lake, LakeLike, opened
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.releases.lookup import current_releases, find_release, require_rows
from dataraft_dbt.releases.tags import tag

FORMAT = 1
DEFAULT_PATH = "dataraft.lock"


class Pin(Struct, frozen=True):
    """The release that a lock file pins for one asset, and the digest of its rows."""

    release: str
    digest: str


class LockFile(Struct, frozen=True, kw_only=True):
    """The content of a lock file: the id of its lake, and a pin for each asset."""

    format: int = FORMAT
    lake_id: str
    assets: dict[str, Pin]


def read_lock(path: str | os.PathLike[str], lake: Lake) -> LockFile:
    """Read a lock file. Refuse one of a newer format, or one that pins another lake."""
    document = read_yaml(Path(path), ConfigError)
    if isinstance(document.data, dict) and str(document.data.get("format", FORMAT)) != str(FORMAT):
        raise document.error(("format",), "a newer version wrote this. Upgrade dataraft-dbt.")
    found = decode(document, LockFile, document.data)
    if found.lake_id != lake.ledger.lake_id:
        raise LakeError(
            f"{path} pins releases of another lake than {lake.engine.label}. Use that lake or a "
            "mirror of it, or lock into a new file."
        )
    return found


def locked_release(lake: Lake, path: str | os.PathLike[str], asset: str) -> Run:
    """Give the release that a lock file pins for the asset, after checking its digest."""
    pins = read_lock(path, lake).assets
    pin = {name.lower(): pin for name, pin in pins.items()}.get(asset.lower())
    if pin is None:
        advice = did_you_mean(asset, pins) or f" Add it with `dataraft lock {asset}`."
        raise ConfigError(f"{path} doesn't pin {asset!r}.{advice}")
    is_mirror = not lake.store.has_release_views
    try:
        run = find_release(lake.ledger, asset, pin.release)
    except ReleaseNotFound as error:
        if not is_mirror:
            raise
        raise ReleaseNotFound(f"{error} {_behind(lake, path)}") from None
    erased_by_then = _erased_by_digest(run)
    if pin.digest not in erased_by_then:
        cause = (
            _behind(lake, path)
            if is_mirror
            else "It may have been pinned after an erasure in another copy of the lake, which this "
            "one lacks: compare `dataraft history` in both."
        )
        raise LakeError(
            f"Release {run.id} of {run.asset} doesn't have the digest in {path}. {cause} If that "
            "isn't the cause, run `dataraft verify`, and see whether the file was edited."
        )
    if erased := run.erased_rows - erased_by_then[pin.digest]:
        log.warning(
            "Rows have been erased from release %s of %s, which %s pins: %s since it was "
            "pinned. `dataraft history` says why, and `dataraft lock %s=%s` accepts it.",
            *(run.id, run.asset, path, f"{erased:,}", run.asset, run.id),
        )
    return run


def _behind(lake: Lake, path: str | os.PathLike[str]) -> str:
    """Word the advice for a mirror that may lack what the lock file pins."""
    return (
        f"The mirror {lake.engine.label} may be behind the lake that {path} was written from: "
        "sync it with `dataraft mirror`."
    )


def _erased_by_digest(run: Run) -> dict[str, int]:
    """Map each digest that a release has had, oldest first, to the rows erased by then."""
    earlier = dict(zip(run.earlier_digests, run.erased_before, strict=True))
    return earlier | {run.release_view.snapshot.digest: run.erased_rows}


def _pin(run: Run) -> Pin:
    """Make the pin for a release.

    It takes the oldest digest that the release has had with its present rows, because a mirror
    knows that digest even before it has synced a later restore.
    """
    digests = _erased_by_digest(run)
    return Pin(run.id, next(digest for digest in digests if digests[digest] == run.erased_rows))


class Locked(Struct, frozen=True, kw_only=True):
    """What `lock` pinned.

    Attributes:
        path: The lock file.
        releases: The id of each release that this call pinned, by asset.
        is_tagged: Whether they could be tagged. If not, as on a mirror, a prune may drop them.
    """

    path: Path
    releases: dict[str, str]
    is_tagged: bool


def lock(
    lake: LakeLike,
    assets: Mapping[str, str | None] | Iterable[str] | None = None,
    path: str | os.PathLike[str] = DEFAULT_PATH,
) -> Locked:
    """Pin releases in a lock file, and tag them so that they aren't pruned.

    Args:
        assets: The assets to pin at their current releases, or a mapping of each to a release's id
            or tag. By default, those that the file already has.
        path: The lock file, which is created if there is none. Its other pins stay.
    """
    with opened(lake) as reading:
        ledger, handle = reading.ledger, reading.handle()
        pins = dict(read_lock(path, reading).assets) if user_path(path).exists() else {}
        listed = [assets] if isinstance(assets, str) else assets or list(pins)
        wanted = dict(listed) if isinstance(listed, Mapping) else dict.fromkeys(listed)
        if not wanted:
            raise ConfigError("There is nothing to lock. Name at least one asset.")
        named = {asset: name for asset, name in wanted.items() if name is not None}
        runs = current_releases(ledger, [asset for asset in wanted if asset not in named])
        runs += [find_release(ledger, asset, name) for asset, name in named.items()]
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
    pins |= {run.asset: _pin(run) for run in runs}
    content = LockFile(lake_id=lake_id, assets=dict(sorted(pins.items())))
    write_text(path, write_yaml(msgspec.to_builtins(content)))
    return Locked(path=user_path(path), releases={r.asset: r.id for r in runs}, is_tagged=is_tagged)
