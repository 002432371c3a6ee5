"""Each peer: what to install, how to set it up for a contract, and the command that is timed."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version

from harness import HERE, WORK, dbt_files, run, write


@dataclass
class Peer:
    """A caught bad row shows as the exit code `caught`, with `evidence` in the output.

    `older_duckdb` is for a peer that can't run on ours. It gets the table in that version's format.
    """

    name: str
    packages: list[str]
    command: list[str]
    caught: int = 3
    evidence: str = ""
    set_up: Callable | None = None
    older_duckdb: str | None = None

    @property
    def environment(self):
        return WORK / "environments" / self.name.replace(" ", "-")

    def install(self):
        pip, stamp = [self.environment / "bin/python", "-m", "pip"], self.environment / "installed"
        wanted = [*self.packages, f"duckdb=={self.older_duckdb or version('duckdb')}"]
        if not stamp.exists() or stamp.read_text() != str(wanted):
            subprocess.run([sys.executable, "-m", "venv", "--clear", self.environment], check=True)
            subprocess.run([*pip, "install", "--quiet", *wanted], check=True)
            stamp.write_text(str(wanted))

    def run(self, project, *more, expect=0):
        program, *arguments = self.command
        # Soda 3 reads its telemetry setting from the home folder.
        home = write(WORK / "home", {".soda/config.yml": "send_anonymous_usage_stats: false"})
        command = [self.environment / "bin" / program, *arguments, *more]
        return run(command, project, expect, {"HOME": str(home)})


def _script(name):
    return ["python", str(HERE / "peers/scripts" / f"{name}.py")]


def _conditions(contract):
    """What must hold on each row, other than NULLs, value lists and the key."""
    for name, column in contract["columns"].items():
        bounds = [
            f"{name} {op} {column[k]}" for k, op in [("min", ">="), ("max", "<=")] if k in column
        ]
        if bounds:
            yield " and ".join(bounds)
        if "pattern" in column:
            yield f"regexp_full_match({name}, '{column['pattern']}')"
    yield from (rule["check"] for rule in contract.get("rules", []))


def _set_up_dbt(peer, project, contract):
    columns = []
    for name, column in contract["columns"].items():
        tests = [] if column.get("nullable") else ["not_null"]
        if "values" in column:
            tests.append({"accepted_values": {"arguments": {"values": column["values"]}}})
        columns.append({"name": name, "data_tests": tests})
    files = dbt_files("lake.duckdb") | {
        "models/frozen.sql": "select * from main.source",
        "models/frozen.yml": {"models": [{"name": "frozen", "columns": columns}]},
        "tests/key.sql": "select 1 from {{ ref('frozen') }} "
        f"group by {', '.join(contract['key'])} having count(*) > 1",
    }
    for number, condition in enumerate(_conditions(contract)):
        files[f"tests/rule{number}.sql"] = (
            f"select 1 from {{{{ ref('frozen') }}}} where not ({condition})"
        )
    write(project / "peer-dbt", files)
    run([peer.environment / "bin/dbt", "parse", *_DBT_PLACES], project)  # fills the parse cache


def _set_up_sqlmesh(peer, project, contract):
    required = [name for name, column in contract["columns"].items() if not column.get("nullable")]
    key = ", ".join(contract["key"])
    audits = [
        f"not_null(columns := ({', '.join(required)}))",
        f"unique_combination_of_columns(columns := ({key}))",
        f"forall(criteria := ({', '.join(_conditions(contract))}))",
    ]
    audits += [
        f"accepted_values(column := {name}, is_in := {tuple(column['values'])})"
        for name, column in contract["columns"].items()
        if "values" in column
    ]
    connection = {"type": "duckdb", "database": "lake.duckdb"}
    config = {
        "gateways": {"g": {"connection": connection}},
        "model_defaults": {"dialect": "duckdb"},
    }
    model = f"MODEL (name mesh.frozen, kind FULL, audits ({', '.join(audits)}));\n"
    select = f"select {', '.join(contract['columns'])} from main.source"
    write(project / "peer-mesh", {"config.yaml": config, "models/frozen.sql": model + select})
    run([peer.environment / "bin/sqlmesh", *_MESH_PLAN], project)  # creates its state


_DBT_PLACES = ["--project-dir", "peer-dbt", "--profiles-dir", "peer-dbt"]
_MESH_PLAN = ["--paths", "peer-mesh", "plan", "--auto-apply", "--no-prompts"]
BARE_COPY = Peer("bare copy", [], _script("bare_copy"))
SODAS = [
    # Later versions of Soda 3 require a DuckDB older than 1.1.
    Peer("Soda 3", ["soda-core-duckdb==3.3.20", "setuptools"], _script("with_soda3")),
    Peer("Soda 4", ["soda-duckdb==4.28.0"], _script("with_soda4")),
]
PEERS = [
    *SODAS,
    Peer("pandera", ["pandera[polars]==0.37.1", "pyarrow"], _script("with_pandera")),
    Peer("dataframely", ["dataframely==3.1.2", "pyarrow"], _script("with_dataframely")),
    Peer(
        "dbt tests",
        ["dbt-core==1.11.17", "dbt-duckdb"],
        ["dbt", "build", *_DBT_PLACES],
        caught=1,
        evidence="FAIL 1",
        set_up=_set_up_dbt,
    ),
    Peer(
        "SQLMesh",
        ["sqlmesh==0.236.4"],
        ["sqlmesh", *_MESH_PLAN, "--restate-model", "mesh.frozen"],
        caught=1,
        evidence="audit error",
        set_up=_set_up_sqlmesh,
        older_duckdb="1.5.6",
    ),
]
FASTEST = [peer for peer in PEERS if peer.name in ("Soda 3", "pandera", "dataframely")]
