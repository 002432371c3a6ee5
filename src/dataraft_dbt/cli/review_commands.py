"""`check` and `diff`: what would change, and what did."""

from __future__ import annotations

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path

import dataraft_dbt as dr
from dataraft_dbt.cli import publish_commands, shared
from dataraft_dbt.cli.reader_commands import sample_tables
from dataraft_dbt.cli.shared import DONE, FAILED, REFUSED, Commands, Reply, add_command, lake_of

_CODES = {"failed": FAILED, "blocked": FAILED, "error": REFUSED, "refused": REFUSED}
_AS_IN_PUBLISH = ("business_date", "backfill", "partial", "layer", "code_version", "version")


def register(commands: Commands) -> None:
    """Add `check` and `diff` to the parser."""
    parser = add_command(commands, "check", check)
    publish_commands.add_subject(parser)
    publish_commands.add_waive(parser)
    parser.add_argument("--rows", action="store_true", help="show some failing and changed rows")
    _add_against(parser)

    parser = add_command(commands, "diff", diff)
    add = parser.add_argument
    add("asset")
    add("old", nargs="?", help="an id or a tag; by default the release that NEW replaced")
    add("new", nargs="?", help="by default the current release")
    add("--key", action="append", metavar="COLUMN", help="instead of the declared key")
    add("--rows", action="store_true", help="show some of the values that changed")
    _add_leeway(parser)


def _add_leeway(parser: ArgumentParser) -> None:
    """Add the options that leave differences out of a comparison of rows."""
    add = parser.add_argument
    add("--ignore", action="append", metavar="COLUMN", help="leave it out when rows are compared")
    add("--tolerance", metavar="SHARE", help="by which floats may differ, as 0.1%% or 1e-9")


def _add_against(parser: ArgumentParser) -> None:
    """Add `--against`, and the options that need it."""
    add = parser.add_argument
    add("--against", metavar="TARGET", help="judge this build beside that dbt target's releases")
    add("--markdown", action="store_true", help="with --against, print a pull request's comment")
    _add_leeway(parser)
    add("--business-date", metavar="DATE", help="with --against, as in publish; so are the next")
    add("--backfill", action="store_true")
    add("--partial", action=BooleanOptionalAction)
    publish_commands.add_definition_options(parser)


def check(arguments: Namespace) -> Reply:
    """Check live relations, and say what `publish` would do. Writes nothing."""
    if arguments.against is not None:
        return _check_against(arguments)
    for key in ("markdown", "ignore", "tolerance", *_AS_IN_PUBLISH):
        if getattr(arguments, key):
            raise dr.ConfigError(f"--{key.replace('_', '-')} needs --against. Name a dbt target.")
    reports = _check_live(arguments)
    lines, data = [], []
    for report in reports:
        lines += [report.findings(), *sample_tables(report.samples if arguments.rows else ())]
        data.append(report.to_dict() | ({"samples": report.samples} if arguments.rows else {}))
    refusals = dict.fromkeys(refusal for report in reports for refusal in report.refusals)
    if refusals:
        lines += ["", *map(str, refusals)]
    code = max(_CODES.get(report.quality, DONE) for report in reports)
    return Reply("\n".join(lines), data[0] if len(arguments.models) == 1 else data, code)


def _check_live(arguments: Namespace) -> list[dr.CheckReport]:
    """Check the live relations of the models that the command line names."""
    from dataraft_dbt.dbt.project.nodes import marked_nodes
    from dataraft_dbt.publication.check import check_models
    from dataraft_dbt.publication.request.arguments import Request

    if arguments.models and arguments.select:
        raise dr.ConfigError("Give either the models or --select, not both.")
    lake, compiled = shared.lake_and_project(arguments)
    manifest = compiled.manifest
    models = arguments.models or [node.unique_id for node in marked_nodes(manifest)]
    if arguments.select:
        from dataraft_dbt.dbt.commands.selection import selected_among, state_of

        project = shared.project_of(arguments) or Path.cwd()
        where = {
            "--target": lake.target,
            "--profiles-dir": arguments.profiles_dir and arguments.profiles_dir.resolve(),
            "--state": state_of(compiled.build),
        }
        models = selected_among(marked_nodes(manifest), project, arguments.select, where)
    if not models:
        raise dr.ConfigError("No model is marked with `meta.dataraft`. Name the models to check.")
    contracts = dict.fromkeys(models, arguments.contract)
    request = Request(models=contracts, is_bundle=True, waive=publish_commands.waivers(arguments))
    return check_models(lake, compiled, request)


def _check_against(arguments: Namespace) -> Reply:
    """Run `check --against`, and make its reply."""
    publish_commands.require_one_subject(arguments)
    if arguments.markdown and arguments.json:
        raise dr.ConfigError("Give either --markdown or --json, not both.")
    if not arguments.against.strip():
        raise dr.ConfigError("--against is empty. Name a dbt target.")
    build = shared.build_of(arguments)
    against = dr.LakeConfig.from_project(
        shared.project_of(arguments),
        target=arguments.against,
        profiles_dir=arguments.profiles_dir or build.profiles_dir,
        write=False,
    )
    found = dr.check_against(
        lake_of(arguments, build, write=False),
        build,
        against,
        dict.fromkeys(arguments.models, arguments.contract) or None,
        select=arguments.select,
        ignore=arguments.ignore,
        tolerance=arguments.tolerance,
        rows=arguments.rows,
        waive=publish_commands.waivers(arguments),
        **{key: getattr(arguments, key) for key in _AS_IN_PUBLISH},
    )
    code = min(_CODES.get(found.verdict, DONE), FAILED if found.is_partial else REFUSED)
    return Reply(found.to_markdown() if arguments.markdown else str(found), found.to_dict(), code)


def diff(arguments: Namespace) -> Reply:
    """Compare two releases: schema, contract, dbt code and rows."""
    import msgspec

    is_placed = arguments.rows and (arguments.target_path or shared.project_of(arguments))
    found = dr.diff(
        lake_of(arguments),
        arguments.asset,
        arguments.old,
        arguments.new,
        key=arguments.key,
        ignore=arguments.ignore,
        tolerance=arguments.tolerance,
        rows=arguments.rows,
        result=shared.artifacts_of(arguments) if is_placed else None,
    )
    text = "\n".join([str(found), *sample_tables(found.samples)])
    return Reply(text, msgspec.structs.asdict(found) | {"is_equal": found.is_equal})
