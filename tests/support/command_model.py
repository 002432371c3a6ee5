"""Random dbt commands on a small project, and a simple model of which rows may be released.

Each build of `stg` makes one row with a new batch number, which every table downstream copies. So a
table's rows say which states of `stg` it was built from, and the model only has to remember what
the test of `stg` said of each batch. Production, which `--defer` reads, has the good batch 0.
"""

import json
from datetime import datetime, timezone
from typing import NamedTuple
from uuid import uuid4

# Each one's kind and parent, in the order in which dbt builds them.
TABLES = {
    "stg": ("table", None),
    "shown": ("view", "stg"),
    "copied": ("table", "shown"),
    "log": ("incremental", "copied"),
    "report": ("table", "log"),
    "archive": ("incremental", "report"),
    "history": ("snapshot", "shown"),
}
TESTED = ("stg", "archive")
DEFER = ("--defer", "--favor-state", "--state", "state")


class Command(NamedTuple):
    """`is_bad` spoils the row of `stg`, and `broken` names a model whose SQL raises."""

    verb: str
    select: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    is_bad: bool = False
    broken: str = ""

    @property
    def words(self):
        return [self.verb, *(["--select", *self.select] if self.select else []), *self.options]


def draw(chance, can_retry):
    is_bad, broken = chance.random() < 0.35, chance.choice(["", "", "", "", "stg", "report"])
    if can_retry and chance.random() < 0.4:
        return Command("retry", is_bad=is_bad)
    verb = chance.choice(["build", "build", "build", "run", "run", "test", "test", "snapshot"])
    select = chance.choice([[], [], chance.sample(list(TABLES), chance.randint(1, 4))])
    options = DEFER if chance.random() < 0.2 else ()
    if verb in ("build", "run") and chance.random() < 0.2:
        options += ("--full-refresh",)
    if verb == "build" and chance.random() < 0.1:
        options += ("--exclude", "stg_is_good")
    return Command(verb, tuple(select), options, is_bad, broken)


class Model:
    """It sees only the rows and dbt's results, and nothing of the gate."""

    def __init__(self):
        self.verdicts = {0: "pass"}
        self.is_archive_tested = False

    def observe(self, target, rows):
        """Take in the last command. Returns whether anything failed in it."""
        results = json.loads((target / "run_results.json").read_bytes())["results"]
        by_name = {result["unique_id"].split(".")[2]: result for result in results}

        def verdict(table):
            result = by_name.get(f"{table}_is_good", {})
            is_ours = f'"main"."{table}"' in (result.get("compiled_code") or "")
            return result["status"] if is_ours and result["status"] in ("pass", "fail") else None

        if by_name.get("archive", {}).get("status") == "success":
            self.is_archive_tested = False
        self.is_archive_tested |= verdict("archive") == "pass"
        if verdict("stg"):
            self.verdicts |= dict.fromkeys(rows["stg"], verdict("stg"))
        return any(result["status"] in ("error", "fail") for result in results)

    def check(self, table, batches, refusal, left_out, is_after_a_green_build):
        """`refusal` is the gate's reason, or None if it let the table through."""
        verdicts = {self.verdicts.get(batch) for batch in batches}
        if refusal is None:
            assert "fail" not in verdicts, "rows that failed a test qualified"
            assert table != "archive" or self.is_archive_tested, "an untested table qualified"
            assert bool(left_out) == (None in verdicts), "untested rows must be named, only they"
        elif refusal == "failed_rows" or is_after_a_green_build:
            assert "fail" in verdicts, f"good rows were refused as {refusal}"


def project_files():
    raises = "(case when '{{ env_var('BROKEN', '') }}' = '%s' then 'x' else '1' end)::int = 1"
    files = {
        "models/stg.sql": "{{ config(materialized='table') }} select {{ env_var('BATCH') }} as "
        f"batch, {{{{ env_var('BAD', 'false') }}}} as is_bad where {raises % 'stg'}",
        "tests/stg_is_good.sql": "select * from {{ ref('stg') }} where is_bad",
        "tests/archive_is_good.sql": "select * from {{ ref('archive') }} where batch < 0",
        "snapshots/history.sql": "{% snapshot history %}"
        "{{ config(unique_key='batch', strategy='check', check_cols='all') }}"
        "select batch, is_bad from {{ ref('shown') }}{% endsnapshot %}",
    }
    for name, (kind, parent) in TABLES.items():
        if parent and kind != "snapshot":
            files[f"models/{name}.sql"] = (
                f"{{{{ config(materialized='{kind}') }}}} select * from {{{{ ref('{parent}') }}}}"
                + (f" where {raises % name}" if name == "report" else "")
            )
    return files


class ImitatedDbt:
    """Writes the artifacts that dbt 1.11 would for that project, a hundred times as fast."""

    def __init__(self, target):
        self.target, self._stored, self._view_reads = target, {}, "main"
        self._last, self._unfinished = None, set()

    def rows(self, table, schema="main"):
        if schema != "main":
            return {0}
        return self.rows("stg", self._view_reads) if table == "shown" else self._stored[table]

    def run(self, command, batch, environ):
        asked = self._last if command.verb == "retry" else command
        names = self._unfinished if command.verb == "retry" else self._selection(command)
        selected = set() if command.verb == "retry" else names
        results, stopped = {}, set()
        for table, (_, parent) in TABLES.items():
            if parent in stopped:
                stopped.add(table)
            for name, read in ((table, parent), (f"{table}_is_good", table)):
                if name not in names:
                    continue
                is_deferred = "--defer" in asked.options and read not in selected
                schema = "prod" if is_deferred else "main"
                if table in stopped:
                    status = "skipped"
                elif name != table:
                    is_bad = table == "stg" and any(one < 0 for one in self.rows(table, schema))
                    status = "fail" if is_bad else "pass"
                elif name == command.broken:
                    status = "error"
                else:
                    new = self.rows(read, schema) if read else {-batch if command.is_bad else batch}
                    self._write(table, new, schema, "--full-refresh" in asked.options)
                    status = "success"
                if status == "error" or (status == "fail" and asked.verb == "build"):
                    stopped.add(table)
                results[name] = status, f'select * from "db"."{schema}"."{read}"'
        self._last = asked
        self._unfinished = {n for n, (s, _) in results.items() if s not in ("success", "pass")}
        self._leave_artifacts(command, asked, results, environ)
        return 1 if self._unfinished else 0

    def _selection(self, command):
        tables = command.select or TABLES
        snapshots = {name for name in tables if TABLES[name][0] == "snapshot"}
        tests = {f"{name}_is_good" for name in tables if name in TESTED} - set(command.options)
        return {
            "build": {*tables, *tests},
            "run": set(tables) - snapshots,
            "snapshot": snapshots,
            "test": tests,
        }[command.verb]

    def _write(self, table, new, schema, is_refresh):
        kind = TABLES[table][0]
        if kind == "view":
            self._view_reads = schema
        elif kind == "snapshot" or (kind == "incremental" and not is_refresh):
            self._stored[table] = self._stored.get(table, set()) | new
        else:
            self._stored[table] = new

    def _leave_artifacts(self, command, asked, results, environ):
        kinds = {**TABLES, **{f"{name}_is_good": ("test", name) for name in TESTED}}
        types = {n: k if k in ("test", "snapshot") else "model" for n, (k, _) in kinds.items()}
        ids = {name: f"{types[name]}.shop.{name}" for name in kinds}
        nodes = {
            ids[name]: {
                "unique_id": ids[name],
                "name": name,
                "alias": name,
                "fqn": ["shop", name],
                "resource_type": types[name],
                "config": {"materialized": kind},
                "relation_name": f'"db"."main"."{name}"',
                "original_file_path": f"{name}.sql",
                "depends_on": {"nodes": [ids[parent]] if parent else []},
                "compiled_code": results[name][1] if name in results else None,
            }
            for name, (kind, parent) in kinds.items()
        }
        outcomes = [
            {"unique_id": ids[name], "status": status, "compiled_code": sql}
            for name, (status, sql) in results.items()
        ]
        args = {
            "which": asked.verb,
            "target": "dev",
            "invocation_command": f"dbt {command.verb}",
            "profiles_dir": ".",
            "defer": "--defer" in asked.options,
            "full_refresh": "--full-refresh" in asked.options,
        }
        metadata = {
            "dbt_version": "1.11.0",
            "invocation_id": str(uuid4()),
            "generated_at": datetime.now(timezone.utc).isoformat(),
            "env": {"DATARAFT_BUILD": environ["DBT_ENV_CUSTOM_ENV_DATARAFT_BUILD"]},
        }
        self.target.mkdir(exist_ok=True)
        for file, schema, content in (
            ("manifest", "manifest/v12", {"nodes": nodes}),
            ("run_results", "run-results/v6", {"results": outcomes, "args": args}),
        ):
            content["metadata"] = metadata | {"dbt_schema_version": f"dbt/{schema}.json"}
            (self.target / f"{file}.json").write_text(json.dumps(content))
