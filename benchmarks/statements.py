"""The statements and scans of a publication on Snowflake's emulator, for models with four tests.

Usage: python benchmarks/statements.py [MODELS]. Install the emulator with .ci/install-snowflake.
"""

import shutil
import sys
from pathlib import Path

from harness import BIN, HERE, WORK, run, table, write

# This folder has a file with the name of Trino's client, so it must leave the import path.
sys.path[:] = [str(HERE.parent / "tests"), *(p for p in sys.path if Path(p).resolve() != HERE)]

from support.costs import alike_models, costs_of  # noqa: E402
from support.snowflake import Emulator  # noqa: E402

import dataraft_dbt as dr  # noqa: E402


def nights(server, folder, count):
    """Yield a row of the table for each night and kind of contract."""
    files = sorted((folder / "contracts").iterdir())
    contracts = {"native": {f.stem: f for f in files}, "dbt": {f.stem: "dbt" for f in files}}
    for night, day in {"first": 1, "unchanged": None, "all changed": 2}.items():
        if day:
            run([BIN / "dbt", "build", "--vars", f"day: {day}"], folder)
        for kind, models in contracts.items():
            lake = dr.LakeConfig(server.url, namespace=kind)
            with server.recording() as statements:
                dr.publish_bundle(lake, folder / "target", models)
            sent, ran, *reads = costs_of(statements)
            yield night, kind, sent, ran, *(f"{total / count:g}" for total in reads)


def main(count=40):
    folder = WORK / "statements"
    shutil.rmtree(folder, ignore_errors=True)
    server = Emulator(write(folder, alike_models(count)) / "emulator.log")
    try:
        outputs = {"prod": server.output("analytics", threads=8)}
        write(folder, {"profiles.yml": {"shop": {"target": "prod", "outputs": outputs}}})
        headings = ["night", "contract", "statements sent", "with blocks unpacked"]
        headings += ["scans of a model", "lookups in it", "copies of it"]
        print(table(headings, nights(server, folder, count)))
    finally:
        server.close()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
