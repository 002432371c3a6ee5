"""Looking for values in all that a lake or a mirror holds."""

import pyarrow.parquet

import dataraft_dbt as dr


def everything_stored(house):
    """The text of every table of the store and the ledger."""
    with dr.Lake(house.lake, read_only=True) as lake:
        names = lake.store.names(lake.store.schema)
    names = [name for name in names if name.lower().startswith(("part", "sam"))]
    tables = [
        *(house.name("_dataraft_store", n) for n in names),
        house.name("_dataraft", "entries"),
    ]
    return repr([house.sql(f"select * from {table}") for table in tables])


def mirrored(folder):
    return repr([pyarrow.parquet.read_table(f).to_pylist() for f in folder.rglob("*.parquet")])
