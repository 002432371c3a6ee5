"""`check` and `diff`: what would change, and what did."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

import dataraft_dbt as dr
from dataraft_dbt.cli import publish_options, shared
from dataraft_dbt.cli.reader_commands import sample_tables
from dataraft_dbt.cli.shared import (
    DONE,
    FAILED,
    REFUSED,
    Commands,
    Options,
    Reply,
    add_asset_command,
    add_command,
    lake_of,
)

_CODES = {"failed": FAILED, "blocked": FAILED, "error": REFUSED, "refused": REFUSED}
_AS_IN_PUBLISH = (*publish_options.DATING_KEYS, "partial", *publish_options.DEFINITION_KEYS)


def register(commands: Commands) -> None:
    """Add `check` and `diff` to the parser."""
    parser = add_command(commands, "check", check)
    publish_options.add_models(parser, "the marked models")
    publish_options.add_waive(parser)
    add = parser.add_argument
    add(
        "--rows",
        action="store_true",
        help="Show some failing rows, and with `--against` some changed rows.",
    )
    add(
        "--against",
        metavar="TARGET",
        help="Say what this build would do to the releases of that dbt target, such as `prod`. By "
        "default it takes the marked models that were built, or whose contract has changed.",
    )
    against = parser.add_argument_group("only with --against")
    against.add_argument(
        "--markdown", action="store_true", help="Print the result as a comment for a pull request."
    )
    _add_leeway(against)
    publish_options.add_partial(against)
    publish_options.add_dating(against)
    publish_options.add_definition_options(against)

    parser = add_asset_command(commands, "diff", diff)
    add = parser.add_argument
    add(
        "old",
        nargs="?",
        metavar="OLD",
        help="A release's id or tag. By default, the release that the new one replaced.",
    )
    add("new", nargs="?", metavar="NEW", help="Another id or tag. By default, the current release.")
    add(
        "--key",
        action="append",
        metavar="COLUMN",
        help="Match rows by this column, instead of by the key that the contract or dbt declares. "
        "Repeat it for a key of several columns.",
    )
    add("--rows", action="store_true", help="Show some of the values that changed.")
    _add_leeway(parser)


def _add_leeway(options: Options) -> None:
    """Add the options that leave differences out of a comparison of rows."""
    add = options.add_argument
    add(
        "--ignore",
        action="append",
        metavar="COLUMN",
        help="Leave this column out when rows are compared. Repeat it for more columns.",
    )
    add(
        "--tolerance",
        metavar="SHARE",
        help="Take floats as equal if they differ by at most this share, such as `0.1%%`.",
    )


def check(arguments: Namespace) -> Reply:
    """Check dbt's tables as they are now, and write nothing.

    This works even after a failed build. It also says what would make `publish` refuse a model, but
    without `--against` only the data decides the exit code.
    """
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

    publish_options.refuse_models_with_selector(arguments)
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
    request = Request(models=contracts, is_bundle=True, waive=publish_options.waivers(arguments))
    return check_models(lake, compiled, request)


def _check_against(arguments: Namespace) -> Reply:
    """Run `check --against`, and make its reply."""
    models = publish_options.named_models(arguments)
    if arguments.markdown and arguments.json:
        raise dr.ConfigError("Give either --markdown or --json, not both.")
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
        models,
        select=arguments.select,
        ignore=arguments.ignore,
        tolerance=arguments.tolerance,
        rows=arguments.rows,
        waive=publish_options.waivers(arguments),
        **{key: getattr(arguments, key) for key in _AS_IN_PUBLISH},
    )
    code = min(_CODES.get(found.verdict, DONE), FAILED if found.is_partial else REFUSED)
    return Reply(found.to_markdown() if arguments.markdown else str(found), found.to_dict(), code)


def diff(arguments: Namespace) -> Reply:
    """Compare two releases: schema, contract, dbt code and rows."""
    import msgspec

    found = dr.diff(
        lake_of(arguments),
        arguments.asset,
        arguments.old,
        arguments.new,
        key=arguments.key,
        ignore=arguments.ignore,
        tolerance=arguments.tolerance,
        rows=arguments.rows,
        result=shared.artifacts_if_any(arguments) if arguments.rows else None,
    )
    text = "\n".join([str(found), *sample_tables(found.samples)])
    return Reply(text, msgspec.structs.asdict(found) | {"is_equal": found.is_equal})
