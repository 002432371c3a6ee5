"""A translated expression with its type, and the notation of the tables of constructs."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

from msgspec import Struct

from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.dialect import Dialect
from dataraft_dbt.sql.types import INTEGERS, TEXTS, DataType

_GROUPS = {
    "EXACT": "int decimal",
    "FLOAT": "real double",
    "NUMBER": "int decimal real double",
    "MOMENT": "date timestamp timestamptz",
    "SPAN": "seconds months",
    "PLAIN": "boolean int decimal real double text date timestamp timestamptz time uuid",
    "ORDERED": "int decimal real double text date timestamp timestamptz time interval",
}


class Unlisted(Exception):
    """A part of the SQL that isn't on the list. `node` is where the user wrote it."""

    node: Any = None


class Unfit(Unlisted):
    """A construct that doesn't take these types. Its arguments are its name and the values."""


class Untranslated(ContractError):
    """The refusal of a rule's SQL that can't be translated exactly."""


class Value(Struct, frozen=True):
    """A translated expression with its type.

    `sql` needs no parentheses around it. `constant` is the text or the integer of a literal.

    `type` has a size only where it is certain. `milliseconds`, `seconds` and `months` are the
    types of `interval 2 day` and its like, whose `sql` is the number of them. An `age` is an
    interval that is sure only in comparisons.
    """

    sql: str
    type: DataType
    constant: str | int | None = None

    @property
    def kind(self) -> str:
        """The type's family, as the table of constructs names it."""
        return kind_of(self.type)


class Means(Struct, frozen=True):
    """A construct in terms of others: DuckDB's SQL over the arguments `a`, `b` and `c`."""

    sql: str


class Signature(Struct, frozen=True):
    """A construct's name, with the kinds of its parameters."""

    name: str
    parameters: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(self.parameters)})"


class Call(Struct, frozen=True, kw_only=True):
    """One use of a construct. `type` is its result's, and `over` follows an aggregate.

    `define` and `apply` translate from DuckDB, for a spelling that builds on other constructs.
    """

    dialect: Dialect
    define: Callable[[str, Sequence[Value], str], Value]
    apply: Callable[..., Value]
    name: str
    parameters: tuple[str, ...]
    arguments: Sequence[Value]
    type: DataType
    over: str

    @property
    def sql(self) -> list[str]:
        """The SQL of each argument."""
        return [argument.sql for argument in self.arguments]

    def text(self, place: int) -> str:
        """Give the text of the literal argument at this index, or "" if it was left out."""
        return "".join(str(value.constant) for value in self.arguments[place : place + 1])

    def filled(self, template: str) -> str:
        """Fill a template of the engine's SQL with the arguments, the name and the
        result's type.
        """
        spelled = self.dialect.type_name(self.type) if "{type}" in template else ""
        return template.format(
            *self.sql, name=self.name, all=", ".join(self.sql), type=spelled, over=self.over
        )

    def means(self, sql: str) -> str:
        """Translate DuckDB's SQL in which `a`, `b` and `c` are this call's arguments."""
        return self.value(sql, *self.arguments).sql

    def value(self, sql: str, *arguments: Value) -> Value:
        """Translate DuckDB's SQL in which `a`, `b` and `c` are these values."""
        return self.define(sql, arguments, self.over)

    def other(self, name: str, *arguments: Value) -> str:
        """Spell another construct on these values, with this call's result type."""
        return self.apply(name, *arguments, to=self.type).sql

    def failure(self, text: str, cause: str) -> str:
        """Give SQL that raises an error with `cause` where it is reached.

        `text` comes from the row, which keeps a planner from raising it early.
        """
        kind = DataType("varchar")
        return self.other(
            "error with", Value(text, kind), Value(self.dialect.literal(cause), kind, cause)
        )


Spelling = str | Means | Callable[[Call], str] | None
"""Text is a template over `{0}`, `{1}`, `{name}` and `{type}`, with `{over}` after an aggregate.

None refuses the construct.
"""


def kind_of(kind: DataType) -> str:
    """Give a type's family, such as `int` for all the integers."""
    if kind.name in INTEGERS:
        return "int"
    return "text" if kind.name in TEXTS else "json" if kind.name == "jsonb" else kind.name


def signatures(text: str) -> list[tuple[Signature, str]]:
    """Expand a line such as `min|max(NUMBER) NUMBER` to each signature with its result.

    `|` separates choices, and a word in capitals is the same one of its group throughout. Besides
    a type, a parameter may be `any`, `#` for a whole number from 0 that is written out, `'` for a
    text that is, or that very text in quotes.
    """
    if group := next((word for word in _GROUPS if word in text), None):
        kinds = _GROUPS[group].split()
        return [found for kind in kinds for found in signatures(text.replace(group, kind))]
    names, _, rest = text.partition("(")
    inside, _, result = rest.partition(")")
    choices = [parameter.split("|") for parameter in inside.split(", ") if parameter]
    return [
        (Signature(name, parameters), result.strip())
        for name in re.findall(r"\|\||[^|]+", names)
        for parameters in product(*choices)
    ]


def table(lines: Mapping[str, Spelling]) -> dict[Signature, Spelling]:
    """Expand lines of spellings to one for each signature. A later line overrides an earlier."""
    return {one: spelling for line, spelling in lines.items() for one, _ in signatures(line)}


def refused(lines: str) -> dict[Signature, Spelling]:
    """Give a `table` that refuses the constructs in a text, between semicolons or line breaks."""
    return table(dict.fromkeys(filter(None, map(str.strip, re.split("[;\n]", lines)))))
