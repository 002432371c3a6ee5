"""Running dbt for a publication, as a subprocess, which leaves no lock or state behind in ours."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dataraft_dbt.dbt.builds.build_result import BuildResult, build_of
from dataraft_dbt.dbt.commands.executable import cannot_start, dbt_environment, find_dbt, start_dbt
from dataraft_dbt.dbt.commands.process import run_in_our_place
from dataraft_dbt.dbt.commands.receipt_writer import run_with_receipt
from dataraft_dbt.dbt.gate.refusals import explain_failure
from dataraft_dbt.dbt.project.env_file import dbt_environ
from dataraft_dbt.dbt.project.flags import JUDGED_COMMANDS, read_flags
from dataraft_dbt.dbt.project.folders import find_profiles_dir, find_target_path, require_project
from dataraft_dbt.documents.paths import StrPath, absolute
from dataraft_dbt.errors import BuildFailed, ConfigError, PublicationRefused
from dataraft_dbt.publication.refusals.before_dbt import require_clear_of_views

if TYPE_CHECKING:
    from dataraft_dbt.dbt.commands.test_once import DividedTests


def build(
    project_dir: StrPath = ".",
    *,
    select: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    selector: str | None = None,
    target: str | None = None,
    profile: str | None = None,
    profiles_dir: StrPath | None = None,
    target_path: StrPath | None = None,
    vars: Mapping[str, object] | str | None = None,
    full_refresh: bool = False,
    threads: int | None = None,
    defer: bool = False,
    state: StrPath | None = None,
    args: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    executable: StrPath | None = None,
    quiet: bool = False,
    stop_on_failure: bool = True,
    test_once: bool = False,
) -> BuildResult:
    """Run `dbt build`, with its output on stderr, and return the result for `publish`.

    Args:
        project_dir: The dbt project's folder, in which dbt runs.
        select: What to build, in dbt's selection syntax. By default, everything.
        exclude: What to leave out, in the same syntax.
        selector: The name of a selector in selectors.yml, in place of those two.
        target: The profile's target. By default, the one that dbt would choose.
        profile: The profile, in place of the one that dbt_project.yml names.
        profiles_dir: The folder of profiles.yml.
        target_path: The folder for dbt's artifacts. A relative path is taken from the project.
        vars: dbt's `--vars`, as a mapping or as YAML text.
        full_refresh: Rebuild incremental models from nothing.
        threads: How many nodes dbt runs at once.
        defer: Read the models that are not selected from the environment that `state` describes.
        state: The folder of the manifest for `defer` and `state:` selectors, from the project.
        args: Further arguments for dbt, such as `["--fail-fast"]`.
        env: Variables to add to dbt's environment.
        executable: The dbt program. By default `DATARAFT_DBT`, else the `dbt` beside this Python,
            else the one on the `PATH`.
        quiet: dbt prints only errors.
        stop_on_failure: Raise if a node or a test fails. With False, such a build is returned.
        test_once: dbt leaves out the tests that dataraft can run, and the next publication of the
            build runs them.

    Raises:
        BuildFailed: dbt failed, or left no results.
        PublicationRefused: dbt would build onto a stable view, and so was not started.
    """
    project = require_project(project_dir)
    _check_arguments(select, exclude, selector, args)
    added = {name: str(value) for name, value in (env or {}).items()}
    environ = dbt_environment() | added
    seen = dbt_environ(project, None, environ)
    folder = find_target_path(project, target_path, seen)
    profiles = absolute(profiles_dir) if profiles_dir else find_profiles_dir(project, seen)
    options = {
        "--project-dir": project,
        "--target-path": folder,
        "--profiles-dir": profiles,
        "--select": _selection(select),
        "--exclude": _selection(exclude),
        "--selector": selector,
        "--target": target,
        "--profile": profile,
        "--vars": json.dumps(dict(vars), default=str, ensure_ascii=False)
        if isinstance(vars, Mapping)
        else vars,
        "--threads": threads,
        "--state": state,
    }
    flags = {
        "--write-json": True,
        "--full-refresh": full_refresh,
        "--defer": defer,
        "--quiet": quiet,
    }
    words = ["build"]
    for option, value in options.items():
        is_in_args = any(str(argument).partition("=")[0] == option for argument in args)
        is_repeat = is_in_args and option in ("--profiles-dir", "--target")
        words += [] if value in (None, "") or is_repeat else [option, str(value)]
    words += [flag for flag, is_set in flags.items() if is_set and flag not in args]
    words += map(str, args)
    if test_once:
        from dataraft_dbt.dbt.commands.test_once import DividedTests

        tests = DividedTests(words, project, environ, find_dbt(executable))
        if tests.exclusions:
            words += ["--exclude", *tests.exclusions]
            return _run(words, project, environ, added, executable, stop_on_failure, tests)
    return _run(words, project, environ, added, executable, stop_on_failure)


def run_dbt(
    args: Sequence[str],
    project_dir: StrPath = ".",
    *,
    env: Mapping[str, str] | None = None,
    executable: StrPath | None = None,
    stop_on_failure: bool = True,
) -> BuildResult:
    """Run any dbt command that builds or tests, and keep a receipt: a copy of its artifacts.

    To publish what several commands did, give `publish` a list of their results, or dbt's target
    folder, which stands for all the commands that have a receipt.

    Args:
        args: The words after `dbt`, such as `["run", "--select", "orders"]`.
        project_dir: The dbt project's folder, in which dbt runs.
        env: Variables to add to dbt's environment.
        executable: The dbt program, as for `build`.
        stop_on_failure: Raise if a node or a test fails. With False, such a result is returned.

    Raises:
        BuildFailed: dbt failed, or left no results.
        PublicationRefused: dbt would build onto a stable view, and so was not started.
    """
    if (
        isinstance(args, str)
        or read_flags(words := list(map(str, args)), {}).command not in JUDGED_COMMANDS
    ):
        commands = ", ".join(sorted(JUDGED_COMMANDS))
        raise ConfigError(f"`args` is a list of dbt's arguments, with one of: {commands}.")
    added = {name: str(value) for name, value in (env or {}).items()}
    project = require_project(project_dir)
    return _run(words, project, {**os.environ, **added}, added, executable, stop_on_failure)


def run_as_typed(words: Sequence[str], working_dir: Path) -> int:
    """Run dbt on our terminal, and keep a receipt.

    Returns dbt's exit code, or minus the number of the signal that ended it.
    """
    command = [find_dbt(as_typed=True), *words]

    def run(environ: dict[str, str]) -> int:
        try:
            return run_in_our_place(command, environ)
        except OSError as error:
            raise cannot_start(command[0], error) from None

    require_clear_of_views(words, working_dir, os.environ, command[0])
    return run_with_receipt(words, working_dir, os.environ, run)[0]


@contextmanager
def failure_as_build_failed(result: BuildResult) -> Iterator[None]:
    """Turn a `build_failed` refusal into `BuildFailed`, for callers that build and publish."""
    try:
        yield
    except PublicationRefused as refusal:
        if refusal.reason != "build_failed":
            raise
        raise BuildFailed(str(refusal), result) from None


def build_models(
    project_dir: StrPath, models: Sequence[str], select: Sequence[str] = (), **options: Any
) -> BuildResult:
    """Build some models, by name or unique id, with all upstream of them and with `select`."""
    selectors = []
    for model in models:
        found = re.fullmatch(r"(?:model|seed|snapshot)\.\w+\.([\w.-]+)|([\w-]+)", model)
        if not found:
            raise PublicationRefused(
                "selection_syntax",
                f"{model!r} is not one node's name or unique id. Run `dbt build` with your "
                "selection, and then publish.",
            )
        selectors.append(f"+{found[1] or found[2]}")
    return build(project_dir, select=[*selectors, *select] or None, **options)


def _selection(value: str | Sequence[str] | None) -> str:
    """Join a selection into one text."""
    return (value if isinstance(value, str) else " ".join(value or ())).strip()


def _check_arguments(
    select: str | Sequence[str] | None,
    exclude: str | Sequence[str] | None,
    selector: str | None,
    args: Sequence[str],
) -> None:
    """Refuse an empty or conflicting selection, and options that have parameters of their own."""
    if select is not None and not _selection(select):
        raise ConfigError("`select` is empty. Name what to build, or omit it to build everything.")
    if selector and (select or exclude):
        raise ConfigError("dbt ignores `select` and `exclude` beside a `selector`. Give only one.")
    if isinstance(args, str):
        raise ConfigError('`args` is a list of arguments, such as ["--fail-fast"].')
    for option in ("--project-dir", "--target-path"):
        if any(str(argument).partition("=")[0] == option for argument in args):
            parameter = option[2:].replace("-", "_")
            raise ConfigError(f"Give `{parameter}=` instead of {option} in `args`.")


def _import_what_publishes() -> None:
    """Import the code that a publication will need, while dbt starts up on another core."""
    for module in ("publication.api", "checks.dbt_tests"):
        import_module(f"dataraft_dbt.{module}")


def _run(
    words: list[str],
    project: Path,
    environ: dict[str, str],
    added: dict[str, str],
    executable: StrPath | None,
    stop_on_failure: bool,
    tests: DividedTests | None = None,
) -> BuildResult:
    """Run dbt with a receipt, and load what it did as a build."""
    command = [find_dbt(executable), *words]
    require_clear_of_views(words, project, environ, command[0])
    start = partial(start_dbt, command, project, meanwhile=_import_what_publishes)
    exit_code, ran = run_with_receipt(
        words, project, environ, start, tests.left_to_us if tests else None
    )
    if ran is None or not isinstance(ran.source, Path):
        raise BuildFailed(
            f"dbt exited with code {exit_code} and left no results of this run. "
            "Fix what dbt reported, and build again.",
            None,
        )
    folder = ran.source
    try:
        result = build_of(
            [ran], target_path=folder, project_dir=project, env=added, executable=command[0]
        )
    except PublicationRefused as refusal:
        raise BuildFailed(str(refusal), None) from None
    if stop_on_failure and not result.success:
        raise BuildFailed(explain_failure(result), result)
    return result
