"""SQL types under one spelling, whichever engine or contract named them.

sqlglot's types won't do: it gives a bare `decimal` a size, and a contract means any size.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.errors import ContractError, did_you_mean
from dataraft_dbt.sql.standard import quote
from dataraft_dbt.sql.text import PORTABLE, folded

_SIGNED = {"tinyint": 8, "smallint": 16, "int": 32, "bigint": 64, "hugeint": 128}
_UNSIGNED = {"utinyint": 8, "usmallint": 16, "uinteger": 32, "ubigint": 64, "uhugeint": 128}
INTEGER_RANGES: dict[str, tuple[int, int]] = {
    **{name: (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for name, bits in _SIGNED.items()},
    **{name: (0, 2**bits - 1) for name, bits in _UNSIGNED.items()},
}
INTEGERS = frozenset({*INTEGER_RANGES, "bignum"})
FLOATS = frozenset({"real", "double"})
NUMBERS = INTEGERS | FLOATS | {"decimal"}
TEXTS = frozenset({"varchar", "char", "enum"})
TIMESTAMP_DIGITS = {"timestamp_s": 0, "timestamp_ms": 3, "timestamp": 6, "timestamp_ns": 9}
TIMESTAMPS = frozenset({*TIMESTAMP_DIGITS, "timestamptz"})
NESTED = frozenset({"list", "struct", "tuple", "map", "union"})
FAMILIES = {"string": TEXTS, "integer": INTEGERS, "number": NUMBERS}

_SYNONYMS = {
    "boolean": "bool, logical",
    "tinyint": "int1",
    "smallint": "int2, short, int16",
    "int": "integer, int4, int32, signed",
    "bigint": "int8, long, int64",
    "hugeint": "int128",
    "utinyint": "uint8",
    "usmallint": "uint16",
    "uinteger": "uint32",
    "ubigint": "uint64",
    "uhugeint": "uint128",
    "bignum": "varint",
    "real": "float, float4",
    "double": "double precision, float8",
    "decimal": "numeric, dec",
    "varchar": "text, string, character varying, nvarchar",
    "char": "character, bpchar",
    "blob": "bytea, binary, varbinary",
    "bit": "bitstring, bit varying, varbit",
    "time": "time without time zone",
    "timetz": "time with time zone",
    "timestamp": "datetime, timestamp_us, timestamp without time zone",
    "timestamptz": "timestamp with time zone",
    "interval": "interval day to second, interval year to month",
    "uuid": "guid",
    "list": "array",
    "struct": "row",
}
_OTHERS = "date time_ns timestamptz_ns json jsonb variant geometry inet cidr macaddr xml money"
_UNTYPED = '"null"'  # what DuckDB 2 gives a bare NULL, or the items of []
_PLAIN_NAMES = [*_SYNONYMS, *_OTHERS.split(), *TEXTS, *TIMESTAMPS, *NESTED, _UNTYPED]
_NAMES = {name: name for name in _PLAIN_NAMES} | {
    synonym: name for name, synonyms in _SYNONYMS.items() for synonym in synonyms.split(", ")
}
# Only engines report these. In a contract, `number` is a family.
_REPORTED = {"number": "decimal", "timestamp_ntz": "timestamp", "object": "json"}
_REPORTED |= dict.fromkeys(("timestamp_tz", "timestamp_ltz"), "timestamptz")
_TOKEN = re.compile(r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|[\w$.-]+|\S""")
MAX_NESTING = 32


class DataType(Struct, frozen=True):
    """A SQL type. `parameters` are sizes or enum labels, and `members` its named inner types."""

    name: str
    parameters: tuple[str, ...] = ()
    members: tuple[tuple[str, DataType], ...] = ()

    def __str__(self) -> str:
        if self.name == "list" and self.members:
            return f"{self.members[0][1]}[{''.join(self.parameters)}]"
        members = [f"{quote(name)} {member}".strip() for name, member in self.members]
        inside = ", ".join(members) or ",".join(self.parameters)
        return f"{self.name}({inside})" if inside else self.name

    @property
    def is_known(self) -> bool:
        """Whether the type is one that contracts can name."""
        return self.name in _NAMES

    def leaves(self) -> Iterator[DataType]:
        """Yield the plain types inside this one, or itself if it is plain."""
        if not self.members:
            yield self
        for _, member in self.members:
            yield from member.leaves()

    def map_leaves(self, change: Callable[[DataType], DataType]) -> DataType:
        """Give this type with `change` applied to each plain type in it."""
        if not self.members:
            return change(self)
        return replace(self, members=tuple((n, m.map_leaves(change)) for n, m in self.members))


TEXT = DataType("varchar")


class Field(Struct, frozen=True):
    """A column of a table. `type` is in the engine's own spelling."""

    name: str
    type: str

    @property
    def data_type(self) -> DataType:
        """The column's type, parsed into the common spelling."""
        return engine_type(self.type)


@functools.lru_cache(maxsize=4096)
def engine_type(text: str) -> DataType:
    """Parse a type that an engine reported. One that we don't know keeps its text as its name."""
    try:
        (found,) = _Parser(text).alternatives()
    except (ContractError, ValueError):
        return DataType(text.lower())
    return found


@functools.lru_cache(maxsize=4096)
def declared_types(text: str, dialect: str = PORTABLE) -> tuple[DataType, ...]:
    """Parse a contract's type, such as `date | timestamp`, into its alternatives."""
    return tuple(_Parser(text, dialect, families=True).alternatives())


def accepts(declared: DataType, actual: DataType) -> bool:
    """Say whether a column of type `actual` is what a contract declared."""
    if declared.name in FAMILIES:
        return actual.name in FAMILIES[declared.name]
    if declared.name in ("varchar", "char") and actual == DataType("varchar"):
        return True  # all that DuckDB has; a declared length is then checked on the values
    if declared.name in TIMESTAMP_DIGITS and actual.name in TIMESTAMP_DIGITS:
        if declared == DataType("timestamp"):
            return actual.name == "timestamp"
        return second_digits(declared) == second_digits(actual)
    if declared.name != actual.name:
        return False
    if declared.name in ("time", "timetz", "timestamptz") and declared.parameters:
        return second_digits(declared) == second_digits(actual)
    if declared.parameters and declared.parameters != actual.parameters:
        return False
    return not declared.members or (
        len(declared.members) == len(actual.members)
        and all(
            folded(name) == folded(actual_name) and accepts(member, actual_member)
            for (name, member), (actual_name, actual_member) in zip(
                declared.members, actual.members, strict=True
            )
        )
    )


def second_digits(time: DataType) -> int:
    """Give the number of fractional digits of seconds that a time or timestamp type keeps."""
    return int(time.parameters[0]) if time.parameters else TIMESTAMP_DIGITS.get(time.name, 6)


class _Parser:
    """Parses the text of a type, in any of our engines' spellings."""

    def __init__(self, text: str, dialect: str = PORTABLE, *, families: bool = False) -> None:
        self._text, self._dialect, self._families = text, dialect, families
        self._tokens: list[str] = ["", *reversed(_TOKEN.findall(text))]

    def alternatives(self) -> list[DataType]:
        """Parse the whole text as types separated by `|`."""
        found = [self._family() or self._type(0)]
        while self._take("|"):
            found.append(self._family() or self._type(0))
        if self._tokens[-1]:
            raise self._malformed()
        return found

    def _family(self) -> DataType | None:
        """Take the name of a family such as `number`, if one comes next and stands alone."""
        word = self._tokens[-1].lower()
        if self._families and word in FAMILIES and self._tokens[-2] in ("", "|"):
            return DataType(self._tokens.pop().lower())
        return None

    def _type(self, depth: int) -> DataType:
        """Take one type, with its sizes, its members and any brackets after it."""
        words = self._words()
        parameters: list[str] = []
        members: list[tuple[str, DataType]] = []
        if depth > MAX_NESTING:
            raise ContractError(f"a type is nested over {MAX_NESTING} levels deep. Flatten it.")
        if closer := ")" if self._take("(") else ">" if self._take("<") else None:
            outer = self._name(words)
            while not (parameters or members) or self._take(","):
                if outer in NESTED:
                    label = self._label() if outer in ("struct", "union") else ""
                    members.append((label, self._type(depth + 1)))
                else:
                    parameters.append(self._parameter(outer))
            if not self._take(closer):
                raise self._malformed()
            words += self._words()  # as in timestamp(3) with time zone
        name = self._name(words)
        if name == "decimal" and len(parameters) == 1:
            parameters.append("0")
        if words == ["number"] and parameters[1:] in ([], ["0"]):
            name, parameters = "bigint" if int(next(iter(parameters), 38)) < 19 else "hugeint", []
        if name == "list" and not (members or self._families):  # its items may be anything
            name = "json"
        if words == ["float"] and parameters:  # binary digits, as every engine reads them
            name = "real" if int(parameters.pop()) <= 24 else "double"
        found = DataType(name, tuple(parameters), tuple(members))
        while self._take("["):
            size = () if self._tokens[-1] == "]" else (self._parameter("list"),)
            depth += 1
            if not self._take("]") or depth > MAX_NESTING:
                raise self._malformed()
            found = DataType("list", size, (("", found),))
        return found

    def _name(self, words: list[str]) -> str:
        """Give the common name for a type's words, or refuse an unknown one."""
        name = " ".join(words)
        if name == "float" and self._dialect != PORTABLE:
            return "double"
        if name in _REPORTED and not self._families:
            return _REPORTED[name]
        if name not in _NAMES:
            advice = did_you_mean(name, [*FAMILIES, *_NAMES])
            raise ContractError(
                f"unknown type {self._text[:200]!r}."
                + (advice or " Use string, integer, number or a SQL type.")
            )
        return _NAMES[name]

    def _words(self) -> list[str]:
        """Take the words that come next, in lower case."""
        words = []
        while self._tokens[-1][:1].isalpha() or self._tokens[-1].lower() == _UNTYPED:
            words.append(self._tokens.pop().lower())
        return words

    def _label(self) -> str:
        """Take the name of a struct's member."""
        if not self._tokens[-1]:
            raise self._malformed()
        label = self._tokens.pop()
        self._take(":")
        return label[1:-1].replace('""', '"') if label.startswith('"') else label

    def _parameter(self, outer: str) -> str:
        """Take one size, or one label of an enum."""
        token = self._tokens[-1]
        if not re.fullmatch(r"(?s)'.*'" if outer in ("enum", "geometry") else r"-?\d{1,10}", token):
            raise self._malformed()
        return self._tokens.pop()

    def _take(self, token: str) -> bool:
        """Take the next token if it is this one, and say whether it was."""
        return self._tokens[-1] == token and bool(self._tokens.pop())

    def _malformed(self) -> ContractError:
        """Word the error for a type that can't be parsed."""
        return ContractError(
            f"can't read the type {self._text[:200]!r}. Write it as in SQL, and in quotes if it "
            'holds a comma: "decimal(12,2)".'
        )
