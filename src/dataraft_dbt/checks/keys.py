"""Checks across rows: keys that may not repeat, and keys that must occur elsewhere."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from dataraft_dbt.checks.carry_over import is_proved, proof_of
from dataraft_dbt.checks.columns import conditions
from dataraft_dbt.checks.failing_rows import joinable, numbered
from dataraft_dbt.checks.probe import Failing, Finding, Inputs, Probe, RowCount, counted
from dataraft_dbt.checks.subject import SharedRows, Subject
from dataraft_dbt.contracts.model import Reference
from dataraft_dbt.engines.abilities import ProvesKeys
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.dialect import EQUAL_IS_IDENTICAL
from dataraft_dbt.sql.text import unused_name
from dataraft_dbt.sql.types import NUMBERS, TEXTS, TIMESTAMPS, Field

_FEW_ROWS = 10_000
_PLAIN = EQUAL_IS_IDENTICAL | TEXTS  # `=` holds between the values that GROUP BY puts together
_COMPARABLE = (NUMBERS, TEXTS, TIMESTAMPS | {"date"})


def unique(subject: Subject, names: Sequence[str], *, nulls: str, nan: str | None = None) -> Probe:
    """Make the check that no two rows have the same values in these columns.

    `nulls` says what a row with a NULL in them does: `pass`, `fail`, or `collide` with another.
    """
    fields = [subject.this.field(name) for name in names]
    columns = tuple(field.name for field in fields)
    values = [conditions(subject, name, nan).value() for name in columns]
    has_null = " or ".join(f"{value} is null" for value in values)
    kinds = [field.data_type for field in fields]
    identities = tuple(map(subject.dialect.identity, values, kinds))
    key = ", ".join(identities)
    window = f"partition by {', '.join(map(subject.dialect.window_key, identities, kinds))}"
    compared = subject.source + ("" if nulls == "collide" else f" where not ({has_null})")
    inputs, nulls_counted = Inputs(columns), f"count(case when {has_null} then 1 end)"

    def judge(with_null: int) -> Finding:
        repeated, shared = 0, subject.shared
        proof = None if with_null else proof_of(subject, f"unique: {key}", inputs)
        if shared and is_proved(subject, proof) and _adds_no_repeat(subject, shared, key):
            return Finding(status="passed", failed_rows=0, proof=proof, carried_rows=shared.rows)
        is_worth_a_shortcut = not with_null and subject.this.rows > _FEW_ROWS
        engine, table = subject.engine, subject.this.table
        if not (
            is_worth_a_shortcut
            and isinstance(engine, ProvesKeys)
            and engine.proves_unique(table, fields)
        ):
            # Unlike count(distinct), grouping spills to disk.
            n = unused_name("n", columns)
            groups = f"select count(*) as {n} from {compared} group by {key} having count(*) > 1"
            [(repeated,)] = engine.rows(f"select coalesce(sum({n}), 0) from ({groups}) as g")
        missing = with_null if nulls == "fail" else 0
        counts = [(repeated, "under a repeated key"), (missing, "with a NULL in the key")]
        detail = ", ".join(f"{int(count):,} {what}" for count, what in counts if count)
        failed = repeated + missing
        found = counted(failed, sample(bool(repeated)) if failed else None, detail)
        return found if repeated else replace(found, proof=proof)

    def sample(are_repeats: bool) -> str | None:
        if not are_repeats:
            return subject.sample_sql(columns, has_null)
        shown = subject.dialect.quote_all(subject.shown(columns))
        times = unused_name("times", subject.shown(columns))
        counted_rows = f"select {shown}, count(*) over ({window}) as {times} from {compared}"
        return f"select {shown} from ({counted_rows}) as this where {times} > 1" if shown else None

    def failing() -> list[Failing]:
        if nulls != "collide" and all(kind.name in _PLAIN for kind in kinds):
            groups = (
                f"select {numbered(identities)} from {compared} group by {key} having count(*) > 1"
            )
            repeats = Failing(values=identities, among=groups)
        else:
            texts = joinable(subject.dialect, values, kinds)
            names = [f"v{place}" for place in range(len(texts))]
            listed = numbered(texts)
            rows = f"select {listed}, count(*) over ({window}) as n from {compared}"
            groups = f"select distinct {', '.join(names)} from ({rows}) as k where n > 1"
            repeats = Failing(values=texts, among=groups)
        return [repeats, Failing(has_null)] if nulls == "fail" else [repeats]

    return Probe(
        aggregates=(nulls_counted,),
        row_counts={nulls_counted: RowCount(inputs)},
        judge=judge,
        columns=columns,
        across_rows=True,
        failing=failing,
    )


def _adds_no_repeat(subject: Subject, shared: SharedRows, key: str) -> bool:
    """Say whether the new rows repeat no key, given that the shared rows repeat none.

    Gives False, without looking, if there are so many new rows that a full check is as cheap.
    """
    if shared.others is None:
        return True
    return shared.rows > 0.8 * subject.this.rows and not subject.engine.rows(
        f"select 1 from {subject.source} where ({key}) in (select {key} from {shared.others} as t) "
        f"group by {key} having count(*) > 1 limit 1"
    )


def references(subject: Subject, reference: Reference) -> Probe:
    """Make the check that each row's columns occur together in another asset."""
    other = subject.asset(reference.asset)
    pairs = [
        (subject.this.field(name), other.field(target))
        for name, target in zip(reference.columns, reference.to, strict=True)
    ]
    columns = tuple(ours.name for ours, _ in pairs)
    present = " and ".join(f"{conditions(subject, name).value()} is not null" for name in columns)
    equal = " and ".join(_equal(subject, ours, theirs) for ours, theirs in pairs)
    orphan = f"{present} and not exists (select 1 from {other.table} as other where {equal})"

    def judge() -> Finding:
        [(count,)] = subject.engine.rows(f"select count(*) from {subject.source} where {orphan}")
        detail = f"not in {reference.asset}.{', '.join(reference.to)}"
        return counted(count, subject.sample_sql(columns, orphan), detail)

    def failing() -> list[Failing]:
        dialect, fields = subject.dialect, [ours for ours, _ in pairs]
        texts = joinable(dialect, map(dialect.quote, columns), (f.data_type for f in fields))
        orphans = f"select distinct {numbered(texts)} from {subject.source} where {orphan}"
        return [Failing(values=texts, among=orphans)]

    return Probe(judge=judge, columns=columns, reads=(other.label,), failing=failing)


def _equal(subject: Subject, ours: Field, theirs: Field) -> str:
    """Give the condition that our column equals the other asset's. Refuse unlike types."""
    kinds = {ours.data_type.name, theirs.data_type.name}
    # An engine would cast one side, and find the text '007' among the numbers.
    if len(kinds) > 1 and not any(kinds <= family for family in _COMPARABLE):
        raise ContractError(
            f"{ours.name} is {ours.type}, but {theirs.name} is {theirs.type}. Give them one type."
        )
    dialect = subject.dialect
    left = dialect.identity(f"this.{dialect.quote(ours.name)}", ours.data_type)
    return f"{left} = {dialect.identity(f'other.{dialect.quote(theirs.name)}', theirs.data_type)}"
