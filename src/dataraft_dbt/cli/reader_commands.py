"""For those who read releases: `list`, `show`, `export`, `tag`, `lock` and the like."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

import dataraft_dbt as dr
from dataraft_dbt.cli.shared import (
    Commands,
    Reply,
    add_asset_command,
    add_command,
    add_data_file,
    deliver,
    lake_of,
    pairs,
)
from dataraft_dbt.display import (
    cell,
    count_of,
    screen_width,
    styled,
    text_table,
    wants_colour,
    wrapped,
)

_RELEASE = "A release's id or tag. By default, the current release."


def register(commands: Commands) -> None:
    """Add the reader's commands to the parser."""
    add_command(commands, "list", list_assets)

    add = add_asset_command(commands, "history", history).add_argument
    add(
        "--limit",
        type=int,
        default=20,
        metavar="N",
        help="Show N entries, by default 20. 0 is all.",
    )

    add = add_asset_command(commands, "show", show).add_argument
    add("run_id", nargs="?", metavar="RUN", help="A run's id, or a tag. By default, the last run.")
    add("--rows", action="store_true", help="Show the samples of failing rows.")

    parser = add_asset_command(commands, "export", export)
    add_data_file(parser)
    add = parser.add_argument
    add(
        "--raw",
        action="store_true",
        help="In CSV, put no `'` before text that looks like a formula.",
    )
    add("--release", help=_RELEASE)
    add("--business-date", metavar="DATE", help="Take the last release for this day.")
    add("--at", metavar="TIME", help="Take the release that was current then. UTC is the default.")
    add("--lock", type=Path, metavar="FILE", help="Take the release that this lock file pins.")
    add("--max-age", metavar="AGE", help="Exit 1 if the release is older than this, such as `24h`.")
    add("--column", action="append", help="Write only this column. Repeat it for more columns.")
    add(
        "--where",
        metavar="SQL",
        help="Write only the rows that meet this condition, in DuckDB SQL.",
    )

    add = add_asset_command(commands, "tag", tag).add_argument
    add("name", metavar="NAME", help="The tag.")
    add("release", nargs="?", metavar="RELEASE", help=_RELEASE)
    add("--move", action="store_true", help="Move the tag, if another release has it.")
    add("--delete", action="store_true", help="Remove the tag.")

    add = add_command(commands, "lock", lock).add_argument
    add(
        "assets",
        nargs="*",
        metavar="ASSET[=RELEASE]",
        help="Pin this asset at that id or tag, or else at its current release. By default, move "
        "the file's pins to the current releases.",
    )
    add(
        "--file",
        type=Path,
        default=Path("dataraft.lock"),
        help="The lock file. By default, `dataraft.lock`.",
    )

    add = add_command(commands, "sources", sources).add_argument
    add("assets", nargs="*", metavar="ASSET", help="The assets to include. By default, all.")
    add("--lock", type=Path, metavar="FILE", help="Read the releases that this lock file pins.")
    add("--name", default="releases", help="The dbt source's name. By default, `releases`.")
    add("--max-age", metavar="AGE", help="Have `dbt source freshness` fail for an older release.")
    add("--output", "-o", type=Path, metavar="FILE", help="Write this file instead of printing.")

    add = add_command(commands, "report", report).add_argument
    add("file", type=Path, metavar="FILE", help="The `.html` file to write.")
    add("--rows", action="store_true", help="Include samples of failing rows, and measured values.")
    add(
        "--limit",
        type=int,
        default=20,
        metavar="N",
        help="Show N entries of each asset's history, by default 20.",
    )


def report(arguments: Namespace) -> Reply:
    """Write the assets' state and history as one HTML file."""
    path = dr.report(lake_of(arguments), arguments.file, rows=arguments.rows, limit=arguments.limit)
    return Reply(f"Wrote {arguments.file}.", {"path": path})


def list_assets(arguments: Namespace) -> Reply:
    """List the assets, with their status and current release.

    Those that failed come first, then those that are held, and then the rest by name.
    """
    assets = dr.list_assets(lake_of(arguments))
    table = assets.table(colour=wants_colour())
    return Reply(table or "Nothing has been published in this lake and namespace.", list(assets))


def history(arguments: Namespace) -> Reply:
    """Show an asset's runs, holds and rollbacks, newest first."""
    steps = dr.history(lake_of(arguments), arguments.asset, limit=arguments.limit or None)
    earlier = steps[-1].seq - 1
    more = [f"{earlier:,} earlier; --limit 0 shows all."] if earlier > 0 else []
    return Reply(styled([steps.table(colour=wants_colour()), *more]), list(steps))


def show(arguments: Namespace) -> Reply:
    """Show a run's checks, and the dbt build that it came from."""
    with dr.Lake(lake_of(arguments), read_only=True) as lake:
        run = dr.get_run(lake, arguments.asset, arguments.run_id)
        samples = run.samples() if arguments.rows else None
    lines = [str(run), "", *_facts_of(run)]
    if samples is None:
        checks = [check.cells() for check in run.quality.worst_first]
        lines += ["", text_table(dr.CheckResult.HEADINGS, checks, colour=wants_colour())]
    else:
        lines += sample_tables(samples) or ["", "No failing rows are stored for this run."]
    return Reply(styled(lines), run.to_dict() | ({} if samples is None else {"samples": samples}))


def _facts_of(run: dr.RunResult) -> list[str]:
    """Word where a run came from and where it is, as lines of a label and a value."""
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
    lines: list[str] = []
    for name, value in facts.items():
        parts = str(value).split("\n") if value else []
        folded = [line for part in parts for line in wrapped(part, screen_width() - 11)]
        lines += [f"{'' if at else name:<11}{line}" for at, line in enumerate(folded)]
    return lines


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


def tag(arguments: Namespace) -> Reply:
    """Name a release, which also keeps it from being pruned."""
    if arguments.delete and (arguments.move or arguments.release):
        raise dr.ConfigError(
            "--delete removes the tag from whichever release has it. Give no release and no --move."
        )
    lake, asset, name = lake_of(arguments), arguments.asset, arguments.name
    if arguments.delete:
        release = dr.untag(lake, asset, name)
    else:
        release = dr.tag(lake, asset, name, arguments.release, move=arguments.move)
    verb = "no longer has" if arguments.delete else "has"
    text = f"Release {release} of {asset} {verb} the tag {name}."
    return Reply(
        text, {"asset": asset, "tag": name, "release": release, "deleted": arguments.delete}
    )


def lock(arguments: Namespace) -> Reply:
    """Pin releases in a lock file, to read the same data later.

    Each pinned release is also tagged, so that it isn't pruned.
    """
    wanted: dict[str, str | None] = {}
    for word in arguments.assets:
        if "=" in word:
            wanted.update(pairs([word], "ASSET or ASSET=RELEASE"))
        else:
            wanted[word] = None
    done = dr.lock(lake_of(arguments), wanted, arguments.file)
    lines = [
        f"{asset}: pinned {release} in {done.path}." for asset, release in done.releases.items()
    ]
    return Reply("\n".join(lines), done)


def sources(arguments: Namespace) -> Reply:
    """Write dbt sources, so that another project reads releases."""
    options = {key: getattr(arguments, key) for key in ("lock", "name", "max_age")}
    text = dr.dbt_sources(lake_of(arguments), arguments.assets, **options)
    return deliver(text, arguments.output, "yaml")
