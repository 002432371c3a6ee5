"""Readers who loop while a command runs, and note what they see.

One read gives a sight: the table under each name, or None if it was missing or denied.
"""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import pyarrow.parquet
from support.faults.month.databases import people_in, table_from
from support.faults.month.model import ASSETS, Table

import dataraft_dbt as dr

_ANY_RELEASE = "select viewname from pg_views where schemaname = 'products' order by random()"


@dataclass
class Sight:
    reader: str
    tables: dict
    is_of_one_moment: bool = True


@dataclass
class Watch:
    sights: list = field(default_factory=list)
    lost_connections: int = 0


class Role:
    """A dashboard on PostgreSQL, which keeps its connection, and reads in one transaction."""

    def __init__(self, server, name):
        self.server, self.name, self.connection = server, name, None

    def read(self, watch):
        from psycopg import IsolationLevel, errors

        try:
            if self.connection is None or self.connection.closed:
                self.connection = self.server.connect(self.name)
                if self.name == "hr":
                    self.connection.isolation_level = IsolationLevel.REPEATABLE_READ
            self._read(watch, "analytics", ASSETS)
            self._read(watch, "products", self.connection.execute(_ANY_RELEASE).fetchone() or ())
        except errors.SerializationFailure:  # which the manual allows for an old snapshot
            assert self.name == "hr"
        except errors.FeatureNotSupported as error:
            # A prepared `select *` fails once after its columns change, as on dbt's own table.
            assert "cached plan must not change result type" in str(error)
        except errors.OperationalError:
            if self.connection and not self.connection.closed:
                raise
            watch.lost_connections += 1

    def _read(self, watch, schema, names):
        from psycopg.errors import InsufficientPrivilege, UndefinedTable

        tables = dict.fromkeys(names)
        with self.connection.transaction():
            for name in names:
                with suppress(InsufficientPrivilege, UndefinedTable), self.connection.transaction():
                    tables[name] = table_from(self.connection.execute(f"table {schema}.{name}"))
        watch.sights.append(Sight(self.name, tables))

    def assets_in_the_ledger(self):
        from psycopg.errors import InsufficientPrivilege, UndefinedTable

        found = set()
        for name in ("entries", "readable_entries", "current_releases"):
            with suppress(InsufficientPrivilege, UndefinedTable), self.connection.transaction():
                found.update(*self.connection.execute(f"select asset from _dataraft.{name}"))
        return found

    def close(self):
        if self.connection:
            self.connection.close()


def _parquet(path):
    with path.open("rb") as file:
        return pyarrow.parquet.read_table(file, use_threads=False)


class Mirror:
    def __init__(self, folder):
        self.folder = folder

    def read_files(self, watch):
        """As any tool does that reads Parquet."""
        tables = dict.fromkeys(ASSETS)
        for name in ASSETS:
            with suppress(FileNotFoundError):
                tables[name] = Table.of(
                    _parquet(self.folder / f"current/{name}.parquet").to_pylist()
                )
        watch.sights.append(Sight("mirror", tables, is_of_one_moment=False))

    def read_with_the_library(self, watch):
        if not (self.folder / "index.json").exists():  # which the first sync writes
            return
        tables = dict.fromkeys(ASSETS)
        with dr.Lake(self.folder, read_only=True) as lake:
            for name in ASSETS:
                try:
                    tables[name] = Table.of(dr.source_release(lake, name).to_arrow().to_pylist())
                except dr.ReleasePruned:  # since the mirror was opened, which the manual allows
                    return
                except dr.ReleaseNotFound:
                    continue
        watch.sights.append(Sight("mirror", tables))

    def stored_people(self):
        """Everyone in any whole Parquet file, be it one that a dead sync left."""
        files = [path for path in self.folder.rglob("*") if path.is_file()]
        tables = [_parquet(path) for path in files if path.read_bytes().endswith(b"PAR1")]
        return people_in([table.to_pylist() for table in tables])


@contextmanager
def watching(*loops):
    """Each loop is a list of reads, which one thread takes in turn."""
    watch, is_over = Watch(), threading.Event()

    def loop(reads):
        for read in itertools.cycle(reads):
            began = time.thread_time()
            read(watch)
            # The pause leaves most of the processor to the command.
            if is_over.wait(0.005 + 12 * (time.thread_time() - began)):
                return

    with ThreadPoolExecutor(len(loops)) as pool:
        running = [pool.submit(loop, reads) for reads in loops if reads]
        try:
            yield watch
        finally:
            is_over.set()
        for one in running:
            one.result()
