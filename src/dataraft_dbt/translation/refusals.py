"""A part of the SQL that isn't on the list, in the user's own words."""

from __future__ import annotations

import re
from contextlib import suppress
from itertools import product
from typing import Any

import sqlglot
from sqlglot import TokenType
from sqlglot.errors import SqlglotError

from dataraft_dbt.translation.expressions import parse_plainly
from dataraft_dbt.translation.values import Unfit, Unlisted

_SHOWN = 80
# The constructs that a clause uses, outside any expression.
_USES = {"equality of": "grouping", "=": "a join", "order of": "sorting", "items of": "`unnest`"}


def described(error: Unlisted, text: str, dialect: str) -> str:
    """Word which part of the user's SQL isn't translated, quoting it where possible."""
    written = f"`{_written(error.node, text, dialect)[:_SHOWN]}`" if error.node else ""
    if not isinstance(error, Unfit):
        return str(error).replace("{}", written) if written else str(error)
    name, *values = error.args
    kinds = " and ".join(dict.fromkeys(value.kind for value in values))
    if name == "result of":
        return f"a result of the type {kinds}"
    construct = written or _USES.get(name, f"`{name}`")
    return f"{construct} on {kinds}" if kinds else construct


def _written(node: Any, text: str, dialect: str) -> str:
    """Give a node's text as the user wrote it.

    Only names and literals know their place, so tokens are added around them until they parse as
    the node.
    """
    tokens = sqlglot.tokenize(text, read=dialect)
    starts = {part.meta.get("start") for part in node.walk()}
    known = [place for place, token in enumerate(tokens) if token.start in starts]
    is_short = known and known[-1] - known[0] < _SHOWN
    for before, after in sorted(product(range(5), range(8)), key=sum) if is_short else ():
        near = tokens[max(known[0] - before, 0) : known[-1] + after + 1]
        part, kinds = text[near[0].start : near[-1].end + 1], [one.token_type for one in near]
        is_closed = kinds.count(TokenType.L_PAREN) == kinds.count(TokenType.R_PAREN)
        with suppress(SqlglotError, StopIteration):
            if is_closed and parse_plainly(part, dialect) == node:
                return re.sub(r"dataraft_table_\d+", "{{ ... }}", " ".join(part.split()))
    ignoring = sqlglot.ErrorLevel.IGNORE
    return str(node.sql(dialect, comments=False, unsupported_level=ignoring))
