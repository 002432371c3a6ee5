"""A rule's SQL, bound to real tables and spelled for the engine."""

from __future__ import annotations

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace
from sqlglot import exp

from dataraft_dbt.checks.probe import Probe
from dataraft_dbt.checks.query_samples import may_carry
from dataraft_dbt.checks.subject import Readable
from dataraft_dbt.contracts.rule_sql import THIS, Shape, parse_rule
from dataraft_dbt.engines.dialect import Dialect
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.text import quote

# Engines take these for functions when no column has the name, so a missing column would pass.
_BARE_FUNCTIONS = frozenset(
    "user current_user current_role session_user current_schema current_catalog current_date "  # noqa: SIM905
    "current_time current_timestamp localtime localtimestamp".split()
)


class Bound(Struct, frozen=True, kw_only=True):
    """`columns` are those of `this` that the SQL names; `tables` all that it reads."""

    sql: str
    tree: exp.Expression
    is_query: bool
    columns: tuple[str, ...]
    tables: tuple[Readable, ...]

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(table.label for table in self.tables[1:])

    @property
    def sensitive(self) -> set[str]:
        return {name for table in self.tables for name in table.sensitive}

    def describing(self, probe: Probe) -> Probe:
        """The probe, with what this SQL reads."""
        return replace(
            probe,
            columns=self.columns,
            reads=self.reads + probe.reads,
            may_read_sensitive=may_carry(self.tree, self.sensitive),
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
    rule = parse_rule(text, written_in, shape)
    tables = {name: this if of == THIS else asset(of) for name, of in rule.tables.items()}
    read = (this, *(table for table in tables.values() if table is not this))
    # Names are matched without regard to case on every engine, so each gets one spelling.
    spelling = {f.name.lower(): f.name for table in reversed(read) for f in table.fields}
    tree = rule.tree.copy()
    _require_known_columns(tree, this, spelling)
    named = [this.find(name.name) for name in tree.find_all(exp.Identifier, bfs=False)]
    for table in tree.find_all(exp.Table):
        if table.name in tables and not table.alias:
            table.set("alias", exp.TableAlias(this=exp.to_identifier(table.name)))
    for name in tree.find_all(exp.Identifier):
        if isinstance(name.parent, exp.Table) and name.name in tables:
            name.set("this", f"{name.name}_rows")
            name.set("quoted", True)
        elif not isinstance(name.parent, exp.DataType | exp.Anonymous | exp.Collate):
            name.set("this", spelling.get(name.name.lower(), name.name))
            name.set("quoted", name.quoted or name.name.lower() in spelling)
    types = {f.name: f.data_type for table in reversed(read) for f in table.fields}
    for column in tree.find_all(exp.Column):
        column.meta["type"] = types.get(column.name)  # some translations depend on it
    sql = dialect.render(tree, written_in)
    for stand_in, target in tables.items():
        sql = sql.replace(quote(f"{stand_in}_rows"), _respelled(target, spelling))
    return Bound(
        sql=sql,
        tree=rule.tree,
        is_query=rule.is_query,
        columns=tuple(dict.fromkeys(field.name for field in named if field)),
        tables=read,
    )


def _require_known_columns(tree: exp.Expression, this: Readable, spelling: dict[str, str]) -> None:
    aliases = {alias.alias.lower() for alias in tree.find_all(exp.Alias)}
    for column in tree.find_all(exp.Column):
        name = column.name.lower()
        is_bare = name in _BARE_FUNCTIONS and not column.table
        if is_bare and name not in spelling and name not in aliases:
            if name == "user" or column.this.quoted:
                this.field(column.name)
        elif name == "this" and not column.table and name not in spelling:
            raise ContractError("the SQL names a column `this`. For the table write `{{ this }}`.")


def _respelled(table: Readable, spelling: dict[str, str]) -> str:
    if all(spelling[field.name.lower()] == field.name for field in table.fields):
        return table.table
    columns = [f"{quote(f.name)} as {quote(spelling[f.name.lower()])}" for f in table.fields]
    return f"(select {', '.join(columns)} from {table.table} as t)"
