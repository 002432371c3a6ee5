"""Build the flights with dbt, get blocked by the data's real faults, publish, and read back.

Run it as `python demo.py [FOLDER]`. It works on a copy of the project in FOLDER, which it leaves
for you to explore; by default that is a new temporary folder.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import dataraft_dbt as dr

REPOSITORY = Path(__file__).resolve().parents[2]
COMMAND = Path(sys.executable).with_name("dataraft")
WITH_THIS_DBT = {**os.environ, "DATARAFT_DBT": str(COMMAND.with_name("dbt"))}


def main(folder: Path) -> None:
    project, contracts = folder / "examples/flights", folder / "contracts/flights"
    leftovers = shutil.ignore_patterns("target", "logs", "*.duckdb")
    shutil.copytree(REPOSITORY / "examples/flights", project, ignore=leftovers)
    shutil.copytree(REPOSITORY / "contracts/flights", contracts)
    lake = project / "flights.duckdb"

    print("Building with dbt...", flush=True)
    result = dr.build(project, quiet=True)

    print("\n1. dbt's tests are green, but the data doesn't meet the contracts we first wrote.\n")
    hopeful = dict.fromkeys(["airlines", "airports", "carrier_days"]) | {
        "flights": contracts / "flights.hopeful.yml",
        "weather": contracts / "weather.hopeful.yml",
    }
    try:
        dr.publish_bundle(lake, result, hopeful)
    except dr.PublicationBlocked as blocked:
        print(blocked)

    print("\n2. Under contracts that say what is true, all five tables are published together.\n")
    first = dr.publish_bundle(lake, result)
    print(first)
    before = read(lake, first.runs["flights"].id)

    print(
        "\n3. dbt rebuilds with half of the year, and the first release is untouched.\n", flush=True
    )
    result = dr.build(project, vars={"last_month": 6}, full_refresh=True, quiet=True)
    dr.publish_bundle(lake, result)
    print(dr.diff(lake, "flights"))
    after = read(lake, first.runs["flights"].id)
    verdict = "unchanged" if after.equals(before) else "CHANGED"
    print(f"\nThe first release reads back {verdict}: {len(after):,} flights.")
    print(dr.verify(lake))

    print("\n4. A nightly job runs `dbt run` and `dbt test`, and a model that no mart reads fails.")
    (project / "models/scratch.sql").write_text("select no_such_column from {{ ref('planes') }}")
    for line in ("dbt run --quiet", "dbt test --quiet", "publish --partial"):
        print(f"\n$ dataraft {line}", flush=True)
        done = subprocess.run([COMMAND, *line.split()], cwd=project, env=WITH_THIS_DBT)
    done.check_returncode()

    print(f"\nLook around: {COMMAND} list --project-dir {project}")


def read(lake: Path, release: str):
    flights = dr.source_release(lake, "flights", release).to_arrow()
    return flights.sort_by([(name, "ascending") for name in ("time_hour", "carrier", "flight")])


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else tempfile.mkdtemp(prefix="dataraft-demo-")))
