"""Snowflake's spellings."""

from __future__ import annotations

import re
import string
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from dataraft_dbt.engines.names import split_for_shortening
from dataraft_dbt.engines.snowflake.patterns import to_posix
from dataraft_dbt.sql.dialect import Dialect
from dataraft_dbt.sql.text import Cell
from dataraft_dbt.sql.types import INTEGERS, DataType, Field, accepts, engine_type

_UPPER = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)
_MAX_NAME, _MAX_DIGITS = 255, 38
_HEX = "X" * 15
_TYPES = {"real": "double", "timestamp": "timestamp_ntz", "timestamptz": "timestamp_tz"}
_TYPES |= {"blob": "binary", "json": "variant", "uuid": "varchar"}
_STAMP = "YYYY-MM-DD HH24:MI:SS.FF9"
# The types that a contract may declare for each of those that hold JSON.
_HOLDS = {"JSON": ("variant",), "ARRAY": ("list",), "OBJECT": ("struct", "map")}
_HASHED_WHOLE = INTEGERS | {"decimal", "boolean", "date", "time", "timestamp", "blob"}
# What a row's hash doesn't see: the sign of a zero, a time's offset, and a text's collation.
_UNHASHED = {
    "double": "iff({0} = 0 and atan2({0}, -1) < 0, '-', '')",
    "timestamptz": "to_varchar({0}, 'TZH:TZM')",
    "varchar": "collation({0})",
}


class SnowflakeDialect(Dialect):
    """The SQL that shared code asks for, as Snowflake spells it."""

    name = "snowflake"
    max_aggregates = 500
    is_case_sensitive = True
    has_text_lengths = False
    has_except_all = False
    any_order = " order by 0"
    hash_method = "sha256-snowflake-rows-1"

    def literal(self, value: Cell) -> str:
        written = super().literal(value)
        if isinstance(value, datetime):  # what `timestamp` means is a setting of the account
            return f"cast({written.removeprefix('timestamp ')} as timestamp_ntz)"
        return written.replace("\\", "\\\\")

    def unquoted(self, name: str) -> str:
        return name.translate(_UPPER)

    def object_name(self, name: str) -> str:
        if len(name) > _MAX_NAME:
            stem, ending = split_for_shortening(name.lower())
            name = stem[: _MAX_NAME - 50] + ending
        return self.unquoted(name.lower())

    def paging(self, limit: int | None, offset: int | None) -> str:
        if offset is None:
            return super().paging(limit, offset)
        return f" limit {self.literal(limit)} offset {offset}"  # a limit of NULL is none

    def commenting(self, view: str, texts: Iterable[tuple[str, str]]) -> list[str]:
        return []

    @property
    def for_ledger(self) -> Dialect:
        return _ForLedger()

    def json_text(self, document: str, key: str) -> str:
        return f"cast(get(try_parse_json({document}), {self.literal(key)}) as varchar)"

    def seconds_since(self, utc: str) -> str:
        return f"floor(datediff(millisecond, {utc}, sysdate()) / 1000)"

    def row_hash(self, fields: Sequence[Field]) -> str:
        """Give SQL for a row's SHA-256. Snowflake's own HASH has 64 bits, and is not
        cryptographic.
        """
        texts = (self._hashable(self.quote(field.name), field.data_type) for field in fields)
        row = ", ".join(f"coalesce({text} || ',', '~')" for text in texts)
        return f"sha2(concat({row}, ''), 256)"

    def sums_of_hashes(self, hashes: str) -> list[str]:
        return [f"sum(to_number(substr({hashes}, {at}, 15), '{_HEX}'))" for at in (1, 16, 31, 46)]

    def unhashed(self, hashes: str, fields: Sequence[Field]) -> list[str] | None:
        # A TIMESTAMP_LTZ stores no offset. It shows that of the session.
        others = (field for field in fields if not field.type.startswith("TIMESTAMP_LTZ"))
        kinds = {self.quote(field.name): field.data_type.name for field in others}
        if not set(kinds.values()) <= _HASHED_WHOLE | _UNHASHED.keys():
            return None  # a VARIANT's text hides whether a value is a date or a string
        texts = [_UNHASHED[kind].format(name) for name, kind in kinds.items() if kind in _UNHASHED]
        row = ", ".join(f"coalesce({text}, '') || ','" for text in texts)
        return [f"hash_agg(concat({hashes}, {row}))"] if texts else []

    def _hashable(self, value: str, kind: DataType) -> str:
        """Give SQL for a value's exact text, in a form that can't run into the next value's."""
        if kind.name == "double":
            return _bits(value)
        text = self.text(value, kind)
        is_free = kind.name in ("varchar", "json") or not kind.is_known
        return f"length({text}) || ':' || {text}" if is_free else text

    def needs_its_text(self, field: Field) -> bool:
        return field.type.startswith("TIMESTAMP_TZ")  # Arrow has no offset for each value

    def search(self, text: str, pattern: str) -> str:
        return f"regexp_like({text}, {self.literal(to_posix(pattern))}, 's')"

    def is_nan(self, number: str) -> str:
        return f"({number} = cast('NaN' as double))"

    def text(self, value: str, kind: DataType) -> str:
        """Give SQL for a value's text, in a format that the account's settings can't change."""
        if kind.name == "varchar":
            return f"collate({value}, '')"
        if kind.name == "double":  # its usual text has ten digits
            usual = f"to_varchar({value})"
            return f"iff(try_to_double({usual}) = {value}, {usual}, to_varchar({value}, 'TME'))"
        if kind.name == "timestamptz":
            utc = f"cast(convert_timezone('UTC', {value}) as timestamp_ntz)"
            return f"({self.text(utc, DataType('timestamp'))} || '+00')"
        if kind.name in ("timestamp", "time"):
            form = _STAMP if kind.name == "timestamp" else _STAMP.partition(" ")[2]
            return f"rtrim(rtrim(to_varchar({value}, '{form}'), '0'), '.')"
        return {
            "date": "to_varchar({}, 'YYYY-MM-DD')",
            "blob": "hex_encode({})",
            "json": "to_json(cast({} as variant))",
            "map": "to_json(cast({} as variant))",
            "vector": "to_json(cast({} as array))",
            "geography": "hex_encode(st_asewkb({}))",
            "geometry": "hex_encode(st_asewkb({}))",
        }.get(kind.name, "to_varchar({})").format(value)

    def uncollated(self, value: str, kind: DataType) -> str:
        return self.text(value, kind) if kind.name == "varchar" else value

    def distinguishing(self, value: str, kind: DataType) -> list[str]:
        return [value] if kind.name == "double" else super().distinguishing(value, kind)

    def number(self, text: str) -> str:
        digits = len(text.lstrip("-0").replace(".", ""))
        # A longer number lies beyond every exact column, where a float compares just as well.
        return f"cast('{text}' as double)" if digits > _MAX_DIGITS else text

    def type_name(self, kind: DataType) -> str:
        if kind.name in INTEGERS:
            return "number(38,0)" if kind.name == "hugeint" else "bigint"
        sizes = f"({','.join(kind.parameters)})" if kind.parameters else ""
        return _TYPES.get(kind.name, kind.name) + sizes

    def has_type(self, field: Field, declared: DataType) -> bool:
        """Say whether a column has a declared type. All integers are NUMBER(38,0), all
        floats wide.
        """
        actual = field.data_type
        if actual.name in INTEGERS:
            as_decimal = engine_type(re.sub("^NUMBER", "decimal", field.type))
            is_synonym = declared.name in ("tinyint", "smallint", "int", "bigint", "hugeint")
            return is_synonym or accepts(declared, actual) or accepts(declared, as_decimal)
        synonyms = ("real",) if actual.name == "double" else _HOLDS.get(field.type, ())
        return (declared.name in synonyms and not declared.members) or accepts(declared, actual)

    def common_type(self, declared: str) -> str:
        kind = engine_type(declared)
        is_own = re.match(r"(?i)\s*(number|timestamp_|object|array)", declared) and kind.is_known
        return str(kind) if is_own else declared

    def enforced_type(self, declared: str, *, is_view: bool) -> str:
        """Give what dbt enforces of a type. In a view it compares only kinds, and not sizes."""
        is_exact = engine_type(declared).name in INTEGERS | {"decimal"}
        if is_exact and (is_view or declared == "decimal"):
            return "decimal"
        return declared.partition("(")[0] if is_view else declared

    def spellings(self) -> Mapping[Any, Any]:
        from dataraft_dbt.engines.snowflake.rule_sql import SPELLINGS

        return SPELLINGS


class _ForLedger(SnowflakeDialect):
    """The dialect for the ledger's own tables, whose plain names are stored in upper case."""

    def quote(self, *names: str | None) -> str:
        return super().quote(*(name and self.unquoted(name) for name in names))


def _bits(value: str) -> str:
    """Give SQL for a float's exponent and mantissa, since no text of it is sure to be exact.

    The logarithm only guesses the exponent. Scaling by a power of two loses nothing.
    """
    size = f"nullif(abs({value}), 0)"
    guess = f"least(round(log(2, {size})), 1023)"
    exponent = f"({guess} - iff({size} < pow(2, {guess}), 1, 0))"
    # The manual says that CASE stops at its first match. A digest must not fail even if not.
    finite = f"iff(abs({value}) < cast('inf' as double), {value}, null)"
    scaled = f"({finite} / pow(2, {exponent}) * {2**26})"
    numbers = (exponent, f"floor({scaled})", f"({scaled} - floor({scaled})) * {2**26}")
    digits = " || ':' || ".join(f"to_varchar(cast({number} as bigint))" for number in numbers)
    cases = (
        f"when {value} = cast('{n}' as double) then '{n}'" for n in ("0", "NaN", "inf", "-inf")
    )
    return f"case {' '.join(cases)} else {digits} end"
