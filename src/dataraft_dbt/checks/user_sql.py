"""A rule's SQL, bound to real tables and spelled for the engine."""

from __future__ import annotations

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace
from sqlglot import TokenType, exp, tokenize

from dataraft_dbt.checks.probe import Probe, UserQuery
from dataraft_dbt.checks.subject import Readable
from dataraft_dbt.contracts.rule_sql import THIS, RuleSql, Shape, parse_rule
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.dialect import Dialect
from dataraft_dbt.sql.text import folded

# Engines take these for functions when no column has the name, so a missing column would pass.
_BARE_FUNCTIONS = frozenset(
    "user current_user current_role session_user current_schema current_catalog current_date "  # noqa: SIM905
    "current_time current_timestamp localtime localtimestamp".split()
)
_NOT_COLUMNS = (exp.DataType, exp.Anonymous, exp.Collate)


class Bound(Struct, frozen=True, kw_only=True):
    """A rule's SQL, ready for the engine.

    `columns` are the columns of `this` that it names, and `tables` are all the tables that it
    reads.
    """

    sql: str
    rule: RuleSql
    written_in: str
    query: UserQuery
    columns: tuple[str, ...]
    tables: tuple[Readable, ...]

    @property
    def tree(self) -> exp.Expression:
        """The parsed SQL."""
        return self.rule.tree

    @property
    def is_query(self) -> bool:
        """Whether the SQL is a SELECT, and not an expression."""
        return self.rule.is_query

    @property
    def reads(self) -> tuple[str, ...]:
        """The labels of the tables that the SQL reads besides `this`."""
        return tuple(table.label for table in self.tables[1:])

    def describing(self, probe: Probe) -> Probe:
        """Add to a probe the columns, tables and query of this SQL."""
        return replace(
            probe,
            columns=self.columns,
            reads=self.reads + probe.reads,
            query=self.query,
        )


def bind(
    text: str,
    shape: Shape,
    *,
    written_in: str,
    dialect: Dialect,
    this: Readable,
    asset: Callable[[str], Readable],
) -> Bound:
    """Parse a rule's SQL, put real tables in for its placeholders, and spell it for the engine."""
    rule = parse_rule(text, written_in, shape)
    tables = {name: this if of == THIS else asset(of) for name, of in rule.tables.items()}
    read = (this, *(table for table in tables.values() if table is not this))
    named = [this.find(name.name) for name in rule.tree.find_all(exp.Identifier, bfs=False)]
    if written_in == dialect.name:
        sql = dialect.own_sql(_as_written(rule, dialect, tables, read))
    else:
        from dataraft_dbt.translation.queries import translate

        stored = {name: (table.table, table.fields) for name, table in tables.items()}
        sql = translate(rule.text, written_in, dialect, this.fields, stored)
    return Bound(
        sql=sql,
        rule=rule,
        written_in=written_in,
        query=UserQuery(sql=sql, parse=lambda: rule.tree, tables=tables),
        columns=tuple(dict.fromkeys(field.name for field in named if field)),
        tables=read,
    )


def _as_written(
    rule: RuleSql, dialect: Dialect, tables: dict[str, Readable], read: tuple[Readable, ...]
) -> str:
    """Give the user's own SQL text with the tables put in, and column names as they are stored."""
    # Names are matched without regard to case on every engine, so each gets one spelling.
    spelling = {folded(f.name): f.name for table in reversed(read) for f in table.fields}
    _require_known_columns(rule.tree, read[0], spelling)
    edits = {}
    for node in rule.tree.find_all(exp.Identifier):
        parent, name, new = node.parent, node.name, None
        if isinstance(parent, exp.Table) and name in tables:
            new = _respelled(dialect, tables[name], spelling) + (
                "" if parent.alias else f" as {name}"
            )
        elif folded(name) in spelling and not isinstance(parent, _NOT_COLUMNS):
            new = dialect.quote(spelling[folded(name)])
        if new and "start" in node.meta:
            edits[node.meta["start"], node.meta["end"] + 1] = new
    # A semicolon or a comment at its end would cut short the statement that it becomes part of.
    tokens = tokenize(rule.text, read=dialect.name)
    tokens = [token for token in tokens if token.token_type != TokenType.SEMICOLON]
    pieces, done = [], tokens[0].start
    for (start, end), new in sorted(edits.items()):
        pieces += [rule.text[done:start], new]
        done = end
    return "".join(pieces) + rule.text[done : tokens[-1].end + 1]


def _require_known_columns(tree: exp.Expression, this: Readable, spelling: dict[str, str]) -> None:
    """Refuse a name that is no column, but that the engine would read as something else."""
    aliases = {folded(alias.alias) for alias in tree.find_all(exp.Alias)}
    for column in tree.find_all(exp.Column):
        name = folded(column.name)
        is_bare = name in _BARE_FUNCTIONS and not column.table
        if is_bare and name not in spelling and name not in aliases:
            if name == "user" or column.this.quoted:
                this.field(column.name)
        elif name == "this" and not column.table and name not in spelling:
            raise ContractError("the SQL names a column `this`. For the table write `{{ this }}`.")


def _respelled(dialect: Dialect, table: Readable, spelling: dict[str, str]) -> str:
    """Give SQL for a table whose columns are renamed to the spellings that the rule uses."""
    if all(spelling[folded(field.name)] == field.name for field in table.fields):
        return table.table
    columns = [
        f"{dialect.quote('t', f.name)} as {dialect.quote(spelling[folded(f.name)])}"
        for f in table.fields
    ]
    return f"(select {', '.join(columns)} from {table.table} as t)"
