"""Looking a construct up by its name and its arguments' types, and spelling it."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence

from msgspec import Struct

from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.dialect import Dialect
from dataraft_dbt.sql.scratch_duckdb import ask_duckdb
from dataraft_dbt.sql.standard import literal
from dataraft_dbt.sql.types import DataType
from dataraft_dbt.translation.function_list import CORE, RESULTS
from dataraft_dbt.translation.sources import SAME, meanings
from dataraft_dbt.translation.values import (
    Call,
    Means,
    Signature,
    Unfit,
    Unlisted,
    Value,
    kind_of,
)

MAX_CHARACTERS = 900_000
NULL = Value("null", DataType("null"))
# Nearest first. A time with a zone that nothing else fits is taken in UTC.
_WIDENS = {
    "int": ("decimal", "real", "double"),
    "decimal": ("real", "double"),
    "real": ("double",),
    "date": ("timestamp", "timestamptz"),
    "timestamp": ("timestamptz",),
    "seconds": ("interval",),
    "milliseconds": ("interval",),
}
_NUMBERS = ("int", "decimal", "real", "double")
_READ_FROM_TEXT = ("boolean", *_NUMBERS, "date", "timestamp", "timestamptz", "time", "uuid")
_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_ORDERING = ("<", "<=", ">", ">=", "between")
_ISO = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?|\d{1,9}")


class Speller(Struct, frozen=True):
    """Spells constructs, casts and literals for one engine.

    `define` translates the SQL of a `Means`. `used` gathers each construct used, with its dialect.
    """

    dialect: Dialect
    written_in: str
    define: Callable[[Speller, str, Sequence[Value], str], Value]
    used: set[tuple[str, Signature]]

    def for_duckdb(self) -> Speller:
        """Give a speller for the same engine whose constructs have DuckDB's meanings."""
        return Speller(self.dialect, "duckdb", self.define, self.used)

    def apply(self, name: str, *given: Value, to: DataType | None = None, over: str = "") -> Value:
        """Spell the listed construct with this name that best fits the arguments' types."""
        signature = _best_fit(name, given)
        spelling = signature and self.dialect.spellings().get(signature, CORE.get(signature))
        if signature and self.written_in != "duckdb":
            meaning = meanings(self.written_in).get(signature)
            spelling = spelling if meaning == SAME else meaning
        if not signature or not spelling:
            raise Unfit(name, *given)
        self.used.add((self.written_in, signature))
        arguments = [
            self._argument(value, _wanted(parameter, value, given[0]), given)
            for value, parameter in zip(given, signature.parameters, strict=True)
        ]
        keeps_type = self.written_in != "duckdb" and name == "/"
        result = signature.parameters[0] if keeps_type else RESULTS[signature]
        kind = to or _result_type(result, arguments)
        call = Call(
            dialect=self.dialect,
            define=functools.partial(self.define, self.for_duckdb()),
            apply=self.for_duckdb().apply,
            name=name,
            parameters=signature.parameters,
            arguments=arguments,
            type=kind,
            over=over,
        )
        if isinstance(spelling, Means):
            value = Value(call.means(spelling.sql), kind)
        else:
            sql = call.filled(spelling) if isinstance(spelling, str) else spelling(call)
            value = Value(sql if sql in call.sql else f"({sql})", kind)
        if len(value.sql) > MAX_CHARACTERS:
            raise ContractError("the SQL grows too long when it is translated. Split the rule.")
        pairs = zip((v.kind for v in given), signature.parameters, strict=True)
        is_zoned = not to and kind.name == "timestamp" and ("timestamptz", "timestamp") in pairs
        return self.widened(value, "timestamptz") if is_zoned else value

    def _argument(self, value: Value, kind: str, given: Sequence[Value]) -> Value:
        """Convert an argument to its parameter's type.

        DuckDB reads a quoted time as the kind of time that stands beside it.
        """
        if isinstance(text := value.constant, str) and kind == "timestamp":
            kinds = {other.kind for other in given} - {"text"}
            if "timestamptz" in kinds:
                value = self.widened(value, "timestamptz")
            elif kinds == {"date"} and ":" in text:
                raise Unlisted(f"the text {text[:40]!r} beside a date, without a cast,")
        return self.widened(value, kind)

    def widened(self, value: Value, kind: str) -> Value:
        """Add the cast to a wider type that DuckDB would add by itself."""
        to = _type(kind)
        if value.kind == kind:
            return value
        if value.kind == "null":
            is_typed = kind in ("text", *_READ_FROM_TEXT)
            return Value(f"cast(null as {self.dialect.type_name(to)})" if is_typed else "null", to)
        if isinstance(value.constant, str):
            return self.widened(self._read(value.constant, to), kind)
        if kind == "decimal":
            return Value(value.sql, to)
        is_small = isinstance(value.constant, int) and abs(value.constant) <= 2**24
        cast = (self.for_duckdb() if is_small else self).apply(f"cast to {kind}", value, to=to)
        return Value(cast.sql, to, value.constant)

    def alike(self, values: Sequence[Value], what: str) -> list[Value]:
        """Convert values to the one type that DuckDB would compare them in."""
        if what in _ORDERING and any(value.kind in ("interval", "age") for value in values):
            values = [self._read_span(t) if isinstance(t := v.constant, str) else v for v in values]
            values = [Value(v.sql, _type("interval")) if v.kind == "age" else v for v in values]
            values = [  # in a comparison, a month has 30 days
                self.span(Value(f"({v.sql} * 30)", _type("int")), "day")
                if v.kind == "months"
                else v
                for v in values
            ]
        typed = [v.kind for v in values if v.kind != "null" and not isinstance(v.constant, str)]
        first = typed[0] if typed else "text" if any(v.kind == "text" for v in values) else "int"
        for kind in (first, *_WIDENS.get(first, ())):
            fits = all((cost := _cost(kind, value)) is not None and cost < 9 for value in values)
            if fits and kind == "decimal":
                values = [self._at_scale_of(values, value) for value in values]
            if fits and not kind.endswith("seconds"):
                return [self.widened(value, kind) for value in values]
        raise Unfit(what, *values)

    def cast(self, value: Value, to: DataType, *, is_try: bool = False) -> Value:
        """Spell an explicit `cast` or `try_cast`."""
        kind = kind_of(to)
        is_sized = len(to.parameters) == (2 if kind == "decimal" else 0)
        if (
            not is_sized
            or to.name in ("char", "enum")
            or kind not in ("text", "interval", *_READ_FROM_TEXT)
        ):
            raise Unlisted(f"a cast to {to}")
        if value.kind == "null" or (value.kind == kind and kind in ("boolean", "time", "uuid")):
            return self.widened(value, kind)
        if isinstance(value.constant, str) and kind != "text" and not is_try:
            return self._read(value.constant, to)
        can_fail = value.kind == "text" != kind or kind in ("int", "decimal", "real")
        verb = "try_cast" if is_try and can_fail else "cast"
        return self.apply(f"{verb} to {kind}", value, to=to)

    def number(self, text: str) -> Value:
        """Spell a numeric literal, with the type that DuckDB gives it."""
        digits = text.lstrip("-")
        if digits.isdigit() and len(digits) <= 38:
            return Value(f"({self.dialect.number(text)})", DataType("int"), int(text))
        if re.fullmatch(r"\d*\.\d*", digits) and len(digits) <= 39:
            return Value(f"({self.dialect.number(text)})", DataType("decimal"))
        if self.written_in != "duckdb":
            raise Unlisted(f"the number {text[:40]}")
        return self._read(text, DataType("double"))

    def span(self, count: Value, unit: str) -> Value:
        """Spell an interval of `count` units, as a number of seconds, milliseconds or months."""
        unit = unit.lower().removesuffix("s")
        if count.kind == "int" and unit == "millisecond":
            return Value(f"cast({count.sql} as bigint)", DataType("milliseconds"))
        if count.kind != "int" or unit not in _UNITS | _MONTHS:
            raise Unlisted("an interval other than whole milliseconds or a longer unit")
        sql = f"(cast({count.sql} as bigint) * {(_UNITS | _MONTHS)[unit]})"
        return Value(sql, DataType("seconds" if unit in _UNITS else "months"))

    def _at_scale_of(self, others: Sequence[Value], value: Value) -> Value:
        """Round a quoted number to the scale of the decimals beside it, as DuckDB does."""
        if not isinstance(text := value.constant, str):
            return value
        sizes = [other.type.parameters for other in others if other.kind == "decimal"]
        scale = max([0, *(int(size[1]) for size in sizes if size)])
        is_kept = re.fullmatch(rf"-?\d+(\.\d{{0,{scale}}}0*)?", text)
        if not is_kept and not (all(sizes) and self.written_in == "duckdb"):
            raise Unlisted(f"the number {text[:40]!r} in quotes, beside a decimal of no sure size,")
        return self.number(text if is_kept else _as_read(text, f"decimal(38,{scale})"))

    def _read_span(self, text: str) -> Value:
        """Spell the interval that a text such as `3 days` stands for."""
        count, _, unit = text.strip().partition(" ")
        if re.fullmatch(r"-?\d+", count) and unit.lower().removesuffix("s") in _UNITS | _MONTHS:
            return self.span(self.number(count), unit)
        parts = "year(v) * 12 + month(v) as months, epoch_us(v - to_months(months)), day(v)"
        [(months, micros, days)] = ask_duckdb(
            f"select {parts} from (select try_cast({literal(text)} as interval) as v)"
        )
        is_mixed = months is None or (months and (micros or days))
        if self.written_in != "duckdb" or is_mixed or micros % 1000:
            raise Unlisted(f"the interval {text.strip()[:40]!r}")
        if months:
            return self.span(self.number(str(months)), "month")
        size, unit = (1000, "millisecond") if micros % 1_000_000 else (1_000_000, "second")
        return self.span(self.number(str(micros // size)), unit)

    def _read(self, text: str, to: DataType) -> Value:
        """Spell a text literal as a value of another type, as DuckDB itself reads it."""
        if to.name == "interval":
            return self._read_span(text)
        if self.written_in != "duckdb" and not _ISO.fullmatch(text):
            raise Unlisted(f"the text {text[:40]!r} as {to}")
        found = _as_read(text, str(to))
        if kind_of(to) in ("real", "double"):
            found = found.replace("inf", "Infinity").replace("nan", "NaN")
        if to.name == "timestamptz":
            found += "+00:00"
        return Value(f"cast({self.dialect.literal(found)} as {self.dialect.type_name(to)})", to)


def _as_read(text: str, kind: str) -> str:
    """Ask DuckDB what a text is as a value of this type, and give that value's usual text."""
    read = f"try_cast({literal(text)} as {kind})"
    if kind.startswith("timestamptz"):
        read = f"cast({read} as timestamp)"
    [(found,)] = ask_duckdb(f"select cast({read} as varchar)")
    if found is None:
        raise ContractError(f"the SQL has {text[:40]!r}, which is no {kind}. Correct it.")
    return str(found)


@functools.cache
def _named(name: str) -> list[Signature]:
    """List the signatures of all the constructs with this name."""
    return [signature for signature in RESULTS if signature.name == name]


def _best_fit(name: str, given: Sequence[Value]) -> Signature | None:
    """Choose the signature that the arguments fit with the least widening, or give None."""
    fits = {}
    for signature in (one for one in _named(name) if len(one.parameters) == len(given)):
        costs = [
            _cost(_wanted(parameter, value, given[0]) if parameter == "item" else parameter, value)
            for parameter, value in zip(signature.parameters, given, strict=True)
        ]
        # Which type of number a function reads a quoted one as differs from function to function.
        is_quoted = any(
            isinstance(value.constant, str) and _wanted(parameter, value, given[0]) in _NUMBERS
            for parameter, value in zip(signature.parameters, given, strict=True)
        )
        if None not in costs and not is_quoted:
            fits[signature] = sum(filter(None, costs))
    return min(fits, key=fits.__getitem__, default=None)


def _cost(parameter: str, value: Value) -> int | None:
    """Give how far a value is from fitting a parameter, or None if it can't fit."""
    constant, wider = value.constant, _WIDENS.get(value.kind, ())
    if parameter == "#":
        return 0 if isinstance(constant, int) and constant >= 0 else None
    if parameter.startswith("'"):
        fits = isinstance(constant, str) and parameter in ("'", literal(constant.lower()))
        return 0 if fits else None
    if parameter == value.kind:
        return 0
    if parameter in wider:
        return 1 + wider.index(parameter)
    if parameter == "any" or value.kind == "null":
        return 4
    if isinstance(constant, str) and parameter in (*_READ_FROM_TEXT, "interval"):
        return 5
    return 9 if (value.kind, parameter) == ("timestamptz", "timestamp") else None


def _wanted(parameter: str, value: Value, first: Value) -> str:
    """Give the kind of value that a parameter stands for in this call."""
    if parameter == "item" and first.type.members:
        return kind_of(first.type.members[0][1])
    return value.kind if parameter in ("any", "#") or parameter[0] == "'" else parameter


def _type(kind: str) -> DataType:
    """Give the type that a kind in the table of constructs stands for."""
    return DataType({"text": "varchar", "int": "bigint"}.get(kind, kind))


def _result_type(result: str, arguments: Sequence[Value]) -> DataType:
    """Give the type of a construct's result, which may follow from its first argument."""
    if result == "any":
        return arguments[0].type
    if result.endswith("[]"):
        return DataType("list", members=(("", _type(result[:-2])),))
    if result not in ("item", "keys", "values"):
        return _type(result)
    if not (members := arguments[0].type.members):
        raise Unlisted("a list or map whose items have no type")
    return (
        members[0][1]
        if result == "item"
        else DataType("list", members=(members[1 if result == "values" else 0],))
    )
