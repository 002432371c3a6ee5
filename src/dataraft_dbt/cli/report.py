"""The command `report`."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from dataraft_dbt.cli.command import Reply, add_command, lake_of

if TYPE_CHECKING:
    from dataraft_dbt.cli.command import Commands


def register(commands: Commands) -> None:
    add = add_command(commands, "report", report).add_argument
    add("file", type=Path, help="ends in .html")
    add("--rows", action="store_true", help="include the failing rows that were sampled")
    add("--limit", type=int, default=20, help="how many entries for each asset (default: 20)")


def report(arguments: Namespace) -> Reply:
    """Write the assets, their history and their evidence as one HTML file."""
    from dataraft_dbt.releases.report import page

    lake = lake_of(arguments)
    path = page.report(lake, arguments.file, rows=arguments.rows, limit=arguments.limit)
    return Reply(f"Wrote {arguments.file}.", {"path": path})
