"""Running the user's `@dbt_assets` function inside a step that also has releases."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

import dagster as dg
from dagster_dbt import DbtCliResource

import dataraft_dbt as dr

_BUILD_OR_TEST = frozenset({"build", "clone", "retry", "run", "seed", "snapshot", "test"})


class DbtStep:
    """One call of the function, which notes the dbt commands that it runs.

    A release needs a fresh build and all of its tests. So the models in `needed` run with their
    tests, whether or not Dagster has selected them.
    """

    def __init__(
        self,
        context: dg.AssetExecutionContext,
        models: dg.AssetsDefinition,
        needed: Set[dg.AssetKey],
        arguments: Mapping[str, Any],
    ) -> None:
        self._context, self._models, self._arguments = context, models, arguments
        self._keys = models.keys & {*context.selected_asset_keys, *needed}
        chosen = context.selected_asset_check_keys
        self._checks = {c for c in models.check_keys if c in chosen or c.asset_key in needed}
        self._invocations: list[Any] = []
        self._unread: list[tuple[Any, float]] = []  # invocations, with when each began
        self._builds: list[dr.BuildResult | dr.DataraftError] = []
        resources = [one for one in arguments.values() if isinstance(one, DbtCliResource)]
        if not resources:
            raise dg.Failure(
                f"`with_releases` can't see what dbt does in {models.op.name}. Give that function "
                "a parameter `dbt: DbtCliResource`, and run dbt through it.",
                allow_retries=False,
            )
        self.resource: DbtCliResource = resources[0]

    def builds(self) -> list[dr.BuildResult]:
        """Give what each command built or tested. Refuse if one left no results."""
        self._read_results()
        if self._unread:
            raise dr.PublicationRefused(
                "build_failed",
                f"{self._models.op.name} ended while dbt was still running. "
                "Call `stream()` or `wait()` on each of its commands.",
            )
        for one in self._builds or [_no_results()]:
            if isinstance(one, dr.DataraftError):
                raise one
        return [one for one in self._builds if isinstance(one, dr.BuildResult)]

    def start(self, resource: DbtCliResource, args: Sequence[str], **options: Any) -> Any:
        """Start a dbt command for the function."""
        self._read_results()  # this command may overwrite them, as `dbt retry` does
        began, invocation = time.time(), resource.cli(args, **options)
        self._invocations.append(invocation)
        if any(running.target_path == invocation.target_path for running, _ in self._unread):
            self._builds.append(_shared_folder(invocation.target_path))
        if _builds_or_tests(args):
            self._unread.append((invocation, began))
        return invocation

    def _read_results(self) -> None:
        """Read the artifacts of the commands that have ended. An error waits for `builds`."""
        for invocation, began in list(self._unread):
            if invocation.process.poll() is None:
                continue
            self._unread.remove((invocation, began))
            results = Path(invocation.target_path, "run_results.json")
            try:
                if not (results.exists() and results.stat().st_mtime >= began):
                    raise _no_results()
                self._builds.append(dr.load_build(results.parent, self.resource.project_dir))
            except dr.DataraftError as error:
                self._builds.append(error)

    def run(self, function: Callable[..., Any]) -> Iterator[Any]:
        """Call the function if dbt has anything to do, and yield its events."""
        if not (self._keys or self._checks):
            return
        models = self._models
        if (self._keys, self._checks) != (set(models.keys), set(models.check_keys)):
            models = models.subset_for(self._keys, self._checks)
        arguments = {
            name: _Noting(one, self) if isinstance(one, DbtCliResource) else one
            for name, one in self._arguments.items()
        }
        try:
            for event in function(_OnlyDbt(self._context, models), **arguments) or ():
                yield self._as_selected(event)
        finally:
            self._let_go_of_duckdb()

    def _let_go_of_duckdb(self) -> None:
        """Close the DuckDB file that `fetch_row_counts` and the like leave open, read-only."""
        for adapter in (one.adapter for one in self._invocations):
            if adapter and adapter.type() == "duckdb":
                adapter.cleanup_connections()
                adapter.connections.close_all_connections()

    def _as_selected(self, event: Any) -> Any:
        """Turn the output of a model that wasn't selected, which Dagster refuses, into a record."""
        context = self._context
        if not isinstance(event, dg.Output):
            return event
        key = self._models.keys_by_output_name.get(event.output_name)
        if key is None or key in context.selected_asset_keys:
            return event
        partition = context.partition_key if context.has_partition_key else None
        return dg.AssetMaterialization(key, metadata=event.metadata, partition=partition)


class _OnlyDbt(dg.AssetExecutionContext):
    """The step's context without the releases, since dagster-dbt takes each asset for a node."""

    def __init__(self, context: dg.AssetExecutionContext, models: dg.AssetsDefinition) -> None:
        super().__init__(context.op_execution_context)
        self._models = models

    @property
    def assets_def(self) -> dg.AssetsDefinition:
        return self._models

    @property
    def selected_asset_keys(self) -> Set[dg.AssetKey]:
        return frozenset(self._models.keys)

    @property
    def selected_asset_check_keys(self) -> Set[dg.AssetCheckKey]:
        return frozenset(self._models.check_keys)


class _Noting:
    """Stands for a `DbtCliResource`, and has the step start its commands."""

    def __init__(self, resource: DbtCliResource, step: DbtStep) -> None:
        self._resource, self._step = resource, step

    def cli(self, args: Sequence[str], **options: Any) -> Any:
        return self._step.start(self._resource, args, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._resource, name)


def _builds_or_tests(args: Sequence[str]) -> bool:
    """Say whether dbt's arguments name a command that builds or tests.

    That of `ls --resource-type test` is `ls`. After a leading option, any word may be the command.
    """
    words = args if args and args[0].startswith("-") else args[:1]
    return not _BUILD_OR_TEST.isdisjoint(words)


def _shared_folder(folder: Path) -> dr.PublicationRefused:
    """Word the refusal for commands that may have overwritten each other's results."""
    return dr.PublicationRefused(
        "superseded",
        f"Two dbt commands wrote to {folder} at once. Give each its own `target_path`.",
    )


def _no_results() -> dr.PublicationRefused:
    """Word the refusal for a command that failed before it wrote results, as at a parse error."""
    return dr.PublicationRefused(
        "build_failed", "dbt left no results. Fix what it reported, and run it again."
    )
