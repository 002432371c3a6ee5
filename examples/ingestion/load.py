"""Load a CSV file into the lake with dlt: python load.py FILE SCHEMA TABLE"""

import csv
import os
import sys
import tempfile
from pathlib import Path

import dlt

os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"

file, schema, table = sys.argv[1:]
with (
    Path(file).open(encoding="utf-8-sig", newline="") as rows,
    tempfile.TemporaryDirectory() as work,
):
    pipeline = dlt.pipeline(
        table,
        pipelines_dir=work,
        destination=dlt.destinations.duckdb(str(Path("lake.duckdb").resolve())),
        dataset_name=schema,
    )
    print(pipeline.run(csv.DictReader(rows), table_name=table, write_disposition="replace"))
