"""What all commands share: their reply, their common options, and finding the lake."""

from __future__ import annotations

import os
import re
import shlex
from argparse import ArgumentParser, Namespace, _ActionsContainer, _SubParsersAction
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import dataraft_dbt as dr
from dataraft_dbt.engines.location import scheme_of

if TYPE_CHECKING:
    from dataraft_dbt.dbt.builds.compiled_project import Compiled

Commands: TypeAlias = "_SubParsersAction[Any]"
Options: TypeAlias = _ActionsContainer  # a parser, or a group of its options
DONE, FAILED, REFUSED = 0, 1, 2
FINDING_THE_LAKE = "finding the lake (a dbt project needs none of these)"


class Reply(NamedTuple):
    """What a command answers: `text` for people, `data` for `--json`, and the exit `code`.

    A `complaint` goes to stderr, with or without `--json`.
    """

    text: str
    data: Any
    code: int = DONE
    complaint: str = ""


def add_command(
    commands: Commands, name: str, run: Callable[[Namespace], Reply], *, lake: bool = True
) -> ArgumentParser:
    """Add a command with the common options. The docstring of `run` is its help."""
    parser = add_described(commands, name, run.__doc__ or "")
    parser.set_defaults(run=run)
    parser.add_argument("--json", action="store_true", help="Print only JSON, errors included.")
    if lake:
        _add_lake_options(parser.add_argument_group(FINDING_THE_LAKE))
    return parser


def add_described(commands: Commands, name: str, description: str) -> ArgumentParser:
    """Add a parser with no options. A list of commands shows its description's first line."""
    parser: ArgumentParser = commands.add_parser(
        name, help=summary_of(description), description=description, allow_abbrev=False
    )
    return parser


def summary_of(description: str) -> str:
    """Give the first line of a command's description."""
    return description.partition("\n")[0]


def _add_lake_options(options: Options) -> None:
    """Add the options that say which lake a command works on."""
    add = options.add_argument
    add("--lake", help="A DuckDB file, a `ducklake:` address, a database URL, or a mirror.")
    add("--namespace", help="The prefix of dataraft's schemas. By default, that in `dataraft.yml`.")
    add(
        "--target",
        help="The dbt target. By default `DBT_TARGET`, or else the target of the last build.",
    )
    for option, meaning in {
        "--project-dir": "The dbt project. By default, the one that you are in.",
        "--profiles-dir": "The folder of dbt's `profiles.yml`.",
        "--target-path": "The folder of dbt's artifacts, which is usually `target`.",
    }.items():
        add(option, type=Path, metavar="FOLDER", help=meaning)


def add_yes(parser: ArgumentParser) -> None:
    """Add `--yes`, without which a command only shows its plan."""
    parser.add_argument("--yes", action="store_true", help="Carry out the plan.")


def add_data_file(parser: ArgumentParser) -> None:
    """Add the Parquet or CSV file that a command writes, and `--bom`."""
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="The file to write: `.parquet` or `.csv`.")
    add("--bom", action="store_true", help="Start a CSV file with a byte-order mark, for Excel.")


def add_asset_command(
    commands: Commands, name: str, run: Callable[[Namespace], Reply]
) -> ArgumentParser:
    """Add a command whose first argument is an asset."""
    parser = add_command(commands, name, run)
    parser.add_argument("asset", metavar="ASSET", help="The asset's name.")
    return parser


def project_of(arguments: Namespace) -> Path | None:
    """Find the dbt project that `--project-dir` or the working directory is in."""
    from dataraft_dbt.dbt.project.folders import find_project

    project = find_project(arguments.project_dir)
    if project is None and arguments.project_dir:
        raise dr.ConfigError(f"{arguments.project_dir} has no dbt_project.yml. Check the path.")
    return project


def artifacts_of(arguments: Namespace) -> Path:
    """Give the folder of dbt's artifacts."""
    from dataraft_dbt.dbt.project.folders import find_target_path

    if project := project_of(arguments):
        return find_target_path(project, arguments.target_path)
    if arguments.target_path is None:
        raise dr.ConfigError(
            "There is no dbt project here. Run this inside one, or give --project-dir or "
            "--target-path."
        )
    return Path(arguments.target_path).resolve()


def artifacts_if_any(arguments: Namespace) -> Path | None:
    """Give the folder of dbt's artifacts, or None outside a project and without `--target-path`."""
    return artifacts_of(arguments) if arguments.target_path or project_of(arguments) else None


def same_lake_options(arguments: Namespace) -> str:
    """Give the options that lead a later command to the same lake, but never a URL's text."""
    keys = ["namespace", "project_dir", "profiles_dir", "target", "target_path"]
    given = {key: getattr(arguments, key) for key in ("lake", *keys) if getattr(arguments, key)}
    if scheme_of(lake := given.get("lake", "")) or re.search(r"\w\w:.*[=@]", lake):
        given["lake"] = "URL"
    return "".join(f" --{k.replace('_', '-')} {shlex.quote(str(v))}" for k, v in given.items())


def build_of(arguments: Namespace) -> dr.BuildResult:
    """Load the last build from dbt's artifacts, on the target of `--target` or DBT_TARGET."""
    from dataraft_dbt.dbt.builds.build_result import load_build
    from dataraft_dbt.dbt.project.flags import dbt_variable

    target = arguments.target or dbt_variable("TARGET", os.environ)
    return load_build(artifacts_of(arguments), project_of(arguments), target)


def lake_of(
    arguments: Namespace,
    build: dr.BuildResult | None = None,
    target: str | None = None,
    *,
    write: bool = True,
) -> dr.LakeConfig:
    """Give the lake that the options, the project and the build lead to.

    Without `build`, `--target` may name another target than the last run of dbt used.
    """
    from msgspec.structs import replace

    from dataraft_dbt.lake.locate import project_owning

    is_only_a_lake = arguments.lake and not (build or arguments.project_dir)
    config = dr.LakeConfig.from_project(
        (project_owning(arguments.lake) if is_only_a_lake else None) or project_of(arguments),
        target=target or arguments.target,
        profiles_dir=arguments.profiles_dir,
        target_path=arguments.target_path,
        location=arguments.lake,
        build=build,
        write=write,
    )
    return config if arguments.namespace is None else replace(config, namespace=arguments.namespace)


def pairs(items: list[str] | None, example: str) -> dict[str, str]:
    """Parse options that are written `name=value`."""
    found = [item.partition("=") for item in items or []]
    if not all(name and value for name, _, value in found):
        raise dr.ConfigError(f"Write it as {example}.")
    return {name: value for name, _, value in found}


def deliver(text: str, output: Path | None, key: str) -> Reply:
    """Make the reply that prints a document, or that writes it to `output`."""
    from dataraft_dbt.documents.paths import write_text

    if output is None:
        return Reply(text, {key: text})
    return Reply(f"Wrote {output}.", {"path": write_text(output, text), key: text})


def lake_and_project(arguments: Namespace) -> tuple[dr.LakeConfig, Compiled]:
    """Give the lake and the manifest for a command that reads live relations."""
    from dataraft_dbt.publication.refusals.lake_identity import with_manifest

    folder, project = artifacts_of(arguments), project_of(arguments)
    return with_manifest(partial(lake_of, arguments), folder, project, arguments.profiles_dir)
