"""A first contract for a model: what dbt declares, with what was merely observed as comments."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from dataraft_dbt.checks.observing import observe
from dataraft_dbt.contracts.inference import inferred_type
from dataraft_dbt.contracts.model import Column, Contract, Rows, to_data
from dataraft_dbt.dbt.manifest import Manifest
from dataraft_dbt.dbt.portable import portable_contract
from dataraft_dbt.display import cell
from dataraft_dbt.documents.yaml_text import write_yaml
from dataraft_dbt.lake.lake import opened
from dataraft_dbt.publication.dbt_session import reach_sources
from dataraft_dbt.publication.defining import resolve_models
from dataraft_dbt.publication.dry_run import live_member, read_project, with_settings
from dataraft_dbt.publication.request import Item
from dataraft_dbt.publication.sensitivity import ProjectMarks
from dataraft_dbt.sql.text import folded, folded_among


def draft_contract(lake: Any, result: Any, model: str) -> str:
    """The YAML of a native contract for a model whose relation exists."""
    return draft_from_manifest(lake, *read_project(result), model)


def draft_from_manifest(lake: Any, manifest: Manifest, project: Path | None, name: str) -> str:
    [model] = resolve_models(manifest, [Item(name)])
    node = model.node
    with opened(with_settings(lake, project)) as reading:
        reach_sources(reading, manifest, project)
        marks = ProjectMarks(reading, manifest, project)
        table = live_member(reading, manifest, model, None, marks).readable()
        dialect = reading.engine.dialect.name
        observed = observe(reading.engine, table)
    declared = portable_contract(manifest, node)
    present = {folded(field.name) for field in table.fields}
    known = {folded_among(name, present): column for name, column in declared.columns.items()}
    columns = {}
    for field in table.fields:
        column = known.pop(folded(field.name), Column(nullable=True))
        columns[field.name] = replace(
            column, type=column.type or inferred_type(field), required=True
        )
    # dbt describes these, but the table lacks them.
    columns |= {name: replace(column, required=False) for name, column in known.items()}
    left_out = [rule.name for rule in declared.rules if rule.unsupported]
    contract = replace(
        declared,
        version="1.0.0",
        dialect=dialect,
        columns=columns,
        extra_columns="forbid",
        rows=Rows(min=min(table.rows, 1)),
        rules=tuple(rule for rule in declared.rules if not rule.unsupported),
    )
    return _with_comments(contract, observed, left_out, f"{node.unique_id}, {table.rows:,} rows")


def _with_comments(
    contract: Contract, observed: dict[str, dict[str, Any]], left_out: list[str], origin: str
) -> str:
    data = to_data(contract) | {"dialect": contract.dialect}
    columns = data.pop("columns")
    head = {
        key: data.pop(key) for key in ("version", "owner", "description", "dialect") if key in data
    }
    lines = [
        f"# Drafted from {cell(origin)}.",
        "# A commented key holds today. Keep it only if it must.",
    ]
    lines += [write_yaml(head, block=True).rstrip("\n"), "columns:"]
    for name, settings in columns.items():
        block = write_yaml({name: settings or None}, block=True).replace(": null\n", ":\n")
        lines += [f"  {line}" for line in block.rstrip("\n").split("\n")]
        for key, value in observed.get(name, {}).items():
            if key == "nullable" and settings.get(key):
                lines.append("    # observed no NULL: remove `nullable` to forbid it")
            elif key != "nullable" and key not in settings:
                lines.append(f"    # {key}: {json.dumps(value)}")
    lines += [write_yaml(data, block=True).rstrip("\n")] if data else []
    lines += [f"# Not carried over: {cell(item)}. `contract: dbt` runs it." for item in left_out]
    return "\n".join(lines) + "\n"
