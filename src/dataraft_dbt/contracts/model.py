"""The one contract model. Its fields are the keys of the native YAML format."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import force_setattr

from dataraft_dbt.contracts.quantities import AUTO, allowance, change_limit, duration
from dataraft_dbt.documents.typed import unbracketed
from dataraft_dbt.errors import ContractError, did_you_mean
from dataraft_dbt.sql.text import PORTABLE, folded
from dataraft_dbt.sql.types import declared_types

Value = bool | int | float | str | Decimal | date | time
"""A value to compare with. The column's type decides what it means: `"1.10"` may be a number."""

_COUNTING_ROWS = ("check", "query", "column", "unique", "references")
_WRITTEN_BY_HAND = (*_COUNTING_ROWS, "measure", "null_share")
RULE_KINDS = (*_WRITTEN_BY_HAND, "python", "dbt_test", "unsupported", "note")
BOUNDS = ("min", "max", "above", "below", "values", "excluded")
LIMITS = (*BOUNDS, "pattern", "search", "length", "multiple_of")
_RULE_OPTIONS = {
    "column": (*LIMITS, "nullable", "path", "type", "unique_items"),
    "unique": ("nulls_collide",),
    "measure": (*BOUNDS, "outside", "max_change"),
    "null_share": ("max_change",),
    "dbt_test": ("not_null",),
}
ITEMS, KEYS, VALUES = "[]", "[key]", "[value]"
GATES = ("origin", "breaking_change", "schema_change")
# What can be waived besides the checks and `GATES`, and is in the evidence only when it strikes.
EMPTIED = "rows.emptied"
SAFEGUARDS = (
    "rolled_back", "backfilled", "future_date", "erasure", "grants", EMPTIED,
    "failed_rows", "upstream_tests", "old_query", "view",
)  # fmt: skip


class Misplaced(ContractError):
    """A fault in one key, so that a reader of files can point at its line."""

    def __init__(self, message: str, *location: str | int) -> None:
        super().__init__(message)
        self.location = location


class UnnamedDialect(str):
    """`duckdb`, in a contract that doesn't say so. A project's default takes its place."""

    __slots__ = ()


UNNAMED = UnnamedDialect(PORTABLE)


class _Unsaid(str):
    """A default that can be told from the same word, written out."""

    __slots__ = ()


_NO_COLUMNS: Any = _Unsaid()
_FORBID: Any = _Unsaid("forbid")


class Length(Struct, frozen=True, kw_only=True):
    """Bounds on the characters of a text, or on the items of a list.

    Attributes:
        min: The fewest allowed.
        max: The most allowed.
    """

    min: int | None = None
    max: int | None = None

    def __post_init__(self) -> None:
        _require_order(self.min, self.max)


class Limits(Struct, frozen=True, kw_only=True):
    """What each value must satisfy, in a `Column` or a `Rule`.

    Attributes:
        min: The least value allowed.
        max: The greatest value allowed.
        above: Each value must be greater than this.
        below: Each value must be less than this.
        values: The only values allowed.
        excluded: Values that may not occur.
        pattern: A regular expression that the whole value must match.
        search: A regular expression that some part of the value must match.
        length: Bounds on the length of a text or a list.
        multiple_of: Each number must be a multiple of this.
    """

    min: Value | None = None
    max: Value | None = None
    above: Value | None = None
    below: Value | None = None
    values: Sequence[Value | None] | None = None
    excluded: Sequence[Value] | None = None
    pattern: str | None = None
    search: str | None = None
    length: Length | None = None
    multiple_of: Value | None = None

    def __post_init__(self) -> None:
        for key in ("min", "max", "above", "below", "multiple_of"):
            if (value := getattr(self, key)) is not None:
                force_setattr(self, key, _storable(value))
        if self.values is not None:
            allowed = _as_tuple(self.values)
            present = tuple(value for value in allowed if value is not None)
            if len(present) < len(allowed) and not getattr(self, "nullable", False):
                problem = "`values` lists null. Take it out, or make the column `nullable`."
                raise Misplaced(problem, "values")
            force_setattr(self, "values", present)
        for key in ("values", "excluded"):
            if (listed := getattr(self, key)) is not None:
                force_setattr(self, key, tuple(map(_storable, _as_tuple(listed))))
        _require_order(self.min, self.max)


class Column(Limits, frozen=True, kw_only=True):
    """What one column of the table must be like.

    The attributes from `min` to `multiple_of` are its limits, which NULL always passes.

    Attributes:
        type: `string`, `integer`, `number` or a SQL type; alternatives are joined by `|`.
        coerce: Another type passes too, if every value converts to `type` unchanged.
        nullable: The column may hold NULL.
        required: The column must exist.
        unique: No value may occur twice.
        nulls_collide: Under `unique`, two NULLs count as a repeat.
        references: `asset.column`, where each value must occur.
        sensitive: Keeps the column's values out of samples and messages.
        nan: NaN is `invalid` and fails every bound; or `missing`, like NULL; or `largest`:
            above every number, and missing where the column isn't nullable.
        regex: The column's name is a pattern, for each column whose name starts with a match.
        description: The column's comment in the asset's views, unless dbt describes it.
    """

    type: str | None = None
    coerce: bool = False
    nullable: bool = False
    required: bool = True
    unique: bool = False
    nulls_collide: bool = False
    references: str | None = None
    sensitive: bool = False
    nan: Literal["invalid", "missing", "largest"] = "invalid"
    regex: bool = False
    description: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.type is not None:
            _parse_key("type", declared_types, self.type)
        if self.references is not None and not all(self.references.partition(".")):
            raise Misplaced("`references` must be written asset.column.", "references")


class Reference(Struct, frozen=True, kw_only=True):
    """A foreign key into another asset. A row with a NULL in one of its columns passes.

    Attributes:
        columns: This table's columns.
        asset: The asset in which their values must occur together.
        to: That asset's columns, in the same order.
    """

    columns: Sequence[str]
    asset: str
    to: Sequence[str]

    def __post_init__(self) -> None:
        force_setattr(self, "columns", _as_tuple(self.columns))
        force_setattr(self, "to", _as_tuple(self.to))
        if not self.columns or len(self.columns) != len(self.to):
            raise ContractError("`columns` and `to` must name equally many columns.")


class PythonCheck(Struct, frozen=True, kw_only=True):
    """Code that judges a `pyarrow.Table` of `columns` (all, if None).

    `run` also gets those columns' `Field`s. It returns the positions of the failing rows, or
    only whether the table passed. In a `column` rule, the code stands in for the limits unless
    the column has one of the `sql_types`.
    """

    run: Callable[[Any, Any], Sequence[int] | bool]
    columns: tuple[str, ...] | None = None
    sql_types: frozenset[str] = frozenset()


class ColumnTest(Struct, frozen=True, kw_only=True):
    """What a dbt test asks of a table's list of columns.

    With `types`, a column of that name must have one of them. Without, it must be there, and at
    `position` if that is given.
    """

    name: str
    position: int | None = None
    types: tuple[str, ...] = ()


class KnownTest(Struct, frozen=True, kw_only=True):
    """A generic test as we compile it ourselves.

    Attributes:
        sql: A query that has as many rows as dbt's.
        screen: An aggregate over the table that is 0 only if `sql` has no rows.
        condition: Holds in just the failing rows, if the test judges each row on its own.
        returns: The columns whose failing values `sql` gives. `condition` then holds in the rows
            that the test looks at.
        column: The column, as written, if the test judges all of its values and nothing else.
        forbids, limits: What the test then asks of `column`, in a contract's terms.
        asks: Stands in the place of all that, for a test that reads no rows.
    """

    sql: str
    screen: str | None = None
    condition: str = ""
    returns: tuple[str, ...] = ()
    column: str = ""
    forbids: Literal["null", "repeats"] | None = None
    limits: Limits | None = None
    asks: ColumnTest | None = None


def counts_rows(fail_calc: str) -> bool:
    """Say whether a dbt test's `fail_calc` is the usual count of its rows."""
    return "".join(fail_calc.lower().split()) == "count(*)"


class DbtTest(Struct, frozen=True, kw_only=True):
    """A compiled dbt test. `tested` is the (database, schema, name) to swap for the candidate.

    `at_build` is dbt's outcome, if known. `unrepeatable` says what of the test a second run of
    `sql` leaves out. `lists_columns` means that its Jinja can ask for a relation's columns.
    `generic` is the name, column and `where` of one of dbt's own four tests, overridden or not.
    `known` is set if we have compiled the test too.
    """

    sql: str
    tested: tuple[str | None, str, str]
    fail_calc: str = "count(*)"
    warn_if: str = "!= 0"
    error_if: str = "!= 0"
    limit: int | None = None
    at_build: str | None = None
    unrepeatable: str = ""
    lists_columns: bool = False
    has_header: bool = False
    generic: tuple[str, str, str] | None = None
    known: KnownTest | None = None


class GeneratedSql(Struct, frozen=True):
    """SQL that a reader wrote for DuckDB. It runs in place of the rule's respelled text."""

    sql: str


class Rule(Limits, frozen=True, kw_only=True):
    """A named check. Exactly one of the attributes from `check` to `note` gives its kind.

    A rule also takes the limits of a `Column`, from `min` to `multiple_of`.

    Attributes:
        name: The check's name in the evidence and in waivers.
        check: A SQL expression that must be true on every row.
        query: A SELECT; each row that it returns is a failure.
        column: The column that the limits (`min`, `pattern`, ...) and `nullable` apply to.
        unique: Columns whose values may not repeat together.
        references: Columns that must occur in another asset.
        measure: An aggregate, or a SELECT of one value, to hold against the bounds, `outside`
            or `max_change`.
        null_share: A column whose share of NULLs may move by `max_change`, in points.
        python: Describes a check that came as Python code. The code is never stored.
        dbt_test: Describes a dbt test. Its SQL is never stored.
        unsupported: Why the rule can't run. It stops a publication until it is waived.
        note: Prose, listed as not enforced.
        nullable: With False, a NULL in `column` fails.
        not_null: The column in which a `dbt_test` forbids NULL.
        nulls_collide: Under `unique`, rows with NULLs can repeat each other too.
        regex: `column` is a pattern, as in `Column`. The rule runs on each match.
        nan: What NaN is to a `column` or `unique` rule, if not what the column declares.
        path: Leads from `column` to the values inside it that the rule is about: names of
            members, `[]` for a list's items, `[key]` and `[value]` for a map's. With a path,
            even an empty one, `length` also counts an object's members.
        type: The type of the values at `path`.
        unique_items: The list at `path` holds no item twice.
        outside: `[low, high]`; the measure may not lie strictly between them.
        max_change: How far a measure may move from the current release's: an amount, a share such
            as `20%`, or `auto` for what its history leads one to expect.
        severity: With `warn`, a failure is recorded but doesn't block the release.
        tolerate: How many rows may fail: a count, or a share such as `1%` or `<1%`.
        description: What the rule is for.
    """

    name: str
    check: str | None = None
    query: str | None = None
    column: str | None = None
    unique: Sequence[str] | None = None
    references: Reference | None = None
    measure: str | None = None
    null_share: str | None = None
    python: str | None = None
    dbt_test: str | None = None
    unsupported: str | None = None
    note: str | None = None
    nullable: bool = True
    not_null: str | None = None
    nulls_collide: bool = False
    regex: bool = False
    nan: Literal["invalid", "missing", "largest"] | None = None
    path: Sequence[str] | None = None
    type: str | None = None
    unique_items: bool = False
    outside: Sequence[Value] | None = None
    max_change: int | float | str | None = None
    severity: Literal["error", "warn"] = "error"
    tolerate: int | str | None = None
    description: str | None = None
    _code: PythonCheck | DbtTest | GeneratedSql | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(getattr(self, kind) is not None for kind in RULE_KINDS) != 1:
            kinds = ", ".join(_WRITTEN_BY_HAND)
            raise ContractError(f"the rule {self.name!r} needs exactly one of: {kinds}.")
        if not self.name.strip() or self.name in GATES:
            raise Misplaced(f"a rule can't be named {self.name!r}. Choose another name.", "name")
        if self.severity not in ("error", "warn"):
            raise ContractError(f"the severity of {self.name!r} must be error or warn.")
        self._check_options()
        if self.regex and self.column is not None:
            try:
                re.compile(self.column)
            except (re.error, RecursionError, OverflowError):
                raise Misplaced(f"{self.column!r} is not a pattern. Fix it.", "column") from None
        if self.unique is not None:
            force_setattr(self, "unique", _as_tuple(self.unique))
            if not self.unique:
                raise Misplaced("`unique` must list at least one column.", "unique")
        if self.path is not None:
            force_setattr(self, "path", _as_tuple(self.path))
        if self.type is not None:
            _parse_key("type", declared_types, self.type)
        if self.outside is not None:
            force_setattr(self, "outside", tuple(map(_storable, self.outside)))
            if len(self.outside) != 2:
                raise Misplaced("`outside` must be two numbers: [low, high].", "outside")
        _spell_auto(self)
        for key, parse in (("tolerate", allowance), ("max_change", change_limit)):
            if (amount := getattr(self, key)) is not None:
                _parse_key(key, parse, amount)
        allowed = change_limit(self.max_change or 0)
        if self.null_share is not None and not (allowed and allowed.is_share):
            raise Misplaced("`max_change` of a `null_share` needs a %, as in 5%.", "max_change")

    @property
    def kind(self) -> str:
        """The name of the attribute that gives the rule its kind, such as `check`."""
        return next(kind for kind in RULE_KINDS if getattr(self, kind) is not None)

    def _check_options(self) -> None:
        """Refuse an option that the rule's kind doesn't take, and a rule that could never fail."""
        allowed = _RULE_OPTIONS.get(self.kind, ())
        given = [key for key in to_data(self) if any(key in o for o in _RULE_OPTIONS.values())]
        if self.tolerate is not None and self.kind not in _COUNTING_ROWS:
            given.append("tolerate")
        if self.regex and self.kind not in ("column", "python"):
            given.append("regex")
        if self.nan and self.kind not in ("column", "unique"):
            given.append("nan")
        for key in given:
            if key not in allowed:
                raise Misplaced(f"`{key}` means nothing in a `{self.kind}` rule. Remove it.", key)
        if allowed and self.kind not in ("unique", "dbt_test") and not given:
            keys = ", ".join(allowed)
            raise ContractError(f"the rule {self.name!r} can't fail. Give it one of: {keys}.")


class Rows(Struct, frozen=True, kw_only=True):
    """Bounds on the number of rows.

    Attributes:
        min: The fewest allowed. The default refuses an empty table.
        max: The most allowed.
        max_change: How far the number may move from the current release's: a count, a share such as
            `20%`, or `auto` for what the asset's history leads one to expect.
    """

    min: int = 1
    max: int | None = None
    max_change: int | str | None = None

    def __post_init__(self) -> None:
        _require_order(self.min, self.max)
        _spell_auto(self)
        if self.max_change is not None:
            _parse_key("max_change", change_limit, self.max_change)
            allowed = change_limit(self.max_change)
            if allowed and not allowed.is_share and allowed.amount.denominator != 1:
                advice = "Write a count of rows, or a share such as 20%."
                raise Misplaced(f"`max_change` is {self.max_change} rows. {advice}", "max_change")


def _spell_auto(limited: Rule | Rows) -> None:
    """Put a `max_change` of `auto` in lower case, however it was typed."""
    if str(limited.max_change).strip().lower() == AUTO:
        force_setattr(limited, "max_change", AUTO)


class Freshness(Struct, frozen=True, kw_only=True):
    """How recent the table's newest row must be.

    Attributes:
        column: A date or timestamp column.
        max_age: The greatest age of its newest value, such as `90m`, `24h` or `7d`.
    """

    column: str
    max_age: str

    def __post_init__(self) -> None:
        _parse_key("max_age", duration, self.max_age)


class Contract(Struct, frozen=True, kw_only=True):
    """What a table must be like to become a release.

    The defaults are strict: declared columns exist and hold no NULL, no others exist, and the
    table has rows. A contract without `columns` says nothing about columns.

    Attributes:
        id: The contract's name. In a release, the default is `<asset>.contract`.
        version: The contract's version. A breaking change needs a higher major version.
        owner: Who answers for the asset. By default, the owner that dbt names.
        description: The comment on the asset's views, unless dbt describes the model.
        dialect: The SQL dialect of the rules. The default is the project's, or else `duckdb`.
        columns: Each column's declaration, by name.
        key: Columns that are never NULL, and whose values don't repeat together.
        extra_columns: Whether to `forbid` or `allow` columns that are not declared.
        ordered: The declared columns must stand in this order.
        rows: Bounds on the number of rows.
        freshness: How recent the newest row must be.
        rules: Further checks, each with a name.
    """

    id: str | None = None
    version: str | None = None
    owner: str | None = None
    description: str | None = None
    dialect: str = UNNAMED
    columns: Mapping[str, Column] = _NO_COLUMNS
    key: Sequence[str] = ()
    extra_columns: Literal["forbid", "allow"] = _FORBID
    ordered: bool = False
    rows: Rows = msgspec.field(default_factory=Rows)
    freshness: Freshness | None = None
    rules: Sequence[Rule] = ()
    _advisory: frozenset[str] = frozenset()  # the checks that dbt doesn't enforce, by name

    def __post_init__(self) -> None:
        if self.columns is _NO_COLUMNS:
            self._allow_any_columns()
        force_setattr(self, "extra_columns", str(self.extra_columns))
        force_setattr(self, "columns", dict(self.columns))
        force_setattr(self, "key", _as_tuple(self.key))
        force_setattr(self, "rules", tuple(self.rules))
        if self.extra_columns not in ("forbid", "allow"):
            raise ContractError("`extra_columns` must be forbid or allow.")
        for values, kind in [(self.columns.values(), Column), (self.rules, Rule)]:
            if not all(isinstance(value, kind) for value in values):
                name = kind.__name__
                raise ContractError(f"each {name.lower()} must be a `dataraft_dbt.{name}(...)`.")
        if (repeat := _first_repeat(list(self.columns))) is not None:
            name = list(self.columns)[repeat]
            raise Misplaced(
                f"the column {name!r} is declared twice, letter case aside. Keep or rename one.",
                "columns",
                name,
            )
        if (repeat := _first_repeat([rule.name for rule in self.rules])) is not None:
            name = self.rules[repeat].name
            raise Misplaced(f"two rules are named {name!r}. Rename one.", "rules", repeat)
        if (repeat := _first_repeat(self.key)) is not None:
            raise Misplaced(f"the key names {self.key[repeat]!r} twice. Keep one.", "key")
        self._require_declared_columns()

    def _allow_any_columns(self) -> None:
        """Let a contract that declares no columns accept any. Refuse settings that need columns."""
        forbids = self.extra_columns == "forbid" and self.extra_columns is not _FORBID
        if forbids or self.ordered:
            key = "ordered" if self.ordered else "extra_columns"
            raise Misplaced(f"`{key}` needs `columns`. Declare them, or remove it.", key)
        if self.extra_columns is _FORBID:
            force_setattr(self, "extra_columns", "allow")

    def _require_declared_columns(self) -> None:
        """Refuse a key, freshness or rule that names a column which the contract forbids."""
        if self.extra_columns == "allow" or any(c.regex for c in self.columns.values()):
            return
        used: list[tuple[str | None, tuple[str | int, ...]]] = [(n, ("key",)) for n in self.key]
        used.append((self.freshness.column if self.freshness else None, ("freshness",)))
        for index, rule in enumerate(self.rules):
            names = [None if rule.regex else rule.column, rule.null_share, *(rule.unique or ())]
            names += rule.references.columns if rule.references else ()
            used += [(name, ("rules", index)) for name in names]
        declared = {folded(name) for name in self.columns}
        for name, location in used:
            if name is not None and folded(name) not in declared:
                advice = did_you_mean(name, self.columns) or " Declare it under `columns`."
                raise Misplaced(f"{name!r} is not a declared column.{advice}", *location)


def to_data(value: Any) -> Any:
    """Give a contract, or a part of one, as plain data of the native format.

    Defaults and code are left out.
    """
    if isinstance(value, Struct):
        return {
            key: to_data(getattr(value, key))
            for key, default in _defaults(value.__class__).items()
            if getattr(value, key) != default
        }
    if isinstance(value, dict):
        return {key: to_data(item) for key, item in value.items()}
    return [to_data(item) for item in value] if isinstance(value, tuple | list) else value


@functools.cache
def _defaults(struct: Any) -> dict[str, Any]:
    """Give a struct's keys and their defaults, in the order in which they are written."""
    fields = [field for field in msgspec.structs.fields(struct) if not field.name.startswith("_")]
    if issubclass(struct, Limits):
        fields.sort(key=lambda field: (field.name == "description", field.name in LIMITS))
    return {
        f.name: f.default_factory() if callable(f.default_factory) else f.default for f in fields
    }


def _storable(value: Value) -> bool | int | float | str:
    """Convert a bound or a listed value to a form that JSON and YAML hold exactly."""
    if type(value).__module__ == "numpy" and "datetime" not in type(value).__name__:
        value = value.item()  # type: ignore[union-attr]
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    for kind in (bool, int, float, str):
        if isinstance(value, kind):
            return value if kind is str else kind(value)
    advice = "Use `nullable` to allow NULL." if value is None else "Use text, a number or a date."
    raise ContractError(f"{value!r} is not a value to compare with. {advice}")


def _as_tuple(items: Any) -> tuple[Any, ...]:
    """Convert a list, a set or one text to a tuple."""
    if isinstance(items, set | frozenset):
        return tuple(sorted(items, key=repr))
    if isinstance(items, str) and (slip := unbracketed(items)):
        raise ContractError(slip)
    return (items,) if isinstance(items, str) else tuple(items)


def _parse_key(key: str, parse: Callable[[Any], object], value: Any) -> None:
    """Call `parse` on a key's value, so that a fault in it points at that key."""
    try:
        parse(value)
    except ContractError as error:
        raise Misplaced(str(error), key) from None


def _require_order(low: Value | None, high: Value | None) -> None:
    """Refuse a numeric `min` that is above its `max`."""
    if isinstance(low, int | float) and isinstance(high, int | float) and low > high:
        raise Misplaced(f"`min` is {low}, above `max`, which is {high}. Change one.", "min")


def _first_repeat(names: Sequence[str]) -> int | None:
    """Give the index of the first name that repeats an earlier one in any letter case."""
    seen: dict[str, int] = {}
    return next((i for i, name in enumerate(names) if seen.setdefault(folded(name), i) != i), None)
