from decimal import Decimal

import dataframely as dy
import polars as pl
from common import contract, finish, polars_frame

KINDS = {
    "bigint": dy.Int64,
    "integer": dy.Int32,
    "double": dy.Float64,
    "string": dy.String,
    "decimal(12,2)": lambda **keys: dy.Decimal(12, 2, **keys),
    "timestamp": dy.Datetime,
    "timestamptz": lambda **keys: dy.Datetime(time_zone="UTC", **keys),
}
members = {}
for name, column in contract["columns"].items():
    number = Decimal if column["type"].startswith("decimal") else lambda bound: bound
    keys = {key: number(column[key]) for key in ("min", "max") if key in column}
    if "pattern" in column:
        keys["regex"] = f"^{column['pattern']}$"
    if "values" in column:
        keys["check"] = lambda value, values=column["values"]: value.is_in(values)
    members[name] = KINDS[column["type"]](
        nullable=column.get("nullable", False), primary_key=name in contract["key"], **keys
    )
for rule in contract.get("rules", []):
    members[rule["name"]] = dy.rule()(lambda cls, rule=rule: pl.sql_expr(rule["check"]))

frame = polars_frame()
finish(type("Schema", (dy.Schema,), members).is_valid(frame) and len(frame) > 0)
