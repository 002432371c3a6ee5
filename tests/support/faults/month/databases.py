"""The month's two databases, as their owner uses them: in plain SQL, and without the library."""

import re
import shutil
import subprocess
import time
from contextlib import contextmanager

import duckdb
from support.faults.month.model import ASSETS, OWNER, Table
from support.postgres_server import PASSWORD, binaries

_PATIENCE = 120
_VIEWS = """select table_schema, table_name from information_schema.tables
where table_schema = 'products' or (table_schema = 'analytics' and table_name in {})"""
_OUR_TABLES = """select table_schema, table_name from information_schema.tables
where table_schema in ('_dataraft', '_dataraft_store') and table_type = 'BASE TABLE'"""
_READABLE = """select role, relname from pg_class, unnest(array{}) as role
where relkind in ('r', 'v') and has_any_column_privilege(role, oid, 'select')
and has_schema_privilege(role, relnamespace, 'usage') and relname !~ '__pre_dataraft$'
and relnamespace::regnamespace::text not in ('pg_catalog', 'information_schema', '_dataraft')"""


def people_in(rows):
    return set(re.findall(r"person-\d{3}", str(rows)))


def table_from(cursor):
    names = [column[0] for column in cursor.description]
    return Table.of(dict(zip(names, row, strict=True)) for row in cursor.fetchall())


class Database:
    roles, server = (), None

    def sql(self, *statements):
        with self.connected() as connection:
            for statement in statements:
                connection.execute(statement)

    def look(self):
        """The table under each readers' name, and the names that each role may read."""
        with self.connected(read_only=True) as connection:
            tables = {
                name: table_from(connection.execute(f"select * from {schema}.{name}"))
                for schema, name in connection.execute(_VIEWS.format(ASSETS)).fetchall()
            }
            return tables, self._readable(connection)

    def stored_people(self):
        """Everyone whom any value names: in a part, a candidate, a sample or the ledger."""
        with self.connected(read_only=True) as connection:
            rows = [
                connection.execute(f"select * from {schema}.{name}").fetchall()
                for schema, name in connection.execute(_OUR_TABLES).fetchall()
            ]
        return people_in(rows)

    def _readable(self, connection):
        return {}


class DuckDB(Database):
    engine = "duckdb"

    def __init__(self, folder):
        self.file = folder / "shop.duckdb"
        self.output = {"type": "duckdb", "path": str(self.file), "schema": "analytics"}

    @contextmanager
    def connected(self, read_only=False):
        """A dbt that was killed holds the file a moment longer. A lost file reads as empty."""
        if read_only and not self.file.exists():
            with duckdb.connect() as connection:
                yield connection
            return
        deadline = time.monotonic() + _PATIENCE
        while True:
            try:
                connection = duckdb.connect(str(self.file), read_only, {"threads": 1})
                break
            except duckdb.IOException as error:
                if "lock" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)
        with connection:
            yield connection

    def lose(self):
        for path in self.file.parent.glob(f"{self.file.name}*"):
            path.unlink()

    def come_back_from_a_backup(self):
        backup = self.file.with_name("backup")
        self.sql(f"export database '{backup}' (format parquet)")
        self.lose()
        self.sql(f"import database '{backup}'")
        shutil.rmtree(backup)


class Postgres(Database):
    engine = "postgres"
    roles = ("analyst", "hr", "intern", "board")

    def __init__(self, server):
        self.server, self.output = server, server.output("analytics")
        for role in self.roles[1:]:
            server.sql(f"create role {role} login password '{PASSWORD}'", "postgres")

    @contextmanager
    def connected(self, read_only=False):
        """It waits for dead clients' sessions, which may still commit their last statement."""
        others = "select from pg_stat_activity where usename = %s and pid <> pg_backend_pid()"
        deadline = time.monotonic() + _PATIENCE
        with self.server.connect() as connection:
            while connection.execute(others, [OWNER]).rowcount:
                assert time.monotonic() < deadline, "a dead client's session goes on"
                time.sleep(0.02)
            yield connection

    def _readable(self, connection):
        found = connection.execute(_READABLE.format(list(self.roles))).fetchall()
        return {role: {name for who, name in found if who == role} for role in self.roles}

    def lose(self):
        self.server.sql("drop database shop with (force)", "postgres", "postgres")
        self.server.sql(f"create database shop owner {OWNER}", "postgres", "postgres")

    def come_back_from_a_backup(self):
        url = self.server.url("postgres")
        dump = [binaries() / "pg_dump", "--format=custom", url]
        archive = subprocess.run(dump, check=True, capture_output=True).stdout
        self.lose()
        subprocess.run([binaries() / "pg_restore", "-d", url], input=archive, check=True)
