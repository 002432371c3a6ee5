"""Cloning live tables, and copying whatever can't be cloned, from one moment."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import datetime
from functools import partial

from msgspec import Struct

from dataraft_dbt.engines.bigquery import policies
from dataraft_dbt.engines.bigquery.catalog import Catalog, Resource
from dataraft_dbt.engines.bigquery.partitions import all_partitions, create_like, partitioning_of
from dataraft_dbt.engines.bigquery.session import Session
from dataraft_dbt.engines.errors import Forbidden, QueryError, unreadable
from dataraft_dbt.engines.policies import require_no_faults
from dataraft_dbt.engines.relations import Part, Relation, Snapshot, copied
from dataraft_dbt.engines.staged import StagedEngine
from dataraft_dbt.errors import LakeError
from dataraft_dbt.sql.types import DataType

_TRIES = 3
_TOO_NEW = re.compile(r"Invalid (snapshot time|time travel timestamp)")
# A clone lacks the rows that were streamed lately. It keeps constraints, with which BigQuery may
# take for granted what a check is to prove.
_UNFIT_TO_CLONE = ("streamingBuffer", "maxStaleness", "tableConstraints", "biglakeConfiguration")


class Live(Struct, frozen=True):
    """A live relation, its resource, and those of the tables that reading it reads."""

    name: Relation
    resource: Resource
    tables: dict[Relation, Resource]


class Freezer:
    """Makes candidates. `session` is like dbt's, since a view's values are computed in it.

    Attributes:
        late: The sources of the last freeze that may be from a later moment than the rest.
    """

    def __init__(self, engine: StagedEngine, catalog: Catalog, session: Session) -> None:
        self._engine, self._catalog, self._session = engine, catalog, session
        self.late: set[Relation] = set()

    def cleared(self, sources: Sequence[Relation]) -> list[Live]:
        """Look the sources up, and refuse them if a policy guards any."""
        found = self._engine.each(self._looked_up, sources)
        require_no_faults(fault for _, faults in found for fault in faults)
        return [live for live, _ in found]

    def freeze(self, sources: Sequence[Relation], targets: Sequence[Relation]) -> list[Snapshot]:
        """Copy all the sources as of one moment. Start again if dbt has changed one meanwhile."""
        engine = self._engine
        for tries_left in reversed(range(_TRIES)):
            lives = self.cleared(sources)
            [(now,)] = self._session.run("select current_timestamp()")
            counts = engine.each_table(partial(self._copy, now), zip(lives, targets, strict=True))
            others = [one for one in lives if one.resource["type"] != "TABLE" and len(lives) > 1]
            changed = {live.name for live in others if self._has_changed(live, now)}
            self.late = changed | {live.name for live in others if _keeps_no_time(live)}
            if None not in counts and not (changed and tries_left):
                fields = engine.each(engine.fields, targets)
                return [
                    copied(target.schema, columns, Part(table=target.name, rows=rows, digest=""))
                    for target, columns, rows in zip(targets, fields, counts, strict=True)
                    if rows is not None
                ]
            engine.each(self._catalog.delete, targets)
        missed = sources[counts.index(None)]
        raise LakeError(f"{missed} was rebuilt while it was copied. Publish when dbt has finished.")

    def _looked_up(self, source: Relation) -> tuple[Live, list[str]]:
        """Read a source and the tables beneath it, and describe the policies on them."""
        try:
            resource, beneath = self._catalog.table(source), []
            if "VIEW" in resource["type"]:
                query = f"select * from {self._engine.qualified(source)}{all_partitions(resource)}"
                beneath = self._session.dry_run(query).referenced_tables
        except QueryError as error:
            raise unreadable(source, error) from None
        names = (Relation(one.dataset_id, one.table_id, one.project) for one in beneath)
        try:
            tables = {source: resource} | {name: self._catalog.table(name) for name in names}
        except QueryError as error:
            lack = "may not look at" if isinstance(error, Forbidden) else "can't find"
            raise policies.unsure(source, f"this account {lack} a table beneath it") from None
        return Live(source, resource, tables), policies.faults_of(self._catalog, source, tables)

    def _copy(self, moment: datetime, pair: tuple[Live, Relation]) -> int | None:
        """Clone or copy one source, and count its rows. Give None if it is newer than `moment`."""
        (live, target), run = pair, self._session.run
        resource, table = live.resource, self._engine.qualified(target)
        source, where = self._engine.qualified(live.name), all_partitions(resource)
        if is_table := resource["type"] == "TABLE":
            when = self._engine.dialect.moment(moment, DataType("timestamptz"))
            source += f" for system_time as of {when}"
        try:
            if is_table and self._cloned(resource, source, table):
                self._lift_limits(table, resource)
                counts = f"(select count(*) from {table}), (select count(*) from {source}{where})"
                [(rows, expected)] = run(f"select {counts}")
                if rows == expected:  # or rows were streamed in, though the table didn't say so
                    return int(rows)
                self._catalog.delete(target)
            create_like(self._session, table, f"select * from {source}{where}", resource)
            return int(run(f"select count(*) from {table}")[0][0])
        except QueryError as error:
            if _TOO_NEW.search(error.text):
                return None
            raise unreadable(live.name, error) from None

    def _cloned(self, resource: Resource, source: str, table: str) -> bool:
        """Clone a table, unless it is unfit or has too many clones, and say whether that worked."""
        if any(map(resource.get, _UNFIT_TO_CLONE)) or self._may_end_a_chain(resource):
            return False
        try:
            self._session.run(f"create table {table} clone {source}")
        except QueryError as error:
            if _TOO_NEW.search(error.text) or not error.is_final:
                raise
            return False
        return True

    def _may_end_a_chain(self, table: Resource) -> bool:
        """Say whether a table may be a clone of a clone or of a snapshot.

        A chain of them may have three links, and a release takes two.
        """
        if not (base := table.get("cloneDefinition", {}).get("baseTableReference")):
            return False
        origin = Relation(base["datasetId"], base["tableId"], base["projectId"])
        try:
            found = self._catalog.find(origin) or {}
        except Forbidden:
            return True
        return "cloneDefinition" in found or "snapshotDefinition" in found

    def _lift_limits(self, clone: str, source: Resource) -> None:
        """Take from a clone the expiry and the required filter that it has from its source."""
        options = ["expiration_timestamp = null"] if source.get("expirationTime") else []
        if partitioning_of(source).get("expirationMs"):
            options.append("partition_expiration_days = null")
        if all_partitions(source):
            options.append("require_partition_filter = false")
        if options:
            self._session.run(f"alter table {clone} set options ({', '.join(options)})")

    def _has_changed(self, live: Live, moment: datetime) -> bool:
        """Say whether a view, which has no past to read, or a table beneath it has changed."""
        tables = map(self._catalog.find, live.tables)
        since = moment.timestamp() * 1000
        return any(not table or int(table["lastModifiedTime"]) > since for table in tables)


def _keeps_no_time(live: Live) -> bool:
    """Say whether a source reads rows that can change while no table's time of change does."""
    return any(
        one["type"] == "EXTERNAL" or "streamingBuffer" in one for one in live.tables.values()
    )
