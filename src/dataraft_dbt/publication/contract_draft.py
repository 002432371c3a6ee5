"""A first contract for a model: what dbt declares, with what the data suggests as comments."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

from msgspec.structs import replace

from dataraft_dbt.checks.evidence import CheckResult
from dataraft_dbt.checks.runner import run_checks
from dataraft_dbt.checks.subject import Readable, Subject
from dataraft_dbt.checks.suggestions import observe
from dataraft_dbt.contracts.inference import inferred_type
from dataraft_dbt.contracts.model import Column, Contract, Rows, to_data
from dataraft_dbt.contracts.sensitivity import Marks
from dataraft_dbt.dbt.artifacts.manifest import Node
from dataraft_dbt.dbt.builds.build_result import BuildLike, BuildResult
from dataraft_dbt.dbt.builds.compiled_project import Compiled
from dataraft_dbt.dbt.contracts.native_export import portable_contract
from dataraft_dbt.dbt.project import nodes
from dataraft_dbt.display import cell
from dataraft_dbt.documents.yaml_text import write_yaml
from dataraft_dbt.errors import ConfigError, PublicationRefused, log
from dataraft_dbt.lake.lake import LakeLike, given_settings, opened
from dataraft_dbt.publication.refusals.lake_identity import locate_compiled
from dataraft_dbt.publication.request.arguments import Request
from dataraft_dbt.publication.request.asset import Asset, assets_for
from dataraft_dbt.publication.subjects.dbt_session import share_dbt_session
from dataraft_dbt.publication.subjects.examiner import Examiner
from dataraft_dbt.sql.text import folded, folded_among
from dataraft_dbt.sql.types import Field, accepts, declared_types

# These can fail where dbt's test passes: it compares loosely, and reads live tables.
_ON_TRIAL = ("values", "references")


def draft_contract(lake: LakeLike, result: BuildLike, model: str) -> str:
    """Draft a contract that a model's table passes today, and return it as YAML.

    The draft has what dbt declares of the model. What the data suggests, such as a column's range,
    is in comments. No value of a sensitive column is read into it.

    Args:
        lake: The lake, as for `publish`. None takes it from dbt's profile.
        result: A build as for `publish`, or a target folder that has a manifest.
        model: A unique id, or a name that only one node has. Its table must exist.
    """
    [text] = draft_contracts(lake, result, [model]).values()
    return text


def draft_contracts(
    lake: LakeLike,
    result: BuildLike,
    models: Iterable[str] | None = None,
    *,
    select: str | Sequence[str] | None = None,
) -> dict[str, str]:
    """Draft a contract for each of several models, as `draft_contract` does for one.

    Args:
        lake: The lake, as for `publish`. None takes it from dbt's profile.
        result: A build as for `publish`, or a target folder that has a manifest.
        models: Names or unique ids. By default, the models marked with `meta.dataraft`.
        select: A selection in dbt's syntax, in place of `models`.

    Returns:
        Each draft's YAML by its model's name, or `<name>_v<n>` for a version. That is what `{name}`
        stands for in a contract's path.
    """
    lake, compiled = locate_compiled(lake, result)
    config = given_settings(lake)
    where = compiled.build or {"--target": config and config.target}
    return drafts_of(lake, compiled, chosen(compiled, models, select, where))


def chosen(
    compiled: Compiled,
    models: Iterable[str] | None,
    select: str | Sequence[str] | None,
    where: BuildResult | Mapping[str, object],
) -> dict[str, Node]:
    """Choose the nodes to draft, by `{name}`. A selector may name models that aren't marked yet."""
    manifest = compiled.manifest
    if models is not None and select is not None:
        raise ConfigError("Give either the models or a selector, not both.")
    if select is not None:
        models = _selected(compiled, select, where)
    elif models is None:
        models = [node.unique_id for node in nodes.marked_nodes(manifest)]
    found: dict[str, Node] = {}
    listed = dict.fromkeys([models] if isinstance(models, str) else models)
    for asset in assets_for(manifest, Request(models=listed)):
        name = nodes.default_asset(asset.node)
        if (other := found.setdefault(name, asset.node)) is not asset.node:
            raise ConfigError(
                f"{other.unique_id} and {asset.node.unique_id} would share a file. Draft one."
            )
    if not found:
        raise ConfigError("There is no model to draft. Name some, or mark them in `meta.dataraft`.")
    return found


def _selected(
    compiled: Compiled, select: str | Sequence[str], where: BuildResult | Mapping[str, object]
) -> list[str]:
    """Have dbt resolve a selector, and give the tables and views that it names."""
    from dataraft_dbt.dbt.commands.selection import selected_among

    if compiled.project is None:
        raise ConfigError("dbt resolves a selector, and needs its project. Give its folder.")
    tables = [n for n in compiled.manifest.relations if not (n.is_ephemeral or n.is_function)]
    try:
        return sorted(selected_among(tables, compiled.project, select, where))
    except PublicationRefused:
        raise ConfigError("The selector names no table or view. Check it with `dbt ls`.") from None


def drafts_of(lake: LakeLike, compiled: Compiled, models: Mapping[str, Node]) -> dict[str, str]:
    """Draft a contract for each of the nodes, as YAML, under the same keys."""
    with opened(lake) as reading:
        share_dbt_session(reading, compiled)
        examiner = Examiner(reading, compiled)
        return {name: _draft(examiner, compiled, Asset(node)) for name, node in models.items()}


def _draft(examiner: Examiner, compiled: Compiled, asset: Asset) -> str:
    """Draft one contract: what dbt declares and today's rows pass, with suggestions as comments."""
    log.info("Drafting %s", asset.name)
    declared = portable_contract(compiled.manifest, asset.node)
    table = examiner.live(asset)
    subject = examiner.subjects({asset: table}, datetime.now(timezone.utc))[asset]
    marks = table.marks()
    contract, left_out = _fitted(declared, table, marks, subject.dialect.name)
    observed = observe(subject.engine, table)
    obstacles = _obstacles(subject, contract)
    contract = _with_key(contract)
    columns, comments = dict(contract.columns), {}
    for name, column in contract.columns.items():
        comments[name] = list(_offers(contract, name, observed.get(name, {})))
        for key in _ON_TRIAL:
            if check := obstacles.get(f"{name}.{key}"):
                columns[name] = replace(columns[name], **{key: None})
                setting = f"{key}: {json.dumps(to_data(getattr(column, key)))}"
                comments[name].append(f"{setting}  # not yet: {cell(_cause(check))}")
    left_out += [rule.name for rule in contract.rules if rule.name in obstacles]
    rules = tuple(rule for rule in contract.rules if rule.name not in obstacles)
    head = [
        f"Drafted from {cell(asset.node.unique_id)}, {table.rows:,} rows.",
        "A commented key holds today, unless it says otherwise. Keep it only if it must.",
    ]
    if marks.is_incomplete:
        head.append("The model's own contract can't be read, so mark sensitive columns by hand.")
    foot = [f"Not carried over: {cell(item)}. `contract: dbt` runs it." for item in left_out]
    return _as_yaml(replace(contract, columns=columns, rules=rules), head, comments, foot)


def _fitted(
    declared: Contract, table: Readable, marks: Marks, dialect: str
) -> tuple[Contract, list[str]]:
    """Fit what dbt declares to the table's columns, and list the tests of columns that it lacks."""
    present = {folded(field.name) for field in table.fields}
    known = {folded_among(name, present): (name, c) for name, c in declared.columns.items()}
    columns, left_out = {}, []
    for field in table.fields:
        _, column = known.pop(folded(field.name), ("", Column(nullable=True)))
        # dbt holds a table to its `data_type` only under an enforced contract.
        fitting = (t for t in (column.type, inferred_type(field)) if t and _fits(t, field, dialect))
        columns[field.name] = replace(
            column, type=next(fitting, None), required=True, sensitive=marks.covers(field.name)
        )
    for name, column in known.values():
        # dbt tests a member or an expression as a column. As an optional one it would always pass.
        if column.unique or column.values or column.references or not column.nullable:
            left_out.append(f"each test of {name}")
        else:
            columns[name] = replace(column, required=False)
    contract = replace(
        declared,
        version="1.0.0",
        dialect=dialect,
        columns=columns,
        extra_columns="forbid",
        rows=Rows(min=min(table.rows, 1)),
    )
    return contract, left_out


def _fits(declared: str, field: Field, dialect: str) -> bool:
    """Say whether a column has the type that dbt declares for it."""
    return any(accepts(kind, field.data_type) for kind in declared_types(declared, dialect))


def _obstacles(subject: Subject, contract: Contract) -> dict[str, CheckResult]:
    """Try the draft's doubtful checks, and give those that fail or can't run, by name."""
    columns = {
        name: Column(nullable=True, required=False, **{key: getattr(c, key) for key in _ON_TRIAL})
        for name, c in contract.columns.items()
    }
    trial = replace(subject, contract=replace(contract, columns=columns, key=()), current=None)
    failures = run_checks(trial, {}).quality.failures
    return {c.name: c for c in failures if c.status == "error" or c.kind in _ON_TRIAL}


def _cause(check: CheckResult) -> str:
    """Word why a drafted check doesn't pass today."""
    return f"it fails on {check.failed_rows:,} of the rows" if check.failed_rows else check.detail


def _with_key(contract: Contract) -> Contract:
    """Give the contract a key, if it has none: the first columns that are unique and never NULL."""
    if contract.key:
        return contract
    for name, column in contract.columns.items():
        if column.unique and not column.nullable:
            columns = {**contract.columns, name: replace(column, unique=False)}
            return replace(contract, key=(name,), columns=columns)
    filled = {folded(name) for name, column in contract.columns.items() if not column.nullable}
    for rule in contract.rules:
        if rule.unique and rule.severity == "error" and filled.issuperset(map(folded, rule.unique)):
            others = tuple(other for other in contract.rules if other is not rule)
            return replace(contract, key=rule.unique, rules=others)
    return contract


def _offers(contract: Contract, name: str, observed: dict[str, Any]) -> Iterator[str]:
    """Word what was observed of a column as lines that the contract's author could adopt."""
    column = contract.columns[name]
    is_key = [folded(part) for part in contract.key] == [folded(name)]
    for key, value in observed.items():
        if key == "nullable" and column.nullable:
            yield "observed no NULL: remove `nullable` to forbid it"
        elif key != "nullable" and key not in to_data(column) and not (key == "unique" and is_key):
            yield f"{key}: {json.dumps(value)}"


def _as_yaml(
    contract: Contract, head: list[str], comments: dict[str, list[str]], foot: list[str]
) -> str:
    """Write the draft as YAML, with comments at its head, beside its columns, and at its foot."""
    data = to_data(contract) | {"dialect": contract.dialect}
    columns = data.pop("columns")
    first = {k: data.pop(k) for k in ("version", "owner", "description", "dialect") if k in data}
    lines = [f"# {comment}" for comment in head]
    lines += [write_yaml(first, block=True).rstrip("\n"), "columns:"]
    for name, settings in columns.items():
        block = write_yaml({name: settings or None}, block=True).replace(": null\n", ":\n")
        lines += [f"  {line}" for line in block.rstrip("\n").split("\n")]
        lines += [f"    # {comment}" for comment in comments[name]]
    lines += [write_yaml(data, block=True).rstrip("\n")] if data else []
    lines += [f"# {comment}" for comment in foot]
    return "\n".join(lines) + "\n"
