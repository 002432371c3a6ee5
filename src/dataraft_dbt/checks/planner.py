"""The checks that a contract asks of a table, each under its name."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.checks import bounds_text, columns, drift, keys, sql_rules
from dataraft_dbt.checks.nested import find_member, member_checks, nested_rule
from dataraft_dbt.checks.probe import Finding, Probe, decided, verdict
from dataraft_dbt.checks.python_rules import python_check
from dataraft_dbt.checks.subject import Readable, Subject, matching
from dataraft_dbt.contracts.combination import Combined, free_name, parts_of
from dataraft_dbt.contracts.model import (
    EMPTIED,
    LIMITS,
    SAFEGUARDS,
    Column,
    Contract,
    DbtTest,
    PythonCheck,
    Reference,
    Rule,
)
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.text import folded, folded_among
from dataraft_dbt.sql.types import Field


class Planned(Struct, frozen=True):
    """A named check whose probe isn't built yet.

    `build` raises `ContractError` if the check can't be put to this table.

    `about` tells it from another contract's check of the same name and kind.
    """

    name: str
    kind: str
    build: Callable[[], Probe]
    severity: str = "error"
    tolerate: int | str | None = None
    about: object = None
    is_advisory: bool = False  # it only warns, even if it can't run


def plan(subject: Subject) -> list[Planned]:
    """List all the checks for a table: its contract's, and the built-in safeguards."""
    planned, taken = [], set(SAFEGUARDS)
    for check in _contract_checks(subject, subject.contract) if subject.contract else ():
        # A rule may be named like a built-in check, such as `key`. A waiver must find just one.
        is_rule = isinstance(check.about, Rule)
        planned.append(
            replace(check, name=free_name(check.name, "rule", taken)) if is_rule else check
        )
        taken.add(folded(planned[-1].name))
    if current := subject.current:
        if current.contract or subject.contract:
            gate = partial(drift.breaking_change, subject, current)
            planned.append(Planned("breaking_change", "breaking_change", gate))
        gate = partial(drift.schema_change, subject, current)
        planned.append(Planned("schema_change", "schema_change", gate, "warn"))
    if subject.earlier and subject.earlier.rows and not subject.this.rows:
        planned.append(Planned(EMPTIED, EMPTIED, partial(drift.emptied, subject.earlier), "warn"))
    return planned


def foreseen_checks(contract: Contract) -> list[str]:
    """Name the checks that a contract would run on a table with just the columns it declares."""
    names = (name for part in parts_of(contract) for name, c in part.columns.items() if not c.regex)
    fields = tuple({folded(name): Field(name, "varchar") for name in names}.values())
    table = Readable(sql=None, label="", fields=fields, rows=0)
    unused: Any = None  # only building a probe needs a database
    subject = Subject(
        engine=unused, this=table, contract=contract, asset=unused, frozen={}, now=unused
    )
    checks = plan(subject)
    return [one.name for one in checks if not (isinstance(one.about, Rule) and one.about.note)]


def _checks_of_all(subject: Subject, parts: Sequence[Contract]) -> Iterator[Planned]:
    """Yield the checks of several contracts, each judged as if it stood alone.

    What several of them ask for becomes one check.
    """
    alike: dict[str, list[Planned]] = {}
    for position, part in enumerate(parts, 1):
        for check in _contract_checks(replace(subject, contract=part), part):
            first = alike.get(folded(check.name), [check])[0]
            if (first.kind, first.about) != (check.kind, check.about):
                check = replace(check, name=free_name(check.name, position, alike))
            alike.setdefault(folded(check.name), []).append(check)
    for same in alike.values():
        checks = [check for check in same if not check.is_advisory] or same
        yield replace(checks[0], build=partial(_worst_of, checks))


def _worst_of(checks: Sequence[Planned]) -> Probe:
    """Make one probe of several checks, which gives the worst of their findings."""
    probes = [check.build() for check in checks]

    def judge(*values: Any) -> Finding:
        rest = iter(values)
        findings = [probe.judge(*islice(rest, len(probe.aggregates))) for probe in probes]
        worst = max(findings, key=lambda found: (found.status == "failed", found.failed_rows or 0))
        return replace(worst, figures={k: v for one in findings for k, v in one.figures.items()})

    aggregates = tuple(sql for probe in probes for sql in probe.aggregates)
    finders = [probe.failing for probe in probes if probe.failing]
    failing = (lambda: [rows for find in finders for rows in find()]) if finders else None
    counts = {sql: count for probe in probes for sql, count in probe.row_counts.items()}
    return replace(
        probes[0], aggregates=aggregates, row_counts=counts, judge=judge, failing=failing
    )


def _contract_checks(subject: Subject, contract: Contract) -> Iterator[Planned]:
    """Yield the checks of a contract, whether it is single or combined."""
    if isinstance(contract, Combined):
        yield from _checks_of_all(subject, contract.parts)
        return
    for check in _checks_of_one(subject, contract):
        yield replace(check, is_advisory=check.name in contract._advisory)


def _checks_of_one(subject: Subject, contract: Contract) -> Iterator[Planned]:
    """Yield a single contract's checks: of its columns, of the table, and of its rules."""
    declared = set(map(folded, contract.columns))
    for name, column in contract.columns.items():
        fields = matching(subject.this, name, column)
        if not column.regex:  # `ä` can't stand in for `Ä` if the contract asks for both
            fields = [f for f in fields if folded_among(f.name, declared) == folded(name)]
        if not fields and not column.regex and (member := find_member(subject.this, name)):
            for kind, build in member_checks(subject, member, column):
                yield Planned(f"{name}.{kind}", kind, build)
        elif column.required:
            yield Planned(f"{name}.exists", "exists", partial(columns.exists, name, fields))
        for field in fields:
            for kind, build in _column_checks(subject, field, column):
                yield Planned(f"{field.name if column.regex else name}.{kind}", kind, build)
    dated_by = contract.freshness and folded(contract.freshness.column)
    about = {"key": set(map(folded, contract.key)), "freshness": dated_by}
    for kind, build in _table_checks(subject, contract):
        yield Planned(kind, kind, build, about=about.get(kind))
    optional = [name for name, column in contract.columns.items() if not column.required]
    absent = {folded(name) for name in optional if not subject.this.find(name)}
    for written in contract.rules:
        for rule in _on_present_columns(subject, written, absent):
            build = partial(_stated_rule, subject, rule)
            yield Planned(rule.name, rule.kind, build, rule.severity, rule.tolerate, about=rule)


def _on_present_columns(subject: Subject, rule: Rule, absent: set[str]) -> Iterator[Rule]:
    """Yield a rule once for each column that its pattern matches, but not for absent ones."""
    code = rule._code if isinstance(rule._code, PythonCheck) else None
    name = rule.column or (code.columns[0] if code and code.columns else None)
    if rule.unique:
        if present := tuple(column for column in rule.unique if folded(column) not in absent):
            yield replace(rule, unique=present)
    elif name is not None and rule.regex:
        for field in matching(subject.this, name, Column(regex=True)):
            yield replace(
                rule,
                name=f"{field.name}.{rule.name.removeprefix(f'{name}.')}",
                column=rule.column and field.name,
                regex=False,
                _code=code and replace(code, columns=(field.name,)),
            )
    elif name is None or folded(name) not in absent:
        yield rule


Builders = Iterator[tuple[str, Callable[[], Probe]]]


def _column_checks(subject: Subject, field: Field, column: Column) -> Builders:
    """Yield the kind and the builder of each check that a column's declaration asks for."""
    if column.type is not None:
        yield "type", partial(columns.has_type, subject, field, column.type)
    if not column.nullable:
        yield "not_null", partial(columns.not_null, subject, field.name)
    for key in LIMITS:
        if (limit := getattr(column, key)) is not None:
            yield key, partial(columns.within, subject, field.name, key, limit)
    if column.unique:
        nulls = "collide" if column.nulls_collide else "pass"
        yield "unique", partial(keys.unique, subject, [field.name], nulls=nulls)
    if column.references is not None:
        asset, _, target = column.references.partition(".")
        reference = Reference(columns=[field.name], asset=asset, to=[target])
        yield "references", partial(keys.references, subject, reference)


def _table_checks(subject: Subject, contract: Contract) -> Builders:
    """Yield the kind and the builder of each check of the table as a whole."""
    rows, limits = subject.this.rows, contract.rows
    if contract.extra_columns == "forbid":
        yield "extra_columns", partial(columns.no_extra_columns, subject)
    if contract.ordered:
        yield "ordered", partial(columns.in_order, subject, contract)
    if contract.key:
        yield "key", partial(_key, subject, contract.key)
    if limits.min > 0:
        enough = verdict(rows >= limits.min, f"{rows:,} rows, and the least is {limits.min:,}")
        yield "rows.min", partial(decided, enough)
    if limits.max is not None:
        few = verdict(rows <= limits.max, f"{rows:,} rows, and the most is {limits.max:,}")
        yield "rows.max", partial(decided, few)
    if limits.max_change is not None:
        yield "rows.max_change", partial(drift.row_change, subject, limits.max_change)
    if contract.freshness:
        yield "freshness", partial(drift.freshness, subject, contract.freshness)


def _key(subject: Subject, key: Sequence[str]) -> Probe:
    """Make the check that the contract's key is unique and never NULL."""
    probe = keys.unique(subject, key, nulls="fail")
    return bounds_text.stating(probe, lambda: f"the key is ({', '.join(key)})")


def _stated_rule(subject: Subject, rule: Rule) -> Probe:
    """Make a rule's check, which states its bound when it fails."""
    probe = _rule_probe(subject, rule)
    return bounds_text.stating(probe, partial(bounds_text.of_rule, subject, rule, probe))


def _rule_probe(subject: Subject, rule: Rule) -> Probe:
    """Make the probe for a rule of any kind."""
    if isinstance(rule._code, PythonCheck):
        kind = rule.column and subject.this.field(rule.column).data_type.name
        if kind not in rule._code.sql_types:
            return python_check(subject, rule._code)
    if isinstance(rule._code, DbtTest):
        from dataraft_dbt.checks.dbt_tests import dbt_test

        return dbt_test(subject, rule, rule._code)
    if rule.path is not None or rule.type or rule.unique_items:
        return nested_rule(subject, rule)
    if rule.unique:
        nulls = "collide" if rule.nulls_collide else "pass"
        return keys.unique(subject, rule.unique, nulls=nulls, nan=rule.nan)
    if rule.references:
        return keys.references(subject, rule.references)
    if rule.note is not None:
        return decided(Finding(status="not_enforced", detail=rule.note))
    if rule.kind in _BY_KIND:
        return _BY_KIND[rule.kind](subject, rule)
    cause = rule.unsupported or "this contract only describes it, and its code is elsewhere"
    raise ContractError(f"{cause.rstrip('.')}. Replace the rule, or waive it.")


_BY_KIND = {
    "check": sql_rules.check,
    "query": sql_rules.query,
    "measure": sql_rules.measure,
    "column": columns.column_rule,
    "null_share": drift.null_share,
}
