"""Checks of the values inside a struct, list, map or JSON column. They count the rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from dataraft_dbt.checks import bounds_text
from dataraft_dbt.checks.columns import allowed_types
from dataraft_dbt.checks.limits import ColumnConditions
from dataraft_dbt.checks.literals import is_compared_as_text, number
from dataraft_dbt.checks.probe import Probe, decided, row_probe, verdict
from dataraft_dbt.checks.subject import Readable, Subject
from dataraft_dbt.contracts.model import ITEMS, KEYS, LIMITS, VALUES, Column, Length, Rule
from dataraft_dbt.contracts.quantities import moment
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.dialect import JsonSql
from dataraft_dbt.sql.text import folded, unused_name
from dataraft_dbt.sql.types import (
    INTEGERS,
    NUMBERS,
    TIMESTAMPS,
    DataType,
    Field,
    accepts,
)

_JSON = ("json", "jsonb")


class _WrongShape(Exception):
    """The column's type alone breaks the rule."""


def nested_rule(subject: Subject, rule: Rule) -> Probe:
    """Make the check of a rule on the values at a path inside a column."""
    field = subject.this.field(rule.column or "")
    try:
        failing = _Descent(subject, rule).failing(
            subject.dialect.quote(field.name), field.data_type, rule.path or ()
        )
    except _WrongShape as fault:
        return decided(verdict(False, str(fault)), field.name)
    if failing is None:
        return decided(verdict(True, ""), field.name)
    return row_probe(subject, failing, [field.name])


class _Descent:
    """Follows a rule's path into a column, and writes the condition under which a row fails."""

    def __init__(self, subject: Subject, rule: Rule) -> None:
        self._subject, self._dialect, self._rule = subject, subject.dialect, rule
        self._limits = {k: getattr(rule, k) for k in LIMITS if getattr(rule, k) is not None}

    def failing(self, value: str, kind: DataType, path: Sequence[str]) -> str | None:
        """Give the condition under which a row fails, or None if the types alone pass it."""
        if not path:
            faults = self._json_faults(value) if kind.name in _JSON else self._faults(value, kind)
            return " or ".join(faults) or None
        inner, inner_kind, present = self._step(value, kind, path[0])
        if path[0] not in (ITEMS, KEYS, VALUES):
            failing = self.failing(inner, inner_kind, path[1:])
            return failing and f"({present} and ({failing}))"
        item = self._alias(len(path))
        failing = self.failing(item, inner_kind, path[1:])
        return failing and self._dialect.any_item(inner, item, failing)

    def _json(self) -> JsonSql:
        """Give the engine's SQL for JSON, or raise `ContractError` if it has none."""
        if self._dialect.json is None:
            name = self._dialect.name
            raise ContractError(f"a rule can't look inside JSON on {name}. Write it as a SQL rule.")
        return self._dialect.json

    def _step(self, value: str, kind: DataType, step: str) -> tuple[str, DataType, str]:
        """Follow one step of the path into a value.

        Returns SQL for the member or the list of items, its type, and the condition that its parent
        exists.
        """
        present = f"{value} is not null"
        if kind.name in _JSON:
            json = self._json()
            many = {ITEMS: json.items, KEYS: json.keys, VALUES: json.values}.get(step)
            inner = many.format(value) if many else json.member_named(value, step)
            return inner, kind, f"{json.kind.format(value)} is not null"
        if kind.name == "list" and step == ITEMS:
            return value, kind.members[0][1], present
        if kind.name == "map" and step in (KEYS, VALUES):
            function = "map_keys" if step == KEYS else "map_values"
            return f"{function}({value})", kind.members[1 if step == VALUES else 0][1], present
        if kind.name == "map" and step != ITEMS:
            return (
                self._dialect.map_value(value, self._dialect.literal(step)),
                kind.members[1][1],
                present,
            )
        for name, member in kind.members if kind.name == "struct" else ():
            if folded(name) == folded(step):
                return f"({value}).{self._dialect.quote(name)}", member, present
        raise _WrongShape(f"{kind} has no {'items' if step == ITEMS else repr(step)}")

    def _faults(self, value: str, kind: DataType) -> Iterator[str]:
        """Yield the conditions under which a typed value breaks the rule."""
        if self._rule.type:
            fitting = [declared for declared in self._declared() if accepts(declared, kind)]
            if not fitting:
                raise _WrongShape(f"the contract says {self._rule.type}, and it is {kind}")
            if kind == DataType("varchar") and all(one.parameters for one in fitting):
                longest = max(int(one.parameters[0]) for one in fitting)
                yield self._breaks(value, "varchar", "length", Length(max=longest))
        if not self._rule.nullable:
            yield f"{value} is null"
        if self._rule.unique_items:
            self._step(value, kind, ITEMS)
            yield self._repeats(value)
        for key, limit in self._limits.items():
            if key == "length" and kind.name in ("struct", "map"):
                yield self._wrong_size(self._member_count(value, kind), limit)
            elif key in ("pattern", "search") and not is_compared_as_text(kind):
                yield self._breaks(self._dialect.text(value, kind), "varchar", key, limit)
            else:
                yield self._breaks(value, str(kind), key, limit)

    def _json_faults(self, value: str) -> Iterator[str]:
        """Yield the conditions under which a JSON value breaks the rule."""
        json = self._json()
        kind, items = json.kind.format(value), json.items.format(value)
        if self._rule.type:
            fits = dict.fromkeys(self._json_fits(value, one) for one in self._declared())
            yield f"({kind} is not null and not coalesce({' or '.join(fits)}, false))"
        if not self._rule.nullable:
            yield f"{kind} is null"
        if self._rule.unique_items:
            yield self._repeats(items)
        for key, limit in self._limits.items():
            as_type = _json_comparison(key, limit)
            scalar = json.converted(value, as_type)
            if key == "length":
                count = self._dialect.items
                size = (
                    f"case {kind} when 'array' then {count(items)} when 'object' then "
                    f"{count(json.keys.format(value))} else length({scalar}) end"
                )
                yield self._wrong_size(size, limit)
            else:
                yield self._breaks(scalar, as_type, key, limit)
                if key != "excluded" and as_type != "varchar":
                    yield f"({kind} is not null and {scalar} is null)"

    def _json_fits(self, value: str, declared: DataType) -> str:
        """Give the condition that a JSON value is of the declared type."""
        json, name = self._json(), declared.name
        kind = json.kind.format(value)
        if name in _JSON:
            return "true"
        if name in INTEGERS | {"integer"}:
            return f"({kind} = 'number' and {json.converted(value, 'double')} % 1 = 0)"
        if name in TIMESTAMPS | {"date", "time", "timetz", "uuid"}:
            return f"({kind} = 'string' and {json.converted(value, name)} is not null)"
        if name in ("varchar", "char") and declared.parameters:
            text = json.converted(value, "varchar")
            return f"({kind} = 'string' and length({text}) <= {declared.parameters[0]})"
        words = dict.fromkeys([*NUMBERS, "number"], "number") | {"boolean": "boolean"}
        words |= {"list": "array", "struct": "object", "map": "object", "variant": "object"}
        return f"{kind} = '{words.get(name, 'string')}'"

    def _declared(self) -> tuple[DataType, ...]:
        """List the types that the rule's `type` allows."""
        return allowed_types(self._subject, self._rule.type or "")

    def _breaks(self, value: str, as_type: str, key: str, limit: Any) -> str:
        """Give the condition that an expression of this type breaks one limit."""
        field = Field(self._rule.name, as_type)
        return ColumnConditions(self._dialect, field, "invalid", value).breaks(key, limit)

    def _wrong_size(self, size: str, length: Length) -> str:
        """Give the condition that a size is outside the rule's `length`."""
        ends = [("min", length.min), ("max", length.max)]
        broken = [self._breaks(size, "bigint", key, end) for key, end in ends if end is not None]
        if not broken:
            raise ContractError("`length` has no bound. Give it `min` or `max`.")
        return " or ".join(broken)

    def _member_count(self, value: str, kind: DataType) -> str:
        """Give SQL for the number of a map's entries, or of a struct's members that aren't NULL."""
        if kind.name == "map":
            return f"cardinality({value})"
        # A struct always has every member, so NULL is its only way to leave one out.
        held = [
            f"case when ({value}).{self._dialect.quote(n)} is null then 0 else 1 end"
            for n, _ in kind.members
        ]
        return f"case when {value} is not null then {' + '.join(held)} end"

    def _repeats(self, items: str) -> str:
        """Give the condition that a list holds an item twice."""
        return self._dialect.repeats_item(items, self._alias(0))

    def _alias(self, depth: int) -> str:
        """Name the items of a list at this depth, with a name that no column has."""
        return unused_name(f"item{depth}", [field.name for field in self._subject.this.fields])


def _json_comparison(key: str, limit: Any) -> str:
    """Choose the type as which a JSON value is compared with a limit, from the limit's form."""
    if key in ("pattern", "search", "length"):
        return "varchar"
    if key in ("values", "excluded"):
        return "double" if all(type(one) in (int, float) for one in limit) else "varchar"
    for as_type, parse in [("double", number), ("timestamptz", moment)]:
        try:
            parse(str(limit))
        except ContractError:
            continue
        return as_type
    return "varchar"


def find_member(table: Readable, name: str) -> tuple[str, list[str]] | None:
    """Resolve a dotted name to a column and a path inside it, or give None.

    The path passes through lists, and JSON may hold any member.
    """
    first, *steps = name.split(".")
    if not steps or not (field := table.find(first)):
        return None
    kind, path = field.data_type, []
    for position, step in enumerate(steps):
        while kind.name == "list":
            kind = kind.members[0][1]
            path.append(ITEMS)
        if kind.name in ("json", "jsonb"):
            return field.name, path + steps[position:]
        members = {folded(label): member for label, member in kind.members}
        if kind.name != "struct" or folded(step) not in members:
            return None
        kind = members[folded(step)]
        path.append(step)
    return field.name, path


def member_checks(
    subject: Subject, member: tuple[str, list[str]], column: Column
) -> Iterator[tuple[str, Callable[[], Probe]]]:
    """Yield the checks that a column declaration asks of a member of a struct or of JSON."""
    name, path = member
    if column.required:
        yield "exists", partial(decided, verdict(True, ""), name)
    asked = {key: getattr(column, key) for key in ("type", *LIMITS)}
    keys = {key: {key: value} for key, value in asked.items() if value is not None}
    keys |= {} if column.nullable else {"not_null": {"nullable": False}}
    for kind, options in keys.items():
        rule = Rule(name=kind, column=name, path=path, **options)
        yield kind, partial(_member_check, subject, rule)
    yield from ((kind, _refuse) for kind in ("unique", "references") if getattr(column, kind))


def _member_check(subject: Subject, rule: Rule) -> Probe:
    """Make the check of one limit on a member, which states its bound when it fails."""
    return bounds_text.stating(
        nested_rule(subject, rule), partial(bounds_text.of_values, subject, rule)
    )


def _refuse() -> Probe:
    """Raise the error for a check that needs a whole column."""
    raise ContractError("this needs a whole column. For a member, write a `query` rule.")
