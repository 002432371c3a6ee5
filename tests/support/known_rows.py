"""The same few rows in each engine's own SQL, with a column of each common type."""

_ROWS = """select cast(id as bigint) as id, cast(amount as decimal(12,2)) as amount,
    cast(share as {double}) as share, cast(note as varchar) as note, cast(day as date) as day,
    cast(stamp as timestamp(6)) as stamp, flag, items
from (values
    (1, '10.50', '0.1', 'é\\n', '2025-03-01', '2025-03-01 08:00:00.000001', true, array[1, null]),
    (2, null, null, '', null, null, null, null)
) as t(id, amount, share, note, day, stamp, flag, items)"""
KNOWN = {
    "bigquery": """select 1 as id, numeric '10.50' as amount, 0.1 as share, 'é\\n' as note,
        date '2025-03-01' as day, datetime '2025-03-01 08:00:00.000001' as stamp, true as flag,
        [1, 2] as items union all select 2, null, null, '', null, null, null, []""",
    "duckdb": _ROWS.format(double="double"),
    "postgres": _ROWS.format(double="double precision"),
    "snowflake": _ROWS.format(double="double").replace("array[1, null]", "parse_json('[1,null]')"),
    "trino": _ROWS.format(double="double"),
}
KNOWN["spark"] = KNOWN["databricks"] = (
    _ROWS.format(double="double")
    .replace("array[1, null]", "array(1, null)")
    .replace("timestamp(6)", "timestamp_ntz")
)
