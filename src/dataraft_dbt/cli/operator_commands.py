"""For the person on call: `failures`, `rollback`, `verify`, `prune`, `erase` and the like."""

from __future__ import annotations

import shlex
from argparse import Namespace
from pathlib import Path

import dataraft_dbt as dr
from dataraft_dbt.cli.shared import (
    DONE,
    FAILED,
    REFUSED,
    Commands,
    Reply,
    add_command,
    artifacts_of,
    lake_of,
    pairs,
    project_of,
    where_again,
)
from dataraft_dbt.display import screen_width, text_table, wrapped


def register(commands: Commands) -> None:
    """Add the operator's commands to the parser."""
    add = add_command(commands, "failures", failures).add_argument
    add("asset")
    add("file", type=Path, help="ends in .parquet or .csv")
    add("--check", metavar="NAME", help="only the rows that failed this check")
    add("--bom", action="store_true", help="start a CSV with a byte-order mark, for Excel")

    add = add_command(commands, "rollback", rollback).add_argument
    add("asset", help="an asset, or with --bundle a bundle's id or name")
    add("--to", metavar="RELEASE", help="an id or a tag; with --bundle, a bundle's id")
    add("--bundle", action="store_true", help="roll back all the assets of a bundle")
    add("--alone", action="store_true", help="leave the rest of the asset's bundle as it is")
    add("--reason", help="why, for the record")

    add = add_command(commands, "retire", retire).add_argument
    add("asset")
    add("--reason", help="why, for the record")

    add = add_command(commands, "tag", tag).add_argument
    add("asset")
    add("name")
    add("release", nargs="?", help="by default the current release")
    add("--move", action="store_true", help="take the tag off another release")
    add("--delete", action="store_true", help="remove the tag")

    add = add_command(commands, "lock", lock).add_argument
    add("assets", nargs="*", metavar="ASSET[=RELEASE]", help="by default those in the file")
    add("--file", type=Path, default=Path("dataraft.lock"), help="(default: dataraft.lock)")

    add_command(commands, "verify", verify).add_argument("asset", nargs="?", help="by default all")

    add_command(commands, "doctor", doctor)

    add = add_command(commands, "prune", prune).add_argument
    add("asset", nargs="?", help="by default all")
    add("--keep", type=int, metavar="N", help="keep each asset's N newest releases")
    add("--older-than", metavar="AGE", help="keep those that are younger, such as 30d")
    add("--release", metavar="ID", help="drop this one release")
    add("--yes", action="store_true", help="do it, rather than show the plan")

    add = add_command(commands, "erase", erase).add_argument
    add("assets", nargs="*", metavar="ASSET", help="by default all that have the column")
    add(
        "--where",
        action="append",
        required=True,
        metavar="COLUMN=VALUE",
        help="the rows to erase; repeat it for more values of the same column",
    )
    add("--reason", required=True, help="why, for the record; it must not hold the value")
    add("--yes", action="store_true", help="do it, rather than show the plan")

    add_command(commands, "compact", compact)

    add = add_command(commands, "mirror", mirror).add_argument
    add("destination", nargs="?", help="a folder or s3://bucket/prefix; by default dataraft.yml's")

    add = add_command(commands, "restore", restore).add_argument
    add("mirror", nargs="?", help="a folder or s3://bucket/prefix; by default dataraft.yml's")


def failures(arguments: Namespace) -> Reply:
    """Write every failing row of an asset's last blocked run."""
    artifacts = artifacts_of(arguments) if arguments.target_path or project_of(arguments) else None
    lake = lake_of(arguments, write=False)
    done = dr.failures(
        lake, arguments.asset, arguments.file, arguments.check, result=artifacts, bom=arguments.bom
    )
    return Reply(str(done), done, DONE if done.path else REFUSED)


def rollback(arguments: Namespace) -> Reply:
    """Make an earlier release current again, and hold the asset until that is lifted."""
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
        lines += [
            f"To undo this: dataraft rollback {undo}{_again(arguments, lake)}" for undo in undos
        ]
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


def _again(arguments: Namespace, lake: dr.LakeConfig) -> str:
    """Give the options for an undo command. They name the target, as the last build's
    may change.
    """
    return where_again(Namespace(**vars(arguments) | {"target": lake.target}))


def retire(arguments: Namespace) -> Reply:
    """Drop an asset's view, on the record. Its releases may then be pruned."""
    lake = lake_of(arguments)
    done = dr.retire(lake, arguments.asset, reason=arguments.reason)
    undo = (
        f"dataraft rollback {shlex.quote(done.asset)} --to {done.before}{_again(arguments, lake)}"
    )
    return Reply(f"{done.asset} is retired. To undo this: {undo}", done)


def tag(arguments: Namespace) -> Reply:
    """Name a release, which also keeps it from being pruned."""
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
    """Pin releases in a lock file, to get the same data again."""
    wanted = {a: release or None for a, _, release in (w.partition("=") for w in arguments.assets)}
    done = dr.lock(lake_of(arguments), wanted, arguments.file)
    lines = [
        f"{asset}: pinned {release} in {done.path}." for asset, release in done.releases.items()
    ]
    return Reply("\n".join(lines), done)


def verify(arguments: Namespace) -> Reply:
    """Recompute digests and audit the ledger."""
    import msgspec

    found = dr.verify(lake_of(arguments), arguments.asset)
    return Reply(
        str(found), {"ok": found.ok} | msgspec.structs.asdict(found), DONE if found else FAILED
    )


def doctor(arguments: Namespace) -> Reply:
    """Try our promises on this lake, in a scratch namespace that is removed afterwards."""
    import msgspec

    found = dr.doctor(lake_of(arguments))
    is_broken = any(promise.status == "failed" for promise in found.promises)
    code = DONE if found else FAILED if is_broken else REFUSED
    return Reply(str(found), {"ok": found.ok} | msgspec.structs.asdict(found), code)


def prune(arguments: Namespace) -> Reply:
    """Drop the rows of old releases, but never of a current or tagged one."""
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
    """Remove someone's rows from every release, kept candidate, sample and mirror."""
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
    """Remove the bytes of erased rows from a DuckDB file, or from PostgreSQL's tables."""
    done = dr.compact(lake_of(arguments))
    before, after = (f"{size / 1e6:,.1f} MB" for size in (done.bytes_before, done.bytes_after))
    return Reply(f"Compacted from {before} to {after}.", done)


def mirror(arguments: Namespace) -> Reply:
    """Copy new releases to a folder or S3 as Parquet, where readers don't hold up dbt."""
    done = dr.mirror(lake_of(arguments), arguments.destination)
    counts = (
        f"{done.entries:,}, files copied: {done.files_copied:,}, removed: {done.files_removed:,}"
    )
    return Reply(f"{done.mirror} is up to date (new entries: {counts}).", done)


def restore(arguments: Namespace) -> Reply:
    """Fill a lake that has no ledger from its mirror, history included."""
    done = dr.restore(lake_of(arguments), arguments.mirror)
    counts = f"assets: {done.assets:,}, releases: {done.releases:,}, entries: {done.entries:,}"
    return Reply(f"Restored from {done.mirror} ({counts}).", done)
