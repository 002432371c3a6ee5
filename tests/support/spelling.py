"""The tests write their tables in DuckDB's SQL. This spells them for a server."""

import sqlglot
from sqlglot import exp

from dataraft_dbt.sql.types import INTEGERS, TIMESTAMPS, engine_type


def spelled_for(dialect, select):
    tree = sqlglot.parse_one(select, read="duckdb")
    for number, query in enumerate(tree.find_all(exp.Subquery)):
        if isinstance(query.parent, exp.From | exp.Join) and not query.alias:
            query.set("alias", exp.TableAlias(this=exp.to_identifier(f"unnamed_{number}")))
    for cast in list(tree.find_all(exp.Cast)):
        kind = engine_type(cast.to.sql("duckdb"))
        if kind.name in INTEGERS | TIMESTAMPS | {"time"} and not kind.parameters:
            cast.set("to", exp.DataType.build(dialect.type_name(kind), dialect=dialect.name))
    return tree.sql(dialect.name)
