import pandera.polars as pa
import polars as pl
from common import contract, finish, polars_frame, polars_types

CHECKS = {
    "min": pa.Check.ge,
    "max": pa.Check.le,
    "values": pa.Check.isin,
    "pattern": lambda pattern: pa.Check.str_matches(f"^{pattern}$"),
}
schema = pa.DataFrameSchema(
    {
        name: pa.Column(
            polars_types(pl)[column["type"]],
            [check(column[key]) for key, check in CHECKS.items() if key in column],
            nullable=column.get("nullable", False),
        )
        for name, column in contract["columns"].items()
    },
    checks=[
        pa.Check(lambda data, rule=rule: data.lazyframe.select(pl.sql_expr(rule["check"])))
        for rule in contract.get("rules", [])
    ],
    unique=contract["key"],
    strict=True,
)
try:
    frame = schema.validate(polars_frame(), lazy=True)
except pa.errors.SchemaErrors:
    finish(False)
finish(len(frame) > 0)
