"""From a mirror's name to where its files are kept."""

from __future__ import annotations

import os
from pathlib import Path

from dataraft_dbt.mirrors.destination import Destination, FolderDestination, mirror_label


def open_destination(destination: str | os.PathLike[str]) -> Destination:
    """Give the `Destination` for a folder or an S3 URL."""
    label = mirror_label(destination)
    if label.startswith("s3://"):
        from dataraft_dbt.mirrors.s3 import S3Destination

        return S3Destination(label)
    return FolderDestination(Path(label))
