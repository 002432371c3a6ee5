"""Declaring releases and their checks to Dagster, from the project's files."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import dagster as dg
from dagster_dbt import DbtProject

import dataraft_dbt as dr

ASSET = "dataraft/asset"  # in a release's metadata: its name in the lake
CHECK = "dataraft/check"  # in a check's metadata: its name in the contract
OTHER_CHECKS = "other_checks"

_NODE = "dagster_dbt/unique_id"
_EMAIL = re.compile(r"[\w.%+-]+@[\w.-]+\.[A-Za-z]{2,}", re.ASCII)


@dataclass(frozen=True)
class Release:
    """The Dagster asset for the releases of one model."""

    marked: dr.MarkedAsset
    model: dg.AssetKey
    spec: dg.AssetSpec
    checks: list[dg.AssetCheckSpec]


def releases_of(models: dg.AssetsDefinition, project: DbtProject, prefix: str) -> list[Release]:
    """Declare a release for each marked model among some dbt assets."""
    by_node = {spec.metadata.get(_NODE): spec for spec in models.specs}
    marked = dr.marked_assets(project.project_dir, project.manifest_path)
    if not (ours := [one for one in marked if one.node in by_node]):
        raise dr.ConfigError(
            f"No model of {models.op.name} is marked for publication. Give some `meta: "
            "{dataraft: true}` in dbt, and have dbt parse the project again."
        )
    keys = {one.node: dg.AssetKey([prefix, _as_name(one.asset)]) for one in ours}
    _refuse_clashes(models, list(keys.values()))
    # Dagster names a step's outputs by joining the names of assets and checks.
    taken = {key.to_python_identifier() for key in (*models.keys, *keys.values())}
    taken |= {f"{key.to_python_identifier()}_{OTHER_CHECKS}" for key in keys.values()}
    return [_release(one, keys[one.node], by_node[one.node], taken) for one in ours]


def _release(
    marked: dr.MarkedAsset, key: dg.AssetKey, model: dg.AssetSpec, taken: set[str]
) -> Release:
    """Declare one model's release and its checks. A check whose name is `taken` gets none."""
    about = "All other checks, such as `breaking_change`. It also fails if the asset is held."
    checks = [dg.AssetCheckSpec(OTHER_CHECKS, asset=key, description=about)]
    for name in marked.checks:
        about = f"The contract's check `{name}`. A failure of the severity ERROR stops the release."
        check = dg.AssetCheckSpec(
            _as_name(name), asset=key, description=about, metadata={CHECK: name}
        )
        if (output := check.get_python_identifier()) not in taken:
            taken.add(output)
            checks.append(check)
    spec = dg.AssetSpec(
        key,
        deps=[model.key],
        description=f"The current release of `{model.key.to_user_string()}`.",
        metadata={ASSET: marked.asset},
        group_name=model.group_name,
        owners=[marked.owner] if marked.owner and _EMAIL.fullmatch(marked.owner) else None,
        tags={name: tag for name, tag in model.tags.items() if not name.startswith("dagster/")},
        kinds={"dataraft"},
        partitions_def=model.partitions_def,
        # A release is made with its model, so it must be due when the model is.
        automation_condition=model.automation_condition and _with(model.key),
        skippable=True,
    )
    return Release(marked, model.key, spec, checks)


def _with(model: dg.AssetKey) -> dg.AutomationCondition[Any]:
    """Give the condition that holds whenever Dagster's automation requests the model."""
    requested = dg.AutomationCondition.will_be_requested()
    return dg.AutomationCondition.any_deps_match(requested).with_label(f"with {model.path[-1]}")


def _refuse_clashes(models: dg.AssetsDefinition, keys: list[dg.AssetKey]) -> None:
    """Raise if a release has another asset's key, or a model of the same step reads it."""
    read = {dep.asset_key for spec in models.specs for dep in spec.deps}
    seen = set(models.keys)
    for key in keys:
        if key in seen:
            raise dr.ConfigError(
                f"Two assets would have the key {key.to_user_string()}. Give `with_releases` "
                "another `key_prefix`, or the model another `meta.dataraft.asset`."
            )
        if key in read:
            raise dr.ConfigError(
                f"A model of {models.op.name} reads {key.to_user_string()}, which is released only "
                "after all of them are built. Move that model to a `@dbt_assets` of its own."
            )
        seen.add(key)


def _as_name(text: str) -> str:
    """Spell a name with the characters that Dagster allows: `unique(id)` is `unique_id`."""
    return re.sub(r"[^A-Za-z0-9_]+", "_", text).strip("_") or "_"
