"""Take a plain dbt project through adoption, a bad night and a good one.

Run it as `python demo.py [FOLDER]`. It works on a copy of the project in FOLDER, which it leaves
for you to explore; by default that is a new temporary folder.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

import dataraft_dbt as dr

REPOSITORY = Path(__file__).resolve().parents[2]
BIN = Path(sys.executable).parent
DASHBOARD = """
select count(*), max(flight_date), (select max(month) from main.weather) from main.flights
"""
GOVERNED = """\
    +schema: build
    +meta:
      dataraft: {contract: "../../contracts/flights/{name}.yml"}
"""
ONE_READING_AN_HOUR = """\
qualify row_number() over (partition by origin, year, month, day, hour order by time_hour) = 1
"""


def main(folder: Path) -> None:
    project = folder / "examples/flights"
    leftovers = shutil.ignore_patterns("target", "logs", "*.duckdb")
    shutil.copytree(REPOSITORY / "examples/flights", project, ignore=leftovers)
    shutil.copytree(REPOSITORY / "contracts/flights", folder / "contracts/flights")
    lake = project / "flights.duckdb"

    def run(line: str, expected: int = 0) -> None:
        print(f"\n$ {line}", flush=True)
        program, *words = shlex.split(line)
        environ = {**os.environ, "DATARAFT_DBT": str(BIN / "dbt")}
        if subprocess.run([BIN / program, *words], cwd=project, env=environ).returncode != expected:
            sys.exit(f"`{line}` did not exit with {expected}.")

    def night(month: int, expected: int = 0) -> None:
        run(f"dataraft publish --build -- --quiet --vars 'last_month: {month}'", expected)
        dashboard()

    def dashboard() -> None:
        with duckdb.connect(lake, read_only=True) as connection:
            [(flights, day, month)] = connection.execute(DASHBOARD).fetchall()
        print(f"\nThe dashboard: {flights:,} flights up to {day}, and weather up to month {month}.")

    print(f"1. A plain dbt project has run until September. A dashboard asks:\n{DASHBOARD}", end="")
    run("dbt build --quiet --vars 'last_month: 9'")
    dashboard()

    print(f"\n2. Its models get a schema and contracts, in dbt_project.yml:\n\n{GOVERNED}")
    print("and dataraft.yml gets `build_suffix: _build`. The dashboard's query stays as it is.")
    append(project / "dbt_project.yml", GOVERNED)
    append(project / "dataraft.yml", "build_suffix: _build\n")
    run("dataraft adopt --yes")

    print("\n3. October passes, and views of its releases take the tables' names.")
    night(10)
    october = dr.source_release(lake, "main.flights")

    print("\n4. A bad night. When the clocks went back, one local hour of weather came twice.")
    night(11, expected=1)
    run("dataraft show weather --rows")

    print("\n5. A good night: the model now keeps one reading for each hour.")
    append(project / "models/weather.sql", ONE_READING_AN_HOUR)
    night(12)
    print(f"October's release still reads back: {len(october.to_arrow()):,} flights.")
    run("dataraft verify")

    print(f"\nLook around: {BIN / 'dataraft'} list --project-dir {project}")


def append(file: Path, text: str) -> None:
    with file.open("a", encoding="utf-8") as opened:
        opened.write(text)


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else tempfile.mkdtemp(prefix="dataraft-demo-")))
