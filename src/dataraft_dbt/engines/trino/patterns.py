"""RE2 patterns in Java's syntax."""

from __future__ import annotations

from dataraft_dbt.engines.pattern_tokens import Flavour, parse_pattern
from dataraft_dbt.sql.patterns import to_re2


class _Java(Flavour):
    anchors = (r"\A", r"\z", r"(?:\A|(?<=\n))", r"(?=\n|\z)")
    escape = r"\x{{{:x}}}"


def to_java(pattern: str) -> str:
    return _Java().spell(parse_pattern(to_re2(pattern)))
