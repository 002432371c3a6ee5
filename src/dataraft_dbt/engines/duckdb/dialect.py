"""DuckDB's spellings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from dataraft_dbt.engines.duckdb.floats import nan_bits
from dataraft_dbt.engines.pattern_tokens import with_branches_apart
from dataraft_dbt.engines.sharing_dialect import SharingDialect
from dataraft_dbt.sql.dialect import JsonSql
from dataraft_dbt.sql.patterns import to_re2
from dataraft_dbt.sql.standard import literal
from dataraft_dbt.sql.types import FLOATS, DataType, Field
from dataraft_dbt.translation import function_list
from dataraft_dbt.translation.values import Signature, Spelling, table

_SHORT_LIST = 32
_SPELLINGS = function_list.SPELLINGS | table(
    {"//(int, int)": "{0} // {1}", "strlen(text)": "strlen({0})"}
)


class DuckDbDialect(SharingDialect):
    """The SQL that shared code asks for, as DuckDB spells it."""

    name = "duckdb"
    has_dbt_types = True
    has_text_lengths = False
    json = JsonSql(
        member="json_extract({0}, {1})",
        kind="nullif(regexp_replace(replace(lower(json_type({0})), 'varchar', 'string'), "
        "'u?bigint|double', 'number'), 'null')",
        items="json_extract({0}, '$[*]')",
        keys="json_extract(to_json(json_keys({0})), '$[*]')",
        values="json_extract({0}, '$.*')",
        convert="try_cast(json_extract_string({0}, '$') as {1})",
    )

    def json_text(self, document: str, key: str) -> str:
        return f"json_extract_string({document}, {literal(f'$.{key}')})"

    def seconds_since(self, utc: str) -> str:
        return f"(epoch_us(now()) - epoch_us({utc})) // 1000000"

    def search(self, text: str, pattern: str) -> str:
        return f"regexp_matches({text}, {literal(with_branches_apart(to_re2(pattern)))})"

    def own_sql(self, sql: str) -> str:
        from dataraft_dbt.engines.duckdb.patterns import with_safe_patterns

        return with_safe_patterns(sql)

    def renamed(self, table: str, names: Sequence[str], aliases: Sequence[str]) -> str:
        # By position, since DuckDB takes two names that differ only in case for one.
        return f"select * from {table} as t({', '.join(aliases)})"

    def spellings(self) -> Mapping[Signature, Spelling]:
        return _SPELLINGS

    def is_nan(self, number: str) -> str:
        return f"isnan({number})"

    def text(self, value: str, kind: DataType) -> str:
        text = value if kind.name == "varchar" else super().text(value, kind)
        return f'({text} collate "binary")'

    def uncollated(self, value: str, kind: DataType) -> str:
        return self.text(value, kind) if kind.name == "varchar" else _rebuilt(value, kind)

    def distinguishing(self, value: str, kind: DataType) -> list[str]:
        if kind.name in FLOATS:
            return [value, f"signbit({value})"]
        if kind.name == "variant":
            return [self.text(value, kind), f"variant_typeof({value})"]
        # The text of a union leaves out its tag.
        usual = super().distinguishing(value, kind)
        return [*usual, value] if "union(" in str(kind) else usual

    def same_row(self, one: str, other: str, fields: Sequence[Field]) -> str:
        sides = (
            [bits for f in fields for bits in nan_bits(self.quote(alias, f.name), f.data_type)]
            for alias in (one, other)
        )
        same_bits = (f"{a} is not distinct from {b}" for a, b in zip(*sides, strict=True))
        return " and ".join([super().same_row(one, other, fields), *same_bits])

    def row_hash(self, fields: Sequence[Field]) -> str:
        values = (self.distinguishing(self.quote(f.name), f.data_type)[0] for f in fields)
        return f"hash({', '.join(values)})"

    def is_among(self, text: str, literals: Sequence[str]) -> str:
        if len(literals) > _SHORT_LIST:
            return super().is_among(text, literals)
        # DuckDB calls a function once for each value in a column's dictionary; IN, for each row.
        found = f"list_position([{', '.join(literals)}], {text}) is not null"
        return f"({found} or ({text} is null and null))"

    def items(self, value: str) -> str:
        return f"len({value})"


def _rebuilt(value: str, kind: DataType) -> str:
    """Give SQL that rebuilds a value with new texts in it, so that they have no collation.

    A cast, or `collate`, would keep the collation.
    """
    if all(leaf.name != "varchar" for leaf in kind.leaves()):
        return value
    if kind.name == "list":
        return f"list_transform({value}, lambda item: {_rebuilt('item', kind.members[0][1])})"
    if kind.name == "map":
        keys, values = (
            _rebuilt(f"map_{half}({value})", DataType("list", members=(member,)))
            for half, member in zip(("keys", "values"), kind.members, strict=True)
        )
        return f"map({keys}, {values})"
    if kind.name == "struct":
        members = ", ".join(
            f"{literal(name)}: {_rebuilt(f'({value})[{literal(name)}]', member)}"
            for name, member in kind.members
        )
        return f"case when {value} is not null then {{{members}}} end"
    return value if kind.members else f"decode(encode({value}))"
