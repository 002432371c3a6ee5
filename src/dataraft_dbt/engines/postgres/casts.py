"""Casts from text that give NULL rather than raise, which PostgreSQL has no syntax for."""

from __future__ import annotations

from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.standard import literal
from dataraft_dbt.sql.types import FLOATS, INTEGER_RANGES, TEXTS, TIMESTAMPS, DataType

_SPELLINGS = {
    **dict.fromkeys(("tinyint", "utinyint"), "smallint"),
    **dict.fromkeys(("usmallint", "uinteger"), "bigint"),
    **dict.fromkeys(("ubigint", "hugeint", "uhugeint", "bignum"), "numeric"),
    **dict.fromkeys(("timestamp_s", "timestamp_ms", "timestamp_ns"), "timestamp"),
    "double": "double precision",
    "blob": "bytea",
}
_NUMBER = r"[-+]?([0-9]{1,200}[.]?|[.][0-9])[0-9]{0,200}(e[-+]?[0-9]{1,3})?"
_CLOCK = r"(([01]?[0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]{1,12})?)?|24:00(:00)?)"
_ZONE = r"(z| ?utc|[-+](0[0-9]|1[0-5])(:?[0-5][0-9])?)?"
_DAY = r"(?!0000)[0-9]{4}(-[0-9]{1,2}-|/[0-9]{1,2}/)[0-9]{1,2}"
_SHAPES = {
    "boolean": "t|f|y|n|0|1|true|false|yes|no",
    "uuid": "[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}",
    "time": _CLOCK + _ZONE,
    "timetz": _CLOCK + _ZONE,
}


def spelled(kind: DataType) -> str:
    """Spell a type for PostgreSQL."""
    return _SPELLINGS.get(kind.name, str(kind))


def try_cast(text: str, kind: DataType) -> str:
    """Give SQL that casts a text to a type, or gives NULL if the text has another form."""

    def where(shape: str, value: str) -> str:
        padded = f"^({shape})$" if kind.name in ("boolean", "uuid") else f"^[ \t]*({shape})[ \t]*$"
        return f'case when {text} collate "C" ~* {literal(padded)} then {value} end'

    cast, number = f"cast({text} as {spelled(kind)})", f"cast({text} as numeric)"
    if kind.name in TEXTS:
        return text
    if kind.name in _SHAPES:
        return where(_SHAPES[kind.name], cast)
    if kind.name in INTEGER_RANGES:
        low, high = INTEGER_RANGES[kind.name]
        whole = f"cast(round({number}) as {spelled(kind)})"
        return where(
            _NUMBER, f"case when round({number}) between {low} and {high} then {whole} end"
        )
    if kind.name == "decimal":
        digits, scale = map(int, kind.parameters or ("18", "3"))
        rounded = f"round({number}, {scale})"
        return where(_NUMBER, f"case when abs({rounded}) < 1e{digits - scale} then {rounded} end")
    if kind.name in FLOATS:
        least, most = ("1e-323", "1.797e308") if kind.name == "double" else ("2e-45", "3.402e38")
        sized = (
            f"case when abs({number}) < {least} then 0 when abs({number}) <= {most} then {cast} "
            f"else cast({number} * cast('Infinity' as numeric) as {spelled(kind)}) end"
        )
        return where(f"{_NUMBER}|nan|[-+]?inf(inity)?", sized)
    if kind.name in TIMESTAMPS | {"date"}:
        pieces = f"regexp_match({text}, '([0-9]+)[-/]([0-9]+)[-/]([0-9]+)')"
        year, month, day = (f"cast(({pieces})[{n}] as int)" for n in (1, 2, 3))
        reached = f"make_date({year}, 1, 1) + make_interval(0, {month} - 1, 0, {day} - 1)"
        is_real = f"extract(month from {reached}) = {month}"
        return where(f"{_DAY}([ t]{_CLOCK}{_ZONE})?", f"case when {is_real} then {cast} end")
    raise ContractError(f"PostgreSQL can't try a cast to {kind}. Use `cast`, or a pattern.")
