"""Several contracts as one, which data passes exactly when it passes each of them."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import permutations
from typing import Any

from msgspec.structs import replace

from dataraft_dbt.contracts.model import Column, Contract, Rows, Rule, to_data
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.text import folded
from dataraft_dbt.sql.types import declared_types

_READING = ("nan", "coerce")  # how one contract reads a column, which promises nothing


class Combined(Contract, frozen=True, kw_only=True):
    """Contracts that all apply.

    Only `parts` is checked, each part by itself, since two may read one column differently: in
    their dialect, or in what NaN is. The other attributes sum them up, for whoever asks what a
    release promises. Where the parts differ in a setting, the sum has the first one's.
    """

    parts: Sequence[Contract]

    def __post_init__(self) -> None:
        """Skip validation: the parts are valid, though their sum may be no valid contract."""


def combine(contracts: Sequence[Contract]) -> Contract:
    """Combine contracts into one, and leave a single one as it is.

    Raises `ContractError` if two of them rule each other out.
    """
    parts = [part for contract in contracts for part in parts_of(contract)]
    if not parts:
        raise ContractError("The list of contracts is empty. Name one, or leave the list out.")
    if len(parts) == 1:
        return parts[0]
    if clashes := list(_clashes(parts)):
        raise ContractError("\n  ".join(["No table can pass all of these contracts:", *clashes]))
    return summed_up(parts)


def parts_of(contract: Contract) -> Sequence[Contract]:
    """List the single contracts in a contract, which may be just itself."""
    return contract.parts if isinstance(contract, Combined) else (contract,)


def summed_up(parts: Sequence[Contract]) -> Combined:
    """Make a `Combined` whose own fields sum up its parts, for display and for comparison."""
    # An id may hold the asset's name, whose capitals must not change the definition's hash.
    parts = tuple(replace(part, id=part.id and part.id.lower()) for part in parts)
    return Combined(
        id=" + ".join(dict.fromkeys(part.id for part in parts if part.id)) or None,
        version=" + ".join(part.version for part in parts if part.version) or None,
        owner=_first(part.owner for part in parts),
        description=_first(part.description for part in parts),
        dialect=str(parts[0].dialect),
        columns=_columns(parts),
        key=_first(part.key for part in parts) or (),
        extra_columns="allow" if all(p.extra_columns == "allow" for p in parts) else "forbid",
        ordered=any(part.ordered for part in parts),
        rows=_rows([part.rows for part in parts]),
        freshness=_first(part.freshness for part in parts),
        rules=tuple(_rules(parts)),
        parts=parts,
    )


def free_name(name: str, position: int | str, taken: Container[str]) -> str:
    """Give `name`, or `name@2` for the contract at position 2 if the name is taken."""
    while folded(name) in taken:
        name = f"{name}@{position}"
    return name


def _clashes(parts: Sequence[Contract]) -> Iterator[str]:
    """Yield a sentence for each pair of demands that no table could satisfy together."""
    for (at, one), (other_at, other) in permutations(enumerate(parts, 1), 2):
        asks, refuses = _label(at, one), _label(other_at, other)
        if lacking := _forbidden_columns(one, other):
            yield (
                f"{asks} requires {', '.join(lacking)}, which {refuses} forbids. Give contract "
                f"{other_at} `extra_columns: allow`, or declare every column in it."
            )
        if other.rows.max is not None and one.rows.min > other.rows.max:
            yield (
                f"{asks} has `rows.min` {one.rows.min}, and {refuses} has `rows.max` "
                f"{other.rows.max}. Change one."
            )


def _forbidden_columns(one: Contract, other: Contract) -> list[str]:
    """List the columns that one contract certainly requires and the other forbids."""
    if other.extra_columns == "allow" or any(c.regex for c in other.columns.values()):
        return []
    allowed = {name.lower() for name in other.columns}
    needed = (name for name, column in one.columns.items() if column.required and not column.regex)
    binding = (name for name in needed if f"{name}.exists" not in one._advisory)
    return [name for name in binding if name.lower() not in allowed]


def _label(position: int, contract: Contract) -> str:
    """Name a contract in a list by its position and its id."""
    return f"contract {position}" + (f" ({contract.id})" if contract.id else "")


def _columns(parts: Sequence[Contract]) -> dict[str, Column]:
    """Merge the column declarations of several contracts by name."""
    declared: dict[tuple[str, bool], list[tuple[str, Column]]] = {}
    for part in parts:
        for name, column in part.columns.items():
            if column.type and part.dialect != parts[0].dialect:
                kinds = declared_types(column.type, part.dialect)
                column = replace(column, type=" | ".join(map(str, kinds)))
            key = (name if column.regex else folded(name), column.regex)
            declared.setdefault(key, []).append((name, column))
    keys = {folded(name) for part in parts for name in part.key}
    taken = {name for name, is_pattern in declared if not is_pattern}
    columns = {}
    for (_, is_pattern), same in declared.items():
        name = same[0][0]
        while is_pattern and folded(name) in taken:
            name += "(?:)"  # the same pattern, under a name of its own
        taken.add(folded(name))
        columns[name] = _column([column for _, column in same], is_in_key=folded(name) in keys)
    return columns


def _column(alike: Sequence[Column], *, is_in_key: bool) -> Column:
    """Merge several declarations of one column into one."""
    keys: dict[str, Any] = {}
    for column in alike[1:]:
        keys = {key: getattr(column, key) for key in to_data(column) if key not in _READING} | keys
    keys |= {key: getattr(alike[0], key) for key in to_data(alike[0])}
    keys["required"] = any(column.required for column in alike)
    keys["nullable"] = all(column.nullable for column in alike) and not is_in_key
    low, high = keys.get("min"), keys.get("max")
    if isinstance(low, int | float) and isinstance(high, int | float) and low > high:
        # One column can't have both, yet a table of NULLs passes the two contracts.
        keys["min" if alike[0].min is None else "max"] = None
    return Column(**keys)


def _rows(bounds: Sequence[Rows]) -> Rows:
    """Give the row bounds that meet all of these."""
    least = max(rows.min for rows in bounds)
    most = min((rows.max for rows in bounds if rows.max is not None), default=None)
    change = next((rows.max_change for rows in bounds if rows.max_change is not None), None)
    return Rows(min=least, max=most, max_change=change)


def _rules(parts: Sequence[Contract]) -> Iterator[Rule]:
    """Yield all the contracts' rules, each under a name of its own, and equal ones once."""
    taken: dict[str, Rule] = {}
    for position, part in enumerate(parts, 1):
        for rule in part.rules:
            if taken.get(folded(rule.name)) != rule:
                name = free_name(rule.name, position, taken)
                taken[folded(name)] = rule
                yield replace(rule, name=name)


def _first(values: Iterable[Any]) -> Any:
    """Give the first value that is set, or None."""
    return next(filter(None, values), None)
