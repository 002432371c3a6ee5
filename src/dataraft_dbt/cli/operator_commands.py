"""For the person on call: `failures`, `rollback`, `verify`, `prune`, `erase` and the like."""

from __future__ import annotations

import shlex
from argparse import Namespace

import dataraft_dbt as dr
from dataraft_dbt.cli.shared import (
    DONE,
    FAILED,
    REFUSED,
    Commands,
    Reply,
    add_asset_command,
    add_command,
    add_data_file,
    add_yes,
    artifacts_if_any,
    lake_of,
    pairs,
    same_lake_options,
)
from dataraft_dbt.display import screen_width, text_table, wrapped

_REASON = "Say why. The ledger records it."
_MIRROR = "A folder or `s3://bucket/prefix`. By default, the `mirror` in `dataraft.yml`."


def register(commands: Commands) -> None:
    """Add the operator's commands to the parser."""
    parser = add_asset_command(commands, "failures", failures)
    add_data_file(parser)
    parser.add_argument(
        "--check", metavar="NAME", help="Write only the rows that failed this check."
    )

    add = add_command(commands, "rollback", rollback).add_argument
    add(
        "asset", metavar="ASSET", help="The asset's name, or with `--bundle` a bundle's id or name."
    )
    add(
        "--to",
        metavar="RELEASE",
        help="A release's id or tag, or with `--bundle` a bundle's id. By default, the one before.",
    )
    add(
        "--bundle",
        action="store_true",
        help="Take each asset of a bundle back to what it showed before that bundle.",
    )
    add("--alone", action="store_true", help="Leave the rest of the asset's bundle as it is.")
    add("--reason", metavar="TEXT", help=_REASON)

    add = add_asset_command(commands, "retire", retire).add_argument
    add("--reason", metavar="TEXT", help=_REASON)

    add = add_command(commands, "verify", verify).add_argument
    add("asset", nargs="?", metavar="ASSET", help="The asset to verify. By default, all.")

    add_command(commands, "doctor", doctor)

    parser = add_command(commands, "prune", prune)
    add = parser.add_argument
    add("asset", nargs="?", metavar="ASSET", help="The asset to prune. By default, all.")
    add("--keep", type=int, metavar="N", help="Keep the N newest releases of each asset.")
    add("--older-than", metavar="AGE", help="Prune only releases older than this, such as `30d`.")
    add("--release", metavar="ID", help="Prune just this release, or this blocked run's rows.")
    add_yes(parser)

    parser = add_command(commands, "erase", erase)
    add = parser.add_argument
    add(
        "assets",
        nargs="*",
        metavar="ASSET",
        help="The assets to search. By default, all that have the column.",
    )
    add(
        "--where",
        action="append",
        required=True,
        metavar="COLUMN=VALUE",
        help="Erase the rows that have this value. Repeat it for more values of the same column.",
    )
    add("--reason", required=True, metavar="TEXT", help=f"{_REASON} It must not contain the value.")
    add_yes(parser)

    add_command(commands, "compact", compact)

    add = add_command(commands, "mirror", mirror).add_argument
    add("destination", nargs="?", metavar="DESTINATION", help=_MIRROR)

    add = add_command(commands, "restore", restore).add_argument
    add("mirror", nargs="?", metavar="MIRROR", help=_MIRROR)


def failures(arguments: Namespace) -> Reply:
    """Write the failing rows of a blocked run to a file.

    The file has every row of the asset's last run that failed a check or drew a warning, without
    its sensitive columns. If no check has failing rows, there is no file and the exit code is 2.
    """
    artifacts = artifacts_if_any(arguments)
    lake = lake_of(arguments, write=False)
    done = dr.failures(
        lake, arguments.asset, arguments.file, arguments.check, result=artifacts, bom=arguments.bom
    )
    return Reply(str(done), done, DONE if done.path else REFUSED)


def rollback(arguments: Namespace) -> Reply:
    """Make an earlier release current again.

    The rest of the asset's bundle goes back too. Each asset that went back gets no new release
    until you publish with `--waive "rolled_back=REASON"`. dbt's own tables don't change.
    """
    from msgspec.structs import replace

    from dataraft_dbt.ledger.incidents import describe

    if arguments.bundle and arguments.alone:
        raise dr.ConfigError("Give either --bundle or --alone.")
    name, lake = arguments.asset, lake_of(arguments)
    if arguments.bundle:
        switches = dr.rollback_bundle(lake, name, arguments.to, reason=arguments.reason)
        undos = _undoing_a_bundle(lake, name, switches)
    else:
        done = dr.rollback(lake, name, arguments.to, reason=arguments.reason, alone=arguments.alone)
        switches = [replace(done, along=()), *done.along]
        alone = " --alone" if arguments.alone else ""
        undos = [f"{shlex.quote(name)} --to {done.before}{alone}"] if done.before else []
    lines = [describe(switches)]
    if any(switch.before != switch.after for switch in switches):
        options = _undo_options(arguments, lake)
        lines += [f"To undo this: dataraft rollback {undo}{options}" for undo in undos]
    return Reply("\n".join(lines), switches)


def _undoing_a_bundle(lake: dr.LakeConfig, name: str, switches: list[dr.Switch]) -> list[str]:
    """Give the arguments of the rollbacks that undo a bundle's: one, unless it had come apart."""
    left = {switch.asset: switch.before for switch in switches if switch.before}
    with dr.Lake(lake, read_only=True) as reading:
        bundles = {
            run.bundle and run.bundle.id for run in reading.ledger.runs(left.values()).values()
        }
        whole = bundles.pop() if len(bundles) == 1 else None
        if whole and len(reading.ledger.releases(bundle=whole)) == len(left):
            return [f"{shlex.quote(name)} --bundle --to {whole}"]
    return [f"{shlex.quote(asset)} --to {release} --alone" for asset, release in left.items()]


def _undo_options(arguments: Namespace, lake: dr.LakeConfig) -> str:
    """Give the options of an undo command, with the target: the last build's may change."""
    return same_lake_options(Namespace(**vars(arguments) | {"target": lake.target}))


def retire(arguments: Namespace) -> Reply:
    """Drop an asset's stable view.

    Its releases stay readable by id, and since none is current, they may be pruned.
    """
    lake = lake_of(arguments)
    done = dr.retire(lake, arguments.asset, reason=arguments.reason)
    options = _undo_options(arguments, lake)
    undo = f"dataraft rollback {shlex.quote(done.asset)} --to {done.before}{options}"
    return Reply(f"{done.asset} is retired. To undo this: {undo}", done)


def verify(arguments: Namespace) -> Reply:
    """Check that nobody has changed what is stored.

    This computes the digests of the rows again, follows the ledger's chain of hashes, and compares
    each view with what it should be.
    """
    import msgspec

    found = dr.verify(lake_of(arguments), arguments.asset)
    return Reply(
        str(found), {"ok": found.ok} | msgspec.structs.asdict(found), DONE if found else FAILED
    )


def doctor(arguments: Namespace) -> Reply:
    """Try dataraft's guarantees on your own database.

    It works in scratch schemas, which it removes afterwards, and needs no dbt build.
    """
    import msgspec

    found = dr.doctor(lake_of(arguments))
    is_broken = any(promise.status == "failed" for promise in found.promises)
    code = DONE if found else FAILED if is_broken else REFUSED
    return Reply(str(found), {"ok": found.ok} | msgspec.structs.asdict(found), code)


def prune(arguments: Namespace) -> Reply:
    """Drop the rows of old releases.

    Current and tagged releases are never pruned, and the history stays. With both `--keep` and
    `--older-than`, a release must be past both limits. Without `--yes`, this only shows the plan.
    """
    which = {key: getattr(arguments, key) for key in ("keep", "older_than", "release")}
    plan = dr.prune(lake_of(arguments), arguments.asset, apply=arguments.yes, **which)
    if not (plan.releases or plan.samples or plan.candidates or plan.trimmed or plan.problems):
        return Reply("There is nothing to prune.", plan)
    rows = [(e.asset, e.run, e.recorded_at, e.business_date, e.row_count) for e in plan.releases]
    counts = f"releases: {len(rows):,}, parts: {len(plan.parts):,}, samples: {len(plan.samples):,}"
    counts += f", blocked candidates: {len(plan.candidates):,}" if plan.candidates else ""
    lines = [text_table(("asset", "release", "published (UTC)", "date", "rows"), rows)]
    lines.append(
        f"Pruned ({counts})." if plan.is_applied else f"Would prune ({counts}). Add --yes."
    )
    if plan.held_by:
        lines.append(f"Releases that still hold some of its rows: {', '.join(plan.held_by)}")
    if plan.trimmed:
        lines.append(
            f"Shared parts {'were' if plan.is_applied else 'would be'} written again, without what "
            f"no release shows (parts: {len(plan.trimmed):,}, rows: {plan.hidden_rows:,})."
        )
    if plan.mirrors:
        lines.append(f"Mirrors that still hold such rows: {', '.join(plan.mirrors)}")
    if arguments.release:
        lines.append("This is not physical erasure: see `dataraft erase` and `dataraft compact`.")
    lines += [f"Not finished: {problem}" for problem in plan.problems]
    return Reply("\n".join(filter(None, lines)), plan, FAILED if plan.problems else DONE)


def erase(arguments: Namespace) -> Reply:
    """Remove someone's rows from every release.

    They also go from blocked candidates, samples and mirrors, but not from dbt's own tables. This
    can't be undone. Without `--yes`, it only shows the plan.
    """
    where: dict[str, list[str]] = {}
    for item in arguments.where:
        [(column, value)] = pairs([item], "--where COLUMN=VALUE").items()
        where.setdefault(column, []).append(value)
    assets, reason = arguments.assets or None, arguments.reason
    done = dr.erase(lake_of(arguments), assets, where=where, reason=reason, apply=arguments.yes)
    lines = _erased(done)
    for other in done.others:
        lines += [f"In the namespace {other.namespace}:", *_erased(other)]
    lines += [f"Not finished: {problem}" for problem in done.problems]
    lines.append("Such rows may remain in:")
    for place in done.remains:
        first, *rest = wrapped(place, screen_width() - 4)
        lines += [f"  - {first}", *(f"    {line}" for line in rest)]
    return Reply("\n".join(filter(None, lines)), done, FAILED if done.problems else DONE)


def _erased(done: dr.Erasure) -> list[str]:
    """Word what an erasure removes, as lines of text."""
    rows = [
        (one.asset, one.run, "release" if one.is_release else "candidate", one.rows, one.left)
        for one in done.runs
    ]
    lines = [text_table(("asset", "run", "kind", "erased", "left"), rows)]
    if not (rows or done.stored_rows):
        assets = ", ".join(done.assets) or "any asset"
        lines.append(f"No kept row of {assets} has just that {done.column}.")
    if rows or done.stored_rows or done.samples:
        counts = f"stored rows: {done.stored_rows:,}, samples: {len(done.samples):,}"
        lines.append(
            f"Erased ({counts})."
            if done.is_applied
            else f"Would erase ({counts}). This can't be undone. Add --yes."
        )
    for asset, reasons in done.held.items():
        lines.append(
            f"{asset} {'is' if done.is_applied else 'would be'} held for "
            f"{', '.join(map(repr, reasons))}. Remove the rows from dbt's table, and erase again "
            "with the same reason. If several requests gave one reason, waive `erasure` instead."
        )
    if done.freed:
        verb = "No longer holds" if done.is_applied else "With --yes, this would no longer hold"
        lines.append(f"{verb}: {', '.join(done.freed)}")
    if done.mirrors:
        verb = "have followed" if done.is_applied else "will follow"
        lines.append(f"Mirrors that {verb}: {', '.join(done.mirrors)}")
    return lines


def compact(arguments: Namespace) -> Reply:
    """Clear erased values out of the database's files.

    On DuckDB this rewrites the file, and on PostgreSQL the samples and the statistics.
    """
    done = dr.compact(lake_of(arguments))
    before, after = (f"{size / 1e6:,.1f} MB" for size in (done.bytes_before, done.bytes_after))
    return Reply(f"Compacted from {before} to {after}.", done)


def mirror(arguments: Namespace) -> Reply:
    """Copy the releases to Parquet files, in a folder or on S3.

    Only what is new is copied. Readers of a mirror never lock the lake, and no grants apply there.
    """
    done = dr.mirror(lake_of(arguments), arguments.destination)
    files = f"files copied: {done.files_copied:,}, removed: {done.files_removed:,}"
    return Reply(f"{done.mirror} is up to date (new entries: {done.entries:,}, {files}).", done)


def restore(arguments: Namespace) -> Reply:
    """Fill a lake that has no ledger from its mirror."""
    done = dr.restore(lake_of(arguments), arguments.mirror)
    counts = f"assets: {done.assets:,}, releases: {done.releases:,}, entries: {done.entries:,}"
    return Reply(f"Restored from {done.mirror} ({counts}).", done)
