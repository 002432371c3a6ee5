"""A DuckLake, which differs from a DuckDB file in how it is opened, stores rows and commits."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
from msgspec.structs import replace

from dataraft_dbt.engines.atomic import Writer
from dataraft_dbt.engines.duckdb import catalog
from dataraft_dbt.engines.duckdb.engine import DuckDbEngine
from dataraft_dbt.engines.duckdb.session import Session, translated_errors
from dataraft_dbt.engines.ducklake import connection
from dataraft_dbt.engines.ducklake.address import Address, claims
from dataraft_dbt.engines.ducklake.other_writers import NoPeers, Peers, PostgresPeers
from dataraft_dbt.engines.ducklake.writer import DuckLakeWriter
from dataraft_dbt.engines.location import Location, Profile, scheme_of
from dataraft_dbt.engines.registry import DUCKLAKE
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import ConfigError, LakeError
from dataraft_dbt.sql.standard import literal


class DuckLakeEngine(DuckDbEngine):
    """The engine for a lake in a DuckLake."""

    kind = DUCKLAKE
    _open = staticmethod(connection.open_connection)

    def __init__(self, location: Location, *, write: bool, timeout: float) -> None:
        super().__init__(location, write=write, timeout=timeout)
        try:
            with translated_errors():
                data_path, self._options = connection.facts_of(self.main.cursor, self.database)
                # A caller's own attachment can't be moved, so it must lead to the files from here.
                connection.data_folder(self.main.cursor, self.database, Path.cwd())
        except BaseException:
            self.close()
            raise
        address = Address.of(location) if self.is_ours else self._as_attached()
        if isinstance(location, str | os.PathLike) or not self.is_ours:
            self.address = address.path if self.is_ours or address.file else None
        self.folders = () if scheme_of(data_path) else (Path(data_path).resolve(),)
        self.label = self._path = address.label
        self.lake = replace(self.lake, path=self.label)  # whose own path may hold a password

    @classmethod
    def label_of(cls, location: Location) -> str:
        if isinstance(location, duckdb.DuckDBPyConnection):
            return super().label_of(location)
        return Address.of(location).label

    @classmethod
    def _file_of(cls, location: Location) -> Path | None:
        """Give the catalog's file, if it is a DuckDB file."""
        address = Address.of(location)
        return address.file if address.kind == "duckdb" else None

    @classmethod
    def create(cls, location: Location) -> None:
        connection.create(location)

    @classmethod
    def compact(cls, location: Location, timeout: float) -> tuple[int, int]:
        """Compact a catalog that is a DuckDB file with no older snapshots, and refuse any other."""
        if not isinstance(location, duckdb.DuckDBPyConnection):
            address = Address.of(location)
            if address.kind == "duckdb" and address.file:
                with closing(cls(location, write=False, timeout=timeout)) as lake:
                    has_past = len(lake._snapshots()) > 1
                if not has_past:
                    return super().compact(address.file, timeout)
        raise ConfigError(
            f"{cls.label_of(location)} is a DuckLake, where dropped rows stay in "
            f"{cls.kind.retention_note}."
        )

    def other_with_same_name(self, profile: Profile) -> str | None:
        if not claims(profile):
            return super().other_with_same_name(profile)
        address = Address.of(profile)
        if address.label == self.label:
            return None
        if address.file:
            return address.label if address.file.is_file() else None
        # One server can have many addresses, but only this lake has this lake's snapshots.
        with suppress(LakeError):
            with closing(type(self)(profile, write=False, timeout=min(self.timeout, 5))) as other:
                latest = max(other._snapshots())
            return None if latest in self._snapshots() else other.label
        return None

    def _snapshots(self) -> list[tuple[Any, ...]]:
        """List the id and the time of each of the DuckLake's snapshots."""
        listing = f"ducklake_snapshots({literal(self.database)})"
        return self.rows(f"select snapshot_id, epoch_us(snapshot_time) from {listing}")

    def _known_to_dbt_as(self, name: str, profile: Mapping[str, Any]) -> catalog.Database | None:
        """Take dbt's name for the profile's DuckLake as ours.

        `other_with_same_name` checks that it is.
        """
        given = Profile(self.dialect.name, profile)
        if claims(given) and Address.of(given).name.lower() == name.lower():
            return self.lake
        return super()._known_to_dbt_as(name, profile)

    @classmethod
    def _attach_to(cls, host: DuckDbEngine, location: Location, name: str) -> None:
        """Attach this DuckLake, read-only, to another engine's connection."""
        address = Address.of(location)
        try:
            if host.is_ours:
                connection.prepare(host.main.cursor, address.profile)
            connection.attach(host.main.cursor, address, name, False, host.timeout)
        except duckdb.Error as error:
            raise connection.cannot_open(address, error) from None
        if isinstance(host.address, Profile):  # its secrets may have the same names
            connection.prepare(host.main.cursor, host.address.settings)

    @staticmethod
    def _measure(session: Session, table: str) -> tuple[int, str]:
        """Give a part's row count and digest, over its rows by their numbers."""
        from dataraft_dbt.engines.ducklake.digest import measure

        return measure(session, table)

    @contextmanager
    def writer(
        self, store: str, assets: Sequence[str], sources: Sequence[Relation]
    ) -> Iterator[Writer]:
        if (kind := self._catalog_kind()) == "duckdb":
            with super().writer(store, assets, sources) as writer:
                yield writer
            return
        peers = self._peers_on(kind)
        locks = {f"{store} {asset}": f"another writer of {asset}" for asset in sorted(assets)}
        with (
            peers.holding(locks | {peers.token: "another writer"}),
            closing(self._new_writer(store, peers)) as writer,
        ):
            yield writer

    def _catalog_kind(self) -> str:
        """Name the kind of database that holds the catalog."""
        settings = f"ducklake_settings({literal(self.database)})"
        return str(self.rows(f"select catalog_type from {settings}")[0][0])

    def _as_attached(self) -> Address:
        """Give the lake's address as the connection has attached it."""
        schema = self._options.get("metadata_schema")
        return Address(
            self.lake.path or "", {"meta_type": self._catalog_kind(), "metadata_schema": schema}
        )

    def _peers_on(self, kind: str) -> Peers:
        """Give the way to wait for other writers that this kind of catalog has."""
        if kind != "postgres":
            return Peers()
        return PostgresPeers(self, catalog.ducklake_catalog(self.database, self._options))

    def _new_writer(self, store: str, peers: Peers | None = None) -> DuckLakeWriter:
        """Make a writer with the sessions that it needs. Without `peers`, it is the only writer."""
        sessions = self.main, self.session(), self._source_session
        return DuckLakeWriter(peers or NoPeers(), self.lake, store, *sessions, self._measure)
