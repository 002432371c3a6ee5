"""The generic tests that we compile ourselves, from the manifest alone.

Each function takes the arguments of dbt's macro of the same name, and gives a query with as many
rows as that macro's. An argument that it lacks or can't take leaves the test to dbt.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from dataraft_dbt.contracts.model import ColumnTest, KnownTest, Length, Limits, counts_rows
from dataraft_dbt.dbt.artifacts.manifest import Manifest, Node, Source
from dataraft_dbt.dbt.contracts.known_macros import KnownMacros
from dataraft_dbt.dbt.contracts.test_arguments import Arguments, NeedsDbt
from dataraft_dbt.engines.lookup import dialect_of

_REFERENCE = re.compile(r"""\b(ref|source)\s*\(([\w\s'",.=-]*)\)""")
_ONLY_A_REFERENCE = re.compile(rf"\s*(\{{\{{\s*)?{_REFERENCE.pattern}(\s*\}}\}})?\s*")
_NAME = r'(?:"[^"]+"|`[^`]+`|[^\W\d]\w*)'
_TABLE = re.compile(rf"{_NAME}(\.{_NAME}){{1,2}}")
_WINDOW = re.compile(r"(?i)\bover\b")
# Text with one of these may read another table, or may be more than a condition on a row.
_BEYOND_A_ROW = re.compile(r"(?i)\b(select|from|table|with|over|limit|qualify|order|group)\b|;")


def known_tests(manifest: Manifest) -> Compiler:
    """Give the manifest's `Compiler`, which is made once."""
    if "known tests" not in manifest.memo:
        manifest.memo["known tests"] = Compiler(manifest)
    compiler: Compiler = manifest.memo["known tests"]
    return compiler


class Compiler:
    """Compiles those of a manifest's tests whose macros and arguments we know."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._macros, self._arguments = KnownMacros(manifest), Arguments(manifest)
        self._compiled: dict[str, KnownTest | None] = {}

    def compile(self, test: Node) -> KnownTest | None:
        """Compile a test, or give None if only dbt can."""
        if test.unique_id not in self._compiled:
            self._compiled[test.unique_id] = None
            with suppress(NeedsDbt, TypeError):  # the second is for an argument that we don't take
                self._compiled[test.unique_id] = self._compile(test)
        return self._compiled[test.unique_id]

    def table_of(self, test: Node) -> Node | Source:
        """Give the model or the source that a test which we have compiled is written on."""
        assert test.test_metadata is not None
        if test.attached_node in self._manifest.nodes:
            return self._manifest.nodes[test.attached_node]
        return self._referred_to(test, str(test.test_metadata.kwargs.get("model")))

    def _compile(self, test: Node) -> KnownTest:
        """Compile a test, or raise `NeedsDbt`."""
        name, config = self._macros.name_of(test), test.config
        if (
            name is None
            or name not in _TESTS
            or test.test_metadata is None
            or config.get("sql_header")
        ):
            raise NeedsDbt
        if not name.startswith("dbt.") and not counts_rows(config.get("fail_calc") or "count(*)"):
            raise NeedsDbt  # it may name the columns of the package's own query
        arguments = dict(test.test_metadata.kwargs)
        arguments.pop("model", None)
        for key, written in arguments.items():
            if key == "to" and _ONLY_A_REFERENCE.fullmatch(str(written)):
                arguments[key] = _relation_name(self._referred_to(test, written))
            else:
                arguments[key] = self._arguments.value_of(written)
        table = _Table(_relation_name(self.table_of(test)), config.get("where") or "", test.adapter)
        return _TESTS[name](table, **arguments)

    def _referred_to(self, test: Node, written: str) -> Node | Source:
        """Find which of a test's parents a call of `ref` or `source` means."""
        if not (call := _REFERENCE.search(written)):
            raise NeedsDbt
        names = re.findall(r"""['"]([^'"]+)['"]""", re.sub(r"\w+\s*=.*", "", call[2]))
        tables: dict[str, Any] = (
            self._manifest.sources if call[1] == "source" else self._manifest.nodes
        )
        parents = [tables[key] for key in set(test.depends_on.nodes) if key in tables]
        if call[1] == "source":
            parents = [one for one in parents if one.unique_id.endswith("." + ".".join(names))]
        elif len(parents) > 1:
            parents = [one for one in parents if one.unique_id != test.attached_node]
        if len(parents) != 1 or [parents[0].name] != names[-1:]:
            raise NeedsDbt
        found: Node | Source = parents[0]
        return found


def _relation_name(table: Node | Source) -> str:
    """Give a table's name as dbt writes it. A file, or a model without a table, needs dbt."""
    is_a_file = not table.meta.keys().isdisjoint(("external_location", "plugin"))
    is_a_file |= "external_location" in table.config
    if is_a_file or not _TABLE.fullmatch(table.relation_name or ""):
        raise NeedsDbt
    if isinstance(table, Node) and (table.is_ephemeral or table.is_function):
        raise NeedsDbt
    return str(table.relation_name)


class _Table(NamedTuple):
    """The table that a test is written on, with the test's `where`."""

    name: str
    where: str
    adapter: str

    def __str__(self) -> str:
        return (
            f"(select * from {self.name} where {self.where}\n) dbt_subquery"
            if self.where
            else self.name
        )

    def screen(self, aggregate: str, *values: str) -> str | None:
        """Fill an aggregate with values that are NULL outside the `where`, if all read one row."""
        if _BEYOND_A_ROW.search(" ".join([self.where, *values])):
            return None
        if self.where:
            values = tuple(f"case when ({self.where}\n) then {value}\nend" for value in values)
        return aggregate.format(*values)

    def narrowed(self, condition: str) -> str:
        """Give the condition that a row meets this one and the test's `where`."""
        return f"({self.where or 'true'}\n) and ({condition}\n)"

    def rows_where(
        self, condition: str, column: str = "", limits: Limits | None = None
    ) -> KnownTest:
        """Make the test that finds the rows where a condition is true."""
        return KnownTest(
            sql=f"select * from {self}\nwhere {condition}\n",
            screen=self.screen("count({})", f"case when ({condition}\n) then 1 end"),
            condition=self.narrowed(condition),
            column="" if self.where else column,
            limits=limits,
        )

    def quoted(self, names: object, is_wanted: bool) -> list[str]:
        """Give a list of columns, each in quotes if that is wanted."""
        if not (isinstance(names, list) and names and all(type(name) is str for name in names)):
            raise NeedsDbt
        return list(map(dialect_of(self.adapter).quote, names)) if is_wanted else names


# dbt's own. Their queries keep dbt's names for columns, which a `fail_calc` may use.


def _not_null(table: _Table, column_name: str) -> KnownTest:
    """Find the rows without a value."""
    test = table.rows_where(f"{column_name} is null", column_name)
    sql = f"select {column_name} from {table} where {column_name} is null"
    return replace(test, sql=sql, forbids="null")


def _unique(table: _Table, column_name: str) -> KnownTest:
    """Find the values that repeat."""
    is_cheap = dialect_of(table.adapter).counts_distinct_quickly
    return KnownTest(
        sql=f"select {column_name} as unique_field, count(*) as n_records from {table} "
        f"where {column_name} is not null group by {column_name} having count(*) > 1",
        screen=table.screen("count({0}) - count(distinct {0})", column_name) if is_cheap else None,
        column="" if table.where else column_name,
        forbids="repeats",
    )


def _accepted_values(
    table: _Table, column_name: str, values: object, quote: bool = True
) -> KnownTest:
    """Find the values that aren't listed."""
    if not (isinstance(values, list) and values):
        raise NeedsDbt
    listed = ",".join(f"'{value}'" if quote else str(value) for value in values)
    is_plain = all(
        type(v) is int or (quote and type(v) is str and not re.search(r"['\\]", v)) for v in values
    )
    limits = Limits(values=[str(v) if quote else v for v in values]) if is_plain else None
    return replace(
        table.rows_where(f"({column_name}) not in ({listed})", column_name, limits),
        sql=f"select * from (select {column_name} as value_field, count(*) as n_records "
        f"from {table} group by {column_name}) as all_values where value_field not in ({listed})",
    )


def _relationships(table: _Table, column_name: str, to: str, field: str) -> KnownTest:
    """Find the rows whose value the parent lacks."""
    return _orphans(table, f"{column_name} is not null", column_name, to, field)


def _orphans(table: _Table, children: str, column: str, parents: str, field: str) -> KnownTest:
    """Find the rows that meet the condition `children`, and have no match among the parents."""
    return KnownTest(
        sql=f"select from_field from (select {column} as from_field from {table} "
        f"where {children}\n) as child left join (select {field} as to_field from {parents}\n) "
        "as parent on child.from_field = parent.to_field where parent.to_field is null",
    )


# dbt-utils


def _relationships_where(
    table: _Table,
    column_name: str,
    to: str,
    field: str,
    from_condition: str = "1=1",
    to_condition: str = "1=1",
) -> KnownTest:
    """Find those of some rows whose value none of some parents has."""
    parents = f"{to} where {field} is not null and {to_condition}"
    children = f"{column_name} is not null and {from_condition}"
    test = _orphans(table, children, column_name, parents, field)
    return replace(test, condition=table.narrowed(children), returns=(column_name,))


def _unique_combination(
    table: _Table, combination_of_columns: object, quote_columns: bool = False
) -> KnownTest:
    """Find the combinations that repeat, NULLs included."""
    return _repeats(table, table.quoted(combination_of_columns, quote_columns), "true")


def _repeats(table: _Table, columns: list[str], condition: str) -> KnownTest:
    """Find the combinations that repeat among the rows where a condition is true."""
    listed = ", ".join(columns)
    return KnownTest(
        sql=f"select {listed} from {table} where {condition} group by {listed} having count(*) > 1",
        condition=table.narrowed(condition),
        returns=tuple(columns),
    )


def _expression_is_true(
    table: _Table, expression: str, column_name: str | None = None
) -> KnownTest:
    """Find the rows where an expression is false."""
    return table.rows_where(f"not({column_name or ''} {expression})")


def _accepted_range(
    table: _Table,
    column_name: str,
    min_value: object = None,
    max_value: object = None,
    inclusive: bool = True,
) -> KnownTest:
    """Find the rows outside a range."""
    outside = [
        f"not {bound}" for bound in _bounds(column_name, min_value, max_value, not inclusive)
    ]
    limits = _range(min_value, max_value, not inclusive)
    return table.rows_where("\nor ".join(["1 = 2", *outside]), column_name, limits)


def _not_empty_string(table: _Table, column_name: str, trim_whitespace: bool = True) -> KnownTest:
    """Find the rows with an empty text."""
    if type(trim_whitespace) is not bool:
        raise NeedsDbt
    value = f"trim({_plain(column_name)})" if trim_whitespace else _plain(column_name)
    return table.rows_where(f"{value} = ''")


def _at_least_one(table: _Table, column_name: str) -> KnownTest:
    """Give one row if a column has no value at all."""
    return _one_row_if(table, "count({}) = 0", _plain(column_name))


def _not_constant(table: _Table, column_name: str) -> KnownTest:
    """Give one row if a column has exactly one value."""
    return _one_row_if(table, "count(distinct {}) = 1", column_name)


def _one_row_if(table: _Table, condition: str, column: str) -> KnownTest:
    """Give one row if a condition on an aggregate of a column is true."""
    return KnownTest(
        sql=f"select count(*) as n_records from {table} having {condition.format(column)}",
        screen=table.screen(f"case when {condition} then 1 else 0 end", column),
    )


# dbt-expectations


def _column_exists(
    table: _Table, column_name: str, column_index: int | None = None, transform: str = "upper"
) -> KnownTest:
    """Ask for a column, by its name in any letter case."""
    if transform not in ("upper", "lower") or type(column_index or 0) is not int:
        raise NeedsDbt
    position = max(column_index, 1) if column_index else None
    return _of_a_column(table, ColumnTest(name=column_name, position=position))


def _in_type_list(table: _Table, column_name: str, column_type_list: object) -> KnownTest:
    """Ask that a column, if it is there, has one of some types as dbt's adapter names them."""
    types = table.quoted(column_type_list, False)
    if not dialect_of(table.adapter).has_dbt_types or "'" in "".join(types):
        raise NeedsDbt
    return _of_a_column(table, ColumnTest(name=column_name, types=tuple(map(str.upper, types))))


def _of_type(table: _Table, column_name: str, column_type: str) -> KnownTest:
    """Ask that a column, if it is there, has a type."""
    return _in_type_list(table, column_name, [column_type])


def _of_a_column(table: _Table, asked: ColumnTest) -> KnownTest:
    """Make a test that the list of columns answers. dbt can list none under a `where`."""
    # Adapters differ in whether they list the members of a struct.
    if table.where or not asked.name.isascii() or re.search(r"['.\\]", asked.name):
        raise NeedsDbt
    return KnownTest(sql="", asks=asked)


def _between(
    table: _Table,
    column_name: str,
    min_value: Any = None,
    max_value: Any = None,
    row_condition: str | None = None,
    strictly: bool = False,
    *,
    of_length: bool,
) -> KnownTest:
    """Find the rows whose value, or its length, is outside a range."""
    value = f"length({_plain(column_name)})" if of_length else _plain(column_name)
    bounds = "\nand ".join(_bounds(value, min_value, max_value, strictly))
    if not bounds or _WINDOW.search(bounds):
        raise NeedsDbt
    limits = _range(min_value, max_value, strictly)
    if of_length:
        is_simple = limits and not strictly
        limits = Limits(length=Length(min=min_value, max=max_value)) if is_simple else None
    return table.rows_where(
        f"({row_condition or 'true'}\n) and not ({bounds})",
        column_name,
        None if row_condition else limits,
    )


def _not_be_null(table: _Table, column_name: str, row_condition: str | None = None) -> KnownTest:
    """Find those of some rows that have no value."""
    missing = f"not ({_plain(column_name)} is not null)"
    return table.rows_where(f"({row_condition or 'true'}\n) and {missing}")


def _compound_unique(
    table: _Table,
    column_list: object,
    quote_columns: bool = False,
    ignore_row_if: str = "all_values_are_missing",
    row_condition: str | None = None,
) -> KnownTest:
    """Find the combinations that repeat, leaving out rows with all, or any, values missing."""
    joints = {"all_values_are_missing": " and ", "any_value_is_missing": " or "}
    if ignore_row_if not in joints:
        raise NeedsDbt
    columns = table.quoted(column_list, quote_columns)
    missing = joints[ignore_row_if].join(f"{column} is null" for column in columns)
    # The package puts no brackets around the condition, which matters if that has an `or`.
    return _repeats(table, columns, f"{row_condition or 'true'} and not ({missing})")


def _plain(column: str) -> str:
    """Give back a column's name, and leave a test of any other expression to dbt."""
    if not re.fullmatch(_NAME, column):
        raise NeedsDbt
    return column


def _bounds(value: str, least: object, most: object, is_strict: bool) -> list[str]:
    """Give the comparisons that a value within a range satisfies."""
    equal = "" if is_strict else "="
    ends = [(">", least), ("<", most)]
    return [f"{value} {sign}{equal} {end}" for sign, end in ends if end is not None]


def _range(least: Any, most: Any, is_strict: bool) -> Limits | None:
    """Give a range as a contract's limits, if its ends are whole numbers in their order."""
    ends = [end for end in (least, most) if end is not None]
    if not ends or any(type(end) is not int for end in ends) or ends != sorted(set(ends)):
        return None
    return Limits(above=least, below=most) if is_strict else Limits(min=least, max=most)


_TESTS: dict[str, Callable[..., KnownTest]] = {
    "dbt.not_null": _not_null,
    "dbt.unique": _unique,
    "dbt.accepted_values": _accepted_values,
    "dbt.relationships": _relationships,
    "dbt_utils.accepted_range": _accepted_range,
    "dbt_utils.at_least_one": _at_least_one,
    "dbt_utils.expression_is_true": _expression_is_true,
    "dbt_utils.not_constant": _not_constant,
    "dbt_utils.not_empty_string": _not_empty_string,
    "dbt_utils.relationships_where": _relationships_where,
    "dbt_utils.unique_combination_of_columns": _unique_combination,
    "dbt_expectations.expect_column_to_exist": _column_exists,
    "dbt_expectations.expect_column_value_lengths_to_be_between": partial(_between, of_length=True),
    "dbt_expectations.expect_column_values_to_be_between": partial(_between, of_length=False),
    "dbt_expectations.expect_column_values_to_be_in_type_list": _in_type_list,
    "dbt_expectations.expect_column_values_to_be_of_type": _of_type,
    "dbt_expectations.expect_column_values_to_not_be_null": _not_be_null,
    "dbt_expectations.expect_compound_columns_to_be_unique": _compound_unique,
}
