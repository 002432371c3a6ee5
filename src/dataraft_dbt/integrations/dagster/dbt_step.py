"""Running the user's `@dbt_assets` function inside a step that also has releases."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Set
from pathlib import Path
from typing import Any

import dagster as dg
from dagster_dbt import DbtCliResource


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
        resources = [one for one in arguments.values() if isinstance(one, DbtCliResource)]
        if not resources:
            raise dg.Failure(
                f"`with_releases` can't see what dbt does in {models.op.name}. Give that function "
                "a parameter `dbt: DbtCliResource`, and run dbt through it.",
                allow_retries=False,
            )
        self.resource: DbtCliResource = resources[0]

    @property
    def folders(self) -> list[Path]:
        """The target folders of the commands that left results."""
        found = dict.fromkeys(Path(one.target_path) for one in self._invocations)
        return [folder for folder in found if (folder / "run_results.json").exists()]

    @property
    def has_silent_failure(self) -> bool:
        """Whether a command failed before it wrote results, as at a parse error."""
        folders = self.folders
        return any(
            one.process.returncode != 0 and Path(one.target_path) not in folders
            for one in self._invocations
        )

    def run(self, function: Callable[..., Any]) -> Iterator[Any]:
        """Call the function if dbt has anything to do, and yield its events."""
        if not (self._keys or self._checks):
            return
        models = self._models
        if (self._keys, self._checks) != (set(models.keys), set(models.check_keys)):
            models = models.subset_for(self._keys, self._checks)
        arguments = {
            name: _Noting(one, self._invocations) if isinstance(one, DbtCliResource) else one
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
    """Stands for a `DbtCliResource`, and adds each command that it starts to a list."""

    def __init__(self, resource: DbtCliResource, invocations: list[Any]) -> None:
        self._resource, self._invocations = resource, invocations

    def cli(self, *args: Any, **kwargs: Any) -> Any:
        self._invocations.append(self._resource.cli(*args, **kwargs))
        return self._invocations[-1]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._resource, name)
