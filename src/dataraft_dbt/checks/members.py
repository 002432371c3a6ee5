"""A declared column such as `addr.zip`, where the table has no such column but has `addr`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from dataraft_dbt.checks.nested import nested_rule
from dataraft_dbt.checks.probe import Probe, decided, verdict
from dataraft_dbt.checks.subject import Readable, Subject
from dataraft_dbt.contracts.model import ITEMS, LIMITS, Column, Rule
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.text import folded


def find_member(table: Readable, name: str) -> tuple[str, list[str]] | None:
    """The column and the path inside it. Lists are passed through, and JSON may hold anything."""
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
    name, path = member
    if column.required:
        yield "exists", partial(decided, verdict(True, ""), name)
    asked = {key: getattr(column, key) for key in ("type", *LIMITS)}
    keys = {key: {key: value} for key, value in asked.items() if value is not None}
    keys |= {} if column.nullable else {"not_null": {"nullable": False}}
    for kind, options in keys.items():
        rule = Rule(name=kind, column=name, path=path, **options)
        yield kind, partial(nested_rule, subject, rule)
    yield from ((kind, _refuse) for kind in ("unique", "references") if getattr(column, kind))


def _refuse() -> Probe:
    raise ContractError("this needs a whole column. For a member, write a `query` rule.")
