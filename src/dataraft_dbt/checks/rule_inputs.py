"""All that a user's condition on a row reads, where that can be known.

It is known only for a condition made of the syntax and functions below. Anything else might read
a clock, a setting, another row or a column that it doesn't name.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from sqlglot import TokenType, tokenize
from sqlglot.errors import SqlglotError

from dataraft_dbt.checks.carry_over import names_the_clock
from dataraft_dbt.checks.probe import Inputs
from dataraft_dbt.checks.subject import Readable, Subject
from dataraft_dbt.checks.user_sql import Bound
from dataraft_dbt.sql.text import folded
from dataraft_dbt.sql.tokens import BEFORE_A_TYPE
from dataraft_dbt.sql.types import NUMBERS, TIMESTAMPS
from dataraft_dbt.translation.expressions import parse_plainly

_FUNCTIONS = frozenset(
    """abs all any array_length ascii btrim cardinality ceil ceiling char_length coalesce concat
    contains date_diff date_part date_trunc day div ends_with floor greatest hour if ifnull isfinite
    isinf isnan least left len length list_contains list_position lower ltrim minute mod month
    nullif octet_length prefix regexp_full_match regexp_like regexp_matches replace right
    round rtrim sign split_part starts_with strlen strpos substr substring suffix translate trim
    trunc upper year""".split()  # noqa: SIM905
)
# By sqlglot's names for nodes and for types.
_SYNTAX = frozenset(
    """add all and any array between bitwiseand bitwiseor boolean bracket case ceil datatypeparam
    div dpipe eq escape extract floor gt gte identifier if ilike in intdiv interval is like lt lte
    mod mul neg neq not null nullsafeeq nullsafeneq or paren pow regexpfullmatch regexpilike
    similarto slice strposition sub substring trim tuple""".split()  # noqa: SIM905
)
_TYPES = frozenset(
    """BIGINT BOOLEAN DECIMAL DOUBLE FLOAT INT INT128 INTERVAL SMALLINT TEXT TINYINT UUID
    VARCHAR""".split()  # noqa: SIM905
)
_TIME_TYPES = frozenset({"DATE", "TIME", "TIMESTAMP", "TIMESTAMPNTZ", "TIMESTAMPTZ"})
_NEVER_TEXT = NUMBERS | TIMESTAMPS | {"date", "time", "interval"}


def inputs_of(subject: Subject, bound: Bound) -> Inputs | None:
    """Give the columns that a rule's condition reads, and the functions and types that it names.

    None if the condition can't be parsed, or has a construct that isn't known.
    """
    this = subject.this
    try:
        tree = parse_plainly(bound.rule.text, bound.written_in)
        tokens = tokenize(f"({bound.sql})", read=subject.dialect.name)
    except (SqlglotError, RecursionError):
        return None
    if not all(_is_known(node, this) for node in tree.walk()):
        return None
    # The engine may parse it otherwise than sqlglot, so each word counts as all that it could be.
    columns = {folded(field.name) for field in this.fields}
    words: set[str] = set()
    names: set[str] = set()
    for before, token in pairwise(tokens):
        if token.token_type == TokenType.IDENTIFIER:
            words.add(folded(token.text))
            if folded(token.text) not in columns or before.token_type in BEFORE_A_TYPE:
                names.add(folded(token.text))
        elif token.token_type != TokenType.STRING:
            names.update(folded(token.text).split())
    words |= names
    read = tuple(field.name for field in this.fields if folded(field.name) in words)
    return Inputs(read, frozenset(names))


def _is_known(node: Any, this: Readable) -> bool:
    """Say whether a node of the tree is syntax that reads nothing but its operands."""
    if node.key == "column":
        return folded(node.table) in ("", "this") and this.find(node.name) is not None
    if node.key == "anonymous":
        return node.name.lower() in _FUNCTIONS
    if node.key == "literal":
        return not names_the_clock(node.name)
    if node.key == "var":  # a unit of time
        return node.parent.key in ("interval", "extract")
    if node.key == "datatype":
        is_listed = getattr(node.this, "name", "") in _TYPES | _TIME_TYPES
        return is_listed and node.arg_key == "to"
    if node.key in ("cast", "trycast"):
        is_time = getattr(node.to.this, "name", "") in _TIME_TYPES
        return not is_time or node.this.key == "literal" or _has_no_text(node.this, this)
    return node.key in _SYNTAX


def _has_no_text(value: Any, this: Readable) -> bool:
    """Say whether an expression involves no text.

    On some engines a text that says `today` can be cast to a date.
    """
    nodes = list(value.walk())
    fields = [this.find(node.name) for node in nodes if node.key == "column"]
    is_text_free = all(field and field.data_type.name in _NEVER_TEXT for field in fields)
    return is_text_free and not any(node.is_string for node in nodes)
