"""What dbt declares of a model, in native terms, for a contract file that needs no dbt."""

from __future__ import annotations

import re
from typing import Any

from dataraft_dbt.contracts.model import Column, Contract, Reference, Rows, Rule
from dataraft_dbt.dbt.artifacts.manifest import Manifest, Node
from dataraft_dbt.dbt.contracts.inherited_marks import MetaMarks
from dataraft_dbt.dbt.contracts.model_contract import declared_type, is_plain
from dataraft_dbt.dbt.project import nodes
from dataraft_dbt.dbt.project.data_tests import only_warns
from dataraft_dbt.dbt.project.nodes import declared_constraints
from dataraft_dbt.sql.text import folded, plain_name


def portable_contract(manifest: Manifest, node: Node) -> Contract:
    """Make a contract that needs no dbt from a model's columns, constraints and tests.

    A test or constraint that has no native form becomes an `unsupported` rule.
    """
    marks = MetaMarks(manifest).of(node)
    columns: dict[str, dict[str, Any]] = {
        folded(plain_name(name)): {
            "type": declared_type(column.data_type, manifest.adapter)[0],
            "nullable": True,
            "sensitive": marks.covers(name),
            "description": (column.description or "").strip() or None,
        }
        for name, column in node.columns.items()
    }
    key, rules, left_out = _from_dbt(manifest, node, columns)
    for settings in columns.values():
        # dbt lets a column be described and yet absent.
        settings["required"] = (
            node.contract.enforced
            or any(settings.get(key) for key in ("type", "unique", "values", "references"))
            or not settings["nullable"]
        )
    reason = "only dbt can run this; write it as a `check` or `query`"
    return Contract(
        owner=nodes.owner(manifest, node),
        description=(node.description or "").strip() or None,
        columns={
            plain_name(name): Column(**columns[folded(plain_name(name))]) for name in node.columns
        },
        key=key,
        extra_columns="forbid" if node.contract.enforced else "allow",
        rows=Rows(min=0),
        rules=[*rules, *(Rule(name=name, unsupported=reason) for name in left_out)],
    )


def _from_dbt(
    manifest: Manifest, node: Node, columns: dict[str, dict[str, Any]]
) -> tuple[tuple[str, ...], list[Rule], list[str]]:
    """Fill `columns` in from the node's constraints and tests.

    Returns the key, the rules, and the names of what has no native form.
    """
    key: tuple[str, ...] = ()
    rules, left_out = [], []
    for number, (constraint, names) in enumerate(declared_constraints(node), 1):
        label = f"{constraint.type} constraint {number}"
        if not columns.keys() >= {folded(name) for name in names}:
            left_out.append(label)
        elif constraint.type in ("not_null", "primary_key"):
            key = names if constraint.type == "primary_key" else key
            for name in names:
                columns[folded(name)]["nullable"] = False
        elif constraint.type == "unique":
            rules.append(Rule(name=label, unique=names))
        else:
            left_out.append(label)
    for label, test in nodes.label_tests(manifest.tests_by_node.get(node.unique_id, [])).items():
        name = plain_name(test.column_name or "")
        settings = _test_settings(manifest, node, test) if folded(name) in columns else None
        if settings is None:
            left_out.append(label)
        elif not only_warns(test):
            columns[folded(name)] |= settings
        else:
            rules.append(_warning_rule(label, name, settings))
    return key, rules, left_out


def _test_settings(manifest: Manifest, node: Node, test: Node) -> dict[str, Any] | None:
    """Give the column's keys that say exactly what a dbt test does, or None if there are none."""
    if (generic := test.test_metadata) is None or not is_plain(test):
        return None
    arguments = generic.kwargs.get("arguments") or generic.kwargs
    if generic.name in ("not_null", "unique"):
        return {"nullable": False} if generic.name == "not_null" else {"unique": True}
    if generic.name == "accepted_values" and isinstance(values := arguments.get("values"), list):
        is_literal = all(value is not None and "{{" not in str(value) for value in values)
        if arguments.get("quote") is False:  # then dbt takes each value as SQL
            is_literal &= all(re.fullmatch(r"-?[\d.]+|True|False", str(value)) for value in values)
        # dbt puts a value between quotes as it is, so users double the quotes within it.
        meant = [value.replace("''", "'") if isinstance(value, str) else value for value in values]
        return {"values": meant} if is_literal else None
    parents = [key for key in test.depends_on.nodes if key != node.unique_id] or [node.unique_id]
    target = plain_name(str(arguments.get("field")))
    if (
        generic.name == "relationships"
        and parents[0] in manifest.nodes
        and re.fullmatch(r"[\w ]+", target)
    ):
        return {"references": f"{nodes.asset_of(manifest.nodes[parents[0]])}.{target}"}
    return None


def _warning_rule(label: str, name: str, settings: dict[str, Any]) -> Rule:
    """Make a rule with the severity `warn` from the column keys that a test stands for."""
    if "references" in settings:
        asset, _, target = settings["references"].partition(".")
        kind: dict[str, Any] = {"references": Reference(columns=[name], asset=asset, to=[target])}
    else:
        kind = {"unique": [name]} if "unique" in settings else {"column": name, **settings}
    return Rule(name=label, severity="warn", **kind)
