"""A contract's SQL, parsed, and held to what a rule may read."""

from __future__ import annotations

import functools
import logging
import re
from itertools import accumulate
from typing import Literal

import sqlglot
from msgspec import Struct
from sqlglot import TokenType, exp
from sqlglot.errors import ParseError, SqlglotError
from sqlglot.optimizer.scope import traverse_scope

from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.tokens import parse_tokens

Shape = Literal["expression", "query", "either"]

SHAPES: dict[str, Shape] = {"check": "expression", "query": "query", "measure": "either"}
THIS = ""
MAX_CHARACTERS = 100_000
MAX_BRACKETS = 6
_OTHER_EXPRESSIONS = exp.Filter | exp.Unary | exp.AtTimeZone | exp.WithinGroup
_ADVICE = "A rule reads only `{{ this }}` and `{{ asset('name') }}`."
_STAND_IN = "dataraft_table_"
_PLACEHOLDER = re.compile(r"""\{\{\s*(?:this|asset\(\s*(?:'([^']+)'|"([^"]+)")\s*\))\s*\}\}""")
# Scalar functions that reach past the tables: into files, settings, sequences or other SQL.
_OUTSIDE = re.compile(
    r"getenv|getvariable|current_setting|set_config|nextval|currval|setval|query|query_table|glob"
    r"|(read|pg|lo|dblink|duckdb|pragma)_.*|dblink|.*_to_xml.*|write_log|sleep_ms"
    r"|lastval|setseed|getnextval|next_value_for|system\$.*|get_ddl|to_query|dynamic_identifier"
    r"|(try_)?(reflect|secret)|java_method|identifier|http_request|remote_query|ai_.*"
)
_SEQUENCE_STEPS = ("nextval", "currval")
_MEMBERS_NEED_NO_DOT = ("snowflake", "oracle")  # so `a.nextval` is a table's column, or a sequence


class RuleSql(Struct, frozen=True):
    """A rule's parsed SQL, in which a stand-in name has replaced each placeholder.

    `tables` maps each stand-in to THIS or to an asset's name.
    """

    text: str
    tree: exp.Expression
    tables: dict[str, str]

    @property
    def is_query(self) -> bool:
        """Whether the SQL is a SELECT, and not an expression."""
        return isinstance(self.tree, exp.Query)


@functools.lru_cache(maxsize=1024)
def parse_rule(text: str, dialect: str, shape: Shape) -> RuleSql:
    """Parse one expression or SELECT. The tree is shared: copy it before changing it."""
    if len(text) > MAX_CHARACTERS:
        raise ContractError(f"the SQL is over {MAX_CHARACTERS:,} characters long. Split the rule.")
    text, tables = _swap_placeholders(text, dialect)
    tree = parse_sql(text, dialect)
    is_query = isinstance(tree, exp.Query)
    if shape == "query" and not is_query:
        raise ContractError("the SQL must be one SELECT. For a condition on each row use `check`.")
    if is_query and shape == "expression":
        raise ContractError("the SQL must be one expression. For a SELECT use `query`.")
    if not is_query and isinstance(tree, exp.Alias | exp.Star):
        raise ContractError("the SQL must be one expression, such as `amount >= 0`.")
    _require_reading_only(tree, tables)
    if dialect in _MEMBERS_NEED_NO_DOT:
        _refuse_sequences(tree)
    return RuleSql(text, tree, tables)


def parse_sql(text: str, dialect: str) -> exp.Expression:
    """Parse exactly one statement or expression, or raise `ContractError`."""
    # sqlglot logs the statements that it doesn't understand, and we refuse them anyway.
    logger = logging.getLogger("sqlglot")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        _refuse_deep_brackets(text, dialect)
        reader = sqlglot.Dialect.get_or_raise(dialect)
        trees = parse_tokens(reader.parser(), reader.tokenize(text), text)
    except ParseError as error:
        near = f" near {error.errors[0]['highlight']!r}" if error.errors else ""
        raise ContractError(f"the SQL is not valid {dialect}{near}. Correct it.") from None
    except SqlglotError:
        raise ContractError(f"the SQL is not valid {dialect}. Check its quotes.") from None
    except RecursionError:
        raise ContractError("the SQL is nested too deeply. Simplify it.") from None
    finally:
        logger.disabled = was_disabled
    statements = [t for t in trees if isinstance(t, exp.Expression) and t.key != "semicolon"]
    if len(statements) != 1:
        raise ContractError("the SQL must be exactly one expression or SELECT.")
    return statements[0]


def _refuse_deep_brackets(text: str, dialect: str) -> None:
    """Refuse SQL with deeply nested square brackets, since sqlglot's time doubles per level."""
    if text.count("[") > MAX_BRACKETS:
        steps = {TokenType.L_BRACKET: 1, TokenType.R_BRACKET: -1}
        tokens = sqlglot.tokenize(text, read=dialect)
        if (
            max(accumulate(steps.get(token.token_type, 0) for token in tokens), default=0)
            > MAX_BRACKETS
        ):
            raise ContractError(f"the SQL nests over {MAX_BRACKETS} square brackets. Simplify it.")


def _swap_placeholders(text: str, dialect: str) -> tuple[str, dict[str, str]]:
    """Replace `{{ this }}` and `{{ asset('name') }}` with stand-in names, and return those too."""
    try:
        tokens = sqlglot.tokenize(text, read=dialect)
    except ValueError:
        raise ContractError(f"unknown dialect {dialect!r}. Try duckdb or postgres.") from None
    except SqlglotError:
        return text, {}  # parsing it says what is wrong
    braces = {token.start for token in tokens if token.token_type == TokenType.L_BRACE}
    tables: dict[str, str] = {}

    def swap(found: re.Match[str]) -> str:
        if found.start() not in braces:  # inside a string or a comment
            return found[0]
        name = f"{_STAND_IN}{len(tables)}"
        table = found[1] or found[2] or THIS
        name = next((known for known in tables if tables[known] == table), name)
        tables[name] = table
        return name

    placeholders = {found.start() for found in _PLACEHOLDER.finditer(text)}
    if any(text.startswith("{{", start) and start not in placeholders for start in braces):
        raise ContractError("the SQL may hold only `{{ this }}` and `{{ asset('name') }}`.")
    return _PLACEHOLDER.sub(swap, text), tables


def _refuse_sequences(tree: exp.Expression) -> None:
    """Refuse a read of a sequence that is written like a column, as in `numbers.nextval`."""
    aliases = {"this", *(alias.name.lower() for alias in tree.find_all(exp.TableAlias))}
    aliases |= {table.name.lower() for table in tree.find_all(exp.Table)}
    for node in tree.find_all(exp.Column, exp.Dot):
        if node.name.lower() not in _SEQUENCE_STEPS:
            continue
        if not isinstance(node, exp.Column) or node.db or node.table.lower() not in {"", *aliases}:
            raise ContractError(f"the SQL reads a sequence's {node.name.lower()}. {_ADVICE}")


def _require_reading_only(tree: exp.Expression, tables: dict[str, str]) -> None:
    """Refuse SQL that could change anything, or read anything but the rule's own tables."""
    if not isinstance(tree, exp.Query | exp.Condition | _OTHER_EXPRESSIONS):
        raise ContractError("the SQL must be one expression or SELECT, not a statement.")
    if tree.find(exp.DML, exp.DDL, exp.Command, exp.Into, exp.Lock, exp.Describe, exp.Summarize):
        raise ContractError(f"the SQL may only read. {_ADVICE}")
    if tree.find(exp.QueryTransform):
        raise ContractError(f"the SQL runs a script. {_ADVICE}")
    if tree.find(exp.TableSample):
        raise ContractError("the SQL samples rows, and checks are exact. Remove the sample.")
    for function in tree.find_all(exp.Func):
        name = function.name if isinstance(function, exp.Anonymous) else function.sql_name()
        if _OUTSIDE.fullmatch(name.lower()) and not isinstance(function, exp.Binary):
            raise ContractError(f"the SQL calls {name.lower()}(). {_ADVICE}")
    whole = tree.copy() if isinstance(tree, exp.Query) else exp.select(tree.copy())
    try:
        scopes = traverse_scope(whole)
    except SqlglotError:
        raise ContractError("the SQL uses one table alias twice. Rename one.") from None
    from_ctes = {
        id(table)
        for scope in scopes
        for table in scope.tables
        if table.name.lower() in {name.lower() for name in scope.cte_sources}
    }
    for table in whole.find_all(exp.Table):
        is_name = isinstance(table.this, exp.Identifier) and not table.db
        if not (is_name and (table.name in tables or id(table) in from_ctes)):
            raise ContractError(f"the SQL reads {table.sql()[:80]}. {_ADVICE}")
    for lateral in whole.find_all(exp.Lateral):
        if not isinstance(lateral.this, exp.Subquery | exp.Unnest | exp.Explode):
            raise ContractError(f"the SQL reads a table function. {_ADVICE}")
