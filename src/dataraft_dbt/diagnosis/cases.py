"""The values and faults that `doctor` tries. The conformance suite runs the same ones."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from itertools import zip_longest
from math import inf, nan
from typing import Any, NamedTuple

from dataraft_dbt.contracts.model import Column, Contract, Freshness, Length, Rows, Rule
from dataraft_dbt.sql.dialect import Dialect
from dataraft_dbt.sql.types import engine_type

Columns = dict[str, tuple[str, Sequence[Any]]]
"""A table: each column's type and values. NULLs fill up a short column."""

NAMES = ["a\\b", 'say "x"', "back`tick", "it's", "select", "a.b", "(", "ends\\"]
TEXTS = ["\\", "\\\\", "\\'", "\\n", '\\"', "'; --", "%s {0} $1 ?"]
_EAST = timezone(timedelta(hours=9))

# The first two values of each column are easily taken for one another.
TWINS: Columns = {
    "flag": ("boolean", [True, False]),
    "big": ("bigint", [2**53 + 1, 2**53, 2**63 - 1, -(2**63)]),
    "widest": ("decimal(38,0)", [10**38 - 1, 10**38 - 2, 1 - 10**38]),
    "exact": ("decimal(38,10)", [Decimal(f"{'9' * 28}.000000000{n}") for n in (1, 2)]),
    "small": ("decimal(2,2)", [Decimal("-0.01"), Decimal("-0.02")]),
    "sum": ("double", [0.30000000000000004, 0.3, 1.7976931348623157e308, 2.2250738585072014e-308]),
    "endless": ("double", [inf, -inf, nan, 0.0, -0.0]),
    "words": ("varchar", ['a,"é\\N ', "", "😀\n\t", *TEXTS]),
    "blank": ("varchar", ["", None, " ", "NULL"]),
    "day": ("date", [date.min, date.max]),
    "clock": ("time", [time.max, time(23, 59, 59, 999_998)]),
    "moment": ("timestamp", [datetime(1969, 12, 31, 23, 59, 59, n) for n in (1, 2)]),
    "zoned": ("timestamptz", [datetime(2025, 3, 1, 8, 0, 0, n, _EAST) for n in (1, 2)]),
}
AWKWARD: Columns = {"id": ("bigint", range(1, 12)), **TWINS}
AWKWARD |= {name: ("bigint", [number]) for number, name in enumerate(NAMES)}


class Fault(NamedTuple):
    """One column, and its one check: keys of a `Column`, or of a `Rule` in which # is the column.

    The first good value fills the column up, and each bad one fails as one row.
    """

    type: str
    check: dict[str, Any]
    good: Sequence[Any]
    bad: Sequence[Any]


def _pattern(kind: str, pattern: str, *good: str) -> Fault:
    """Make the case of a pattern that only the `good` ones of some awkward texts match."""
    texts = ("ab1", "AB1", "ab1\n", "a\nb", "é٣", "a b", "a.b\\c")
    return Fault("varchar", {kind: pattern}, [None, *good], [t for t in texts if t not in good])


_MARCH, _LATE = "2025-03-01", "2025-03-01 23:30:00"
FAULTS = [
    Fault("double", {"nullable": False}, [1.5, nan], [None]),
    Fault("double", {"min": 0}, [None, -0.0, inf], [nan, -inf]),
    Fault("double", {"max": 0.3}, [None, 0.3], [0.30000000000000004, nan, inf]),
    Fault("double", {"values": [0, 1.5]}, [None, 1.5, -0.0], [nan, inf]),
    Fault("double", {"unique": True}, [None, 1.5, inf], [nan, nan, 0.0, -0.0]),
    Fault("real", {"max": 0.1}, [0.1], [0.2]),
    Fault("real", {"values": [0.1]}, [0.1], [0.2]),
    Fault("decimal(38,18)", {"max": 0.1}, ["0.1"], ["0.100000000000000001"]),
    Fault("decimal(38,18)", {"above": "0.1000000000000000005"}, ["0.100000000000000001"], ["0.1"]),
    Fault("bigint", {"below": 2**53 + 1}, [2**53], [2**53 + 1]),
    Fault("bigint", {"min": 0.5}, [1], [0]),
    Fault("bigint", {"multiple_of": 2}, [2**53], [2**53 + 1]),
    Fault("bigint", {"references": "parents.id"}, [None, 1], [-1, -1]),
    Fault("timestamptz", {"min": "2025-03-02"}, [f"{_LATE}-02:00"], [f"{_LATE}+00:00"]),
    Fault("timestamptz", {"max": "2025-03-02T02:00+01:00"}, [f"{_LATE}-01:30"], [f"{_LATE}-02:00"]),
    Fault("timestamp", {"max": "2025-03-01 23:30"}, [_LATE], [f"{_LATE}.000001"]),
    Fault("date", {"values": ["2025/3/1"]}, [_MARCH], ["2025-01-03"]),
    Fault("date", {"min": "2025-03-01 00:00:01"}, ["2025-03-02"], [_MARCH]),
    Fault("varchar", {"unique": True}, [None, "a", "A", "a ", ""], ["b", "b"]),
    Fault("varchar", {"values": ["a", "it's", "\\"]}, ["a", "it's", "\\"], ["A", "a ", "", "\\\\"]),
    Fault("varchar", {"excluded": [""]}, [None, " "], [""]),
    Fault("varchar", {"min": "a"}, ["a", "a ", "😀é"], ["A", "B", ""]),
    Fault("varchar", {"length": Length(min=1, max=2)}, ["😀é", "a "], ["", "it's"]),
    _pattern("pattern", r"[a-z]+\d", "ab1"),
    _pattern("pattern", r"(?i)[a-z]+\d", "ab1", "AB1"),
    _pattern("pattern", r"\w+", "ab1", "AB1"),
    _pattern("pattern", r"\D+", "a\nb", "é٣", "a b", "a.b\\c"),
    _pattern("pattern", r"a.b", "a b"),
    _pattern("pattern", r"(?s)a.b", "a\nb", "a b"),
    _pattern("pattern", r"a\sb", "a\nb", "a b"),
    _pattern("pattern", r"[^\d\s]+", "é٣", "a.b\\c"),
    _pattern("pattern", r"a\.b\\c|ab1", "a.b\\c", "ab1"),
    _pattern("pattern", r"(?P<x>a)(?:b){1,2}[[:digit:]]", "ab1"),
    _pattern("pattern", r"\x{e9}.", "é٣"),
    _pattern("search", r"1$", "ab1", "AB1"),
    _pattern("search", r"\bb\b", "a\nb", "a b", "a.b\\c"),
    _pattern("search", r"^b", "b"),
    _pattern("search", r"(?m)^b", "a\nb"),
    _pattern("search", r"'; --", "'; --"),
    Fault("double", {"check": "not isnan(#)"}, [1.5, inf], [nan, None]),
    Fault("double", {"check": "greatest(#, 1) < 200"}, [2.5, None], [nan]),
    Fault("bigint", {"check": "# / 2 = 3.5 and # // 2 = 3"}, [7], [6]),
    Fault("bigint", {"check": "# > 1", "tolerate": 1}, [2], [1, -9]),
    Fault("varchar", {"check": "substr(#, -1) = 'c'"}, ["Abc"], ["a-b", "ß É"]),
    Fault("varchar", {"check": "ends_with(#, 'a') or regexp_matches(#, '^b$')"}, "ab", ["b\n"]),
    Fault("date", {"check": "week(#) = 1"}, ["2024-01-07", "2024-12-30"], ["2023-01-01"]),
    Fault("timestamptz", {"check": "#::date > date '2025-03-01'"}, [f"{_LATE}-02:00"], [None]),
    Fault("bigint", {"query": "select # from {{ this }} group by 1 having sum(#) < 0"}, [1], [-9]),
    Fault("bigint", {"measure": "sum(#)", "min": 8}, [1], [-9]),
    Fault("bigint", {"null_share": "#", "max_change": "10%"}, [1], [None, None]),
]
ROWS = max(len(fault.good) + len(fault.bad) for fault in FAULTS)
_FAULTS = {f"c{number}": fault for number, fault in enumerate(FAULTS)}
_UNCOUNTED = ("measure", "null_share")
_FAMILIES = {"bigint": "integer", "varchar": "string", "real": "number"}


def checked_rows(count: int, *, faulty: bool = False) -> Columns:
    """Give the columns of a table that passes `contract()`.

    With `faulty` and two rows more than the release before, it fails each check of `planted()`.
    """
    now = datetime.now(timezone.utc)
    columns: Columns = {
        "id": ("bigint", [*range(1, count), 1 if faulty else count]),
        "loaded": ("timestamptz", [now - timedelta(hours=25 if faulty else 23)]),
        "typed": ("varchar" if faulty else "bigint", [1]),
        "unasked" if faulty else "needed": ("bigint", [1]),
    }
    for name, fault in _FAULTS.items():
        values = [*fault.good, *(fault.bad if faulty else ())]
        columns[name] = fault.type, values + values[:1] * (count - len(values))
    return columns


def contract() -> Contract:
    """Make the contract that has one check of each kind."""
    columns = {name: Column(nullable=True) for name in ("id", "loaded", "needed")}
    columns["typed"], rules = Column(type="integer", nullable=True), []
    for name, fault in _FAULTS.items():
        keys: dict[str, Any] = {"type": _FAMILIES.get(fault.type, fault.type), "nullable": True}
        kind, text = next(iter(fault.check.items()))
        if _is_rule(fault):
            rules.append(Rule(name=name, **fault.check | {kind: text.replace("#", name)}))
        columns[name] = Column(**keys if _is_rule(fault) else keys | fault.check)
    freshness, rows = Freshness(column="loaded", max_age="24h"), Rows(max=ROWS + 1, max_change=1)
    return Contract(columns=columns, key=["id"], rows=rows, freshness=freshness, rules=rules)


def planted() -> dict[str, int | None]:
    """Name the checks that the faulty rows fail, each with its count of rows if it has one."""
    counts: dict[str, int | None] = {"key": 2}
    counts |= dict.fromkeys(["needed.exists", "typed.type", "extra_columns", "freshness"])
    counts |= dict.fromkeys(["rows.max", "rows.max_change", "breaking_change"])
    for name, fault in _FAULTS.items():
        kind = next(iter(fault.check)).replace("nullable", "not_null")
        check = name if _is_rule(fault) else f"{name}.{kind}"
        counts[check] = None if kind in _UNCOUNTED else len(fault.bad)
    return counts


def described(check: str) -> str:
    """Give a check's name, with its type and its bound if it is one of the cases."""
    fault = _FAULTS.get(check.partition(".")[0])
    asked = (f"{key} {value}" for key, value in fault.check.items()) if fault else ()
    return f"{check} ({fault.type}, {', '.join(asked)})" if fault else check


def _is_rule(fault: Fault) -> bool:
    """Say whether a case's check is a rule, and not a key of a column."""
    return next(iter(fault.check)) in ("check", "query", *_UNCOUNTED)


def known_to(dialect: Dialect, columns: Columns) -> Columns:
    """Leave out the columns whose type an engine lacks, or whose name it doesn't take."""
    return {name: one for name, one in columns.items() if dialect.takes_column(name, one[0])}


def rows_of(columns: Columns) -> list[tuple[Any, ...]]:
    """Turn columns of values into rows, and fill the short ones with NULL."""
    return list(zip_longest(*(values for _, values in columns.values())))


def as_text(value: Any) -> str | None:
    """Give the text that every engine casts to exactly this value."""
    if isinstance(value, float):
        return str(value).replace("nan", "NaN").replace("inf", "Infinity")
    return None if value is None else str(value)


def cast(dialect: Dialect, text: str, kind: str) -> str:
    """Give SQL that casts an expression to a type, named as in a contract."""
    return dialect.cast(text, engine_type(kind))


def select(dialect: Dialect, columns: Columns) -> str:
    """Give a query that returns these columns. Plain names are folded, as a dbt model's are."""
    casts = (
        f"{cast(dialect, f'v{place}', kind)} as "
        + dialect.quote(name if name in NAMES else dialect.object_name(name))
        for place, (name, (kind, _)) in enumerate(columns.items())
    )
    rows = [tuple(map(as_text, row)) for row in rows_of(columns)]
    places = [f"v{place}" for place in range(len(columns))]
    return f"select {', '.join(casts)} from {dialect.rows_literal(rows, places)}"
