"""Commands that only read: `list`, `history`, `show`, `export`, `sources`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

import dataraft_dbt as dr
from dataraft_dbt.cli.shared import Commands, Reply, add_command, deliver, lake_of
from dataraft_dbt.display import (
    cell,
    count_of,
    screen_width,
    styled,
    text_table,
    wants_colour,
    wrapped,
)


def register(commands: Commands) -> None:
    """Add the reader's commands to the parser."""
    add_command(commands, "list", list_assets)

    add = add_command(commands, "history", history).add_argument
    add("asset")
    add("--limit", type=int, default=20, help="how many entries; 0 for all (default: 20)")

    add = add_command(commands, "show", show).add_argument
    add("asset")
    add("run_id", nargs="?", metavar="RUN", help="an id or a tag; by default the latest run")
    add("--rows", action="store_true", help="show the failing rows that were sampled")

    add = add_command(commands, "export", export).add_argument
    add("asset")
    add("file", type=Path, help="ends in .parquet or .csv")
    add("--release", help="an id or a tag; by default the current release")
    add("--business-date", metavar="DATE", help="the last release for this day")
    add("--at", metavar="TIME", help="the release that was current then, in UTC")
    add("--lock", type=Path, metavar="FILE", help="the release that a lock file pins")
    add("--max-age", metavar="AGE", help="refuse an older release, such as 24h")
    add("--column", action="append", help="only these columns")
    add("--where", metavar="SQL", help="only the rows where this holds")
    add("--raw", action="store_true", help="in CSV, leave text that looks like a formula as it is")
    add("--bom", action="store_true", help="start a CSV with a byte-order mark, for Excel")

    add = add_command(commands, "sources", sources).add_argument
    add("assets", nargs="*", metavar="ASSET", help="by default all")
    add("--lock", type=Path, metavar="FILE", help="pin to the releases in a lock file")
    add("--name", default="releases", help="the dbt source's name (default: releases)")
    add("--max-age", metavar="AGE", help="dbt's freshness check fails for an older release")
    add("--output", "-o", type=Path, metavar="FILE", help="write here instead of printing")

    add = add_command(commands, "report", report).add_argument
    add("file", type=Path, help="ends in .html")
    add("--rows", action="store_true", help="include the failing rows that were sampled")
    add("--limit", type=int, default=20, help="how many entries for each asset (default: 20)")


def report(arguments: Namespace) -> Reply:
    """Write the assets, their history and their evidence as one HTML file."""
    path = dr.report(lake_of(arguments), arguments.file, rows=arguments.rows, limit=arguments.limit)
    return Reply(f"Wrote {arguments.file}.", {"path": path})


def list_assets(arguments: Namespace) -> Reply:
    """List the assets, each with its current release."""
    assets = dr.list_assets(lake_of(arguments))
    table = assets.table(colour=wants_colour())
    return Reply(table or "Nothing has been published in this lake and namespace.", list(assets))


def history(arguments: Namespace) -> Reply:
    """Show an asset's history, newest first. `releases.history.Step` has the columns."""
    steps = dr.history(lake_of(arguments), arguments.asset, limit=arguments.limit or None)
    earlier = steps[-1].seq - 1
    more = [f"{earlier:,} earlier; --limit 0 shows all."] if earlier > 0 else []
    return Reply(styled([steps.table(colour=wants_colour()), *more]), list(steps))


def show(arguments: Namespace) -> Reply:
    """Show a run's evidence and provenance."""
    with dr.Lake(lake_of(arguments), read_only=True) as lake:
        run = dr.get_run(lake, arguments.asset, arguments.run_id)
        samples = run.samples() if arguments.rows else None
    built, outputs = run.provenance, run.outputs
    tests = ", ".join(
        f"{name} {status}" for name, status in built.tests.items() if status != "pass"
    )
    facts = {
        "recorded": f"{cell(run.record.recorded_at)} UTC",
        "view": outputs and f"{outputs.schema}.{outputs.table}",
        "bundle": run.record.bundle and run.record.bundle.id,
        "owner": run.record.owner,
        "storage": run.record.shared_rows
        and f"{run.record.shared_rows:,} of its rows are shared with {run.record.previous}",
        "contract": " ".join(filter(None, [run.contract.id, run.contract.version])),
        "version": f"{run.version} (code {run.code_version})",
        "dbt": f"{built.node}, dbt {built.dbt_version}, invocation {built.invocation_id}",
        "target": built.target,
        "tested by": ", ".join(built.tested_by),
        "dbt tests": f"{len(built.tests)} at build time" + (f"; {tests}" if tests else ""),
        "git": built.git_commit
        or (built.git_note and f"no commit is known to hold this code: {built.git_note}"),
        "sources": "\n".join(f"{key}: {state}" for key, state in built.sources.items()),
        "pipelines": ", ".join(f"{p.name} at {cell(p.finished_at)}" for p in built.pipelines),
        **built.links,
    }
    lines = [str(run), ""]
    for name, value in facts.items():
        parts = str(value).split("\n") if value else []
        folded = [line for part in parts for line in wrapped(part, screen_width() - 11)]
        lines += [f"{'' if at else name:<11}{line}" for at, line in enumerate(folded)]
    if samples is None:
        checks = [check.cells() for check in run.quality.worst_first]
        lines += ["", text_table(dr.CheckResult.HEADINGS, checks, colour=wants_colour())]
    else:
        lines += sample_tables(samples) or ["", "No failing rows are stored for this run."]
    return Reply(styled(lines), run.to_dict() | ({} if samples is None else {"samples": samples}))


def sample_tables(samples: Iterable[dr.Sample]) -> list[str]:
    """Give each sample as a table, with a blank line before it."""
    return [line for sample in samples for line in ("", str(sample))]


def export(arguments: Namespace) -> Reply:
    """Write a release to a Parquet or CSV file."""
    which = {key: getattr(arguments, key) for key in ("business_date", "at", "lock", "max_age")}
    with dr.Lake(lake_of(arguments), read_only=True) as lake:
        source = dr.source_release(lake, arguments.asset, arguments.release, **which)
        source = source.where(arguments.where).select(*arguments.column or source.columns)
        done = dr.export(source, arguments.file, raw=arguments.raw, bom=arguments.bom)
    rows = count_of(done.rows, "row")
    text = f"Wrote {rows} of {source.asset}, release {source.release}, to {done.path}."
    if done.defused:
        text += (
            f"\nCells with a leading ' so as not to run as formulas: {done.defused:,}. See --raw."
        )
    data = {"asset": source.asset, "release": source.release}
    return Reply(text, data | {"path": done.path, "rows": done.rows, "defused": done.defused})


def sources(arguments: Namespace) -> Reply:
    """Write dbt source definitions for current or pinned releases."""
    options = {key: getattr(arguments, key) for key in ("lock", "name", "max_age")}
    text = dr.dbt_sources(lake_of(arguments), arguments.assets, **options)
    return deliver(text, arguments.output, "yaml")
