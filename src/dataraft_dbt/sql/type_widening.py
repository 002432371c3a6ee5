"""Which changes of type lose no value."""

from __future__ import annotations

from dataraft_dbt.sql.text import folded
from dataraft_dbt.sql.types import (
    FAMILIES,
    INTEGER_RANGES,
    TIMESTAMP_DIGITS,
    DataType,
    second_digits,
)

_EXACT_INTEGERS = {"real": 2**24, "double": 2**53}
# What a family stands for when it gives way to a SQL type.
_USUAL_MEMBER = {"integer": DataType("bigint"), "string": DataType("varchar")}


def widens(old: DataType, new: DataType) -> bool:
    """Say whether every value of the type `old` is also a value of `new`."""
    if old == new:
        return True
    if new.name in FAMILIES:
        return FAMILIES.get(old.name, frozenset({old.name})) <= FAMILIES[new.name]
    if old.name in FAMILIES:
        return old.name in _USUAL_MEMBER and widens(_USUAL_MEMBER[old.name], new)
    if old.name in INTEGER_RANGES:
        return _holds_integers(new, *INTEGER_RANGES[old.name])
    if old.name in TIMESTAMP_DIGITS and new.name in TIMESTAMP_DIGITS:
        # Nanoseconds cover only the years 1677 to 2262.
        return second_digits(old) <= second_digits(new) <= 6
    if old.name in ("char", "enum") and new.name == "varchar":
        return not new.parameters or (old.name == "char" and _fits_length(old, new))
    if old.name != new.name:
        return (old.name, new.name) == ("real", "double")
    if old.members and new.members:
        names = [[folded(name) for name, _ in kind.members] for kind in (old, new)]
        pairs = zip(old.members, new.members, strict=False)
        return (
            names[0] == names[1]
            and new.parameters in ((), old.parameters)
            and all(widens(one, other) for (_, one), (_, other) in pairs)
        )
    if not new.parameters:
        return not new.members
    if old.name == "decimal" and old.parameters:
        sizes = [int(n) for kind in (old, new) for n in kind.parameters[:2]]
        width, scale, new_width, new_scale = sizes
        return new_scale >= scale and new_width - new_scale >= width - scale
    if old.name == "enum":
        return bool(old.parameters) and set(old.parameters) <= set(new.parameters)
    return _fits_length(old, new)


def _fits_length(old: DataType, new: DataType) -> bool:
    """Say whether both types have a length, and the new one's is no shorter."""
    sizes = [*old.parameters, *new.parameters]
    return len(sizes) == 2 and all(map(str.isdigit, sizes)) and int(sizes[0]) <= int(sizes[1])


def _holds_integers(kind: DataType, low: int, high: int) -> bool:
    """Say whether a numeric type holds every integer from `low` to `high` exactly."""
    if kind.name in INTEGER_RANGES:
        return INTEGER_RANGES[kind.name][0] <= low and high <= INTEGER_RANGES[kind.name][1]
    if kind.name == "decimal":
        sizes = [int(size) for size in kind.parameters]
        return not sizes or len(str(high)) <= sizes[0] - sizes[1]
    return kind.name == "bignum" or high <= _EXACT_INTEGERS.get(kind.name, 0)
