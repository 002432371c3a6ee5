"""The lock file that a consumer commits to get the same data again."""

from __future__ import annotations

import os
from pathlib import Path

import msgspec
from msgspec import Struct

from dataraft_dbt.documents.saving import write_text
from dataraft_dbt.documents.typed import decode
from dataraft_dbt.documents.yaml_text import read_yaml, write_yaml
from dataraft_dbt.errors import ConfigError, LakeError, did_you_mean
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.lake.records import Run
from dataraft_dbt.releases.finding import find_release

FORMAT = 1
DEFAULT_PATH = "dataraft.lock"


class Pin(Struct, frozen=True):
    release: str
    digest: str


class LockFile(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    lake_id: str
    assets: dict[str, Pin]


def read_lock(path: str | os.PathLike[str], lake: Lake) -> LockFile:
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


def write_lock(path: str | os.PathLike[str], content: LockFile) -> None:
    write_text(path, write_yaml(msgspec.to_builtins(content)))


def locked_release(lake: Lake, path: str | os.PathLike[str], asset: str) -> Run:
    pins = read_lock(path, lake).assets
    pin = {name.lower(): pin for name, pin in pins.items()}.get(asset.lower())
    if pin is None:
        advice = did_you_mean(asset, pins) or f" Add it with `dataraft lock {asset}`."
        raise ConfigError(f"{path} doesn't pin {asset!r}.{advice}")
    run = find_release(lake.ledger, asset, pin.release)
    if run.release_view.snapshot.digest != pin.digest:
        raise LakeError(
            f"Release {run.id} of {run.asset} doesn't have the digest in {path}. One of them was "
            "edited: run `dataraft verify`, and look at the file's history."
        )
    return run
