"""One release, pinned, and read only when asked."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, timedelta, timezone
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.checks.evidence import CheckResult, Quality
from dataraft_dbt.checks.literals import is_compared_as_text, member
from dataraft_dbt.checks.subject import Readable
from dataraft_dbt.contracts.model import Contract, Limits
from dataraft_dbt.dbt.provenance import Provenance
from dataraft_dbt.display import html_table
from dataraft_dbt.engines.protocol import QueryError
from dataraft_dbt.errors import ConfigError, ContractError, LakeError, import_extra
from dataraft_dbt.lake.lake import Lake, LakeHandle, opened
from dataraft_dbt.lake.records import Run
from dataraft_dbt.lake.results import Outputs, outputs_of
from dataraft_dbt.releases.finding import require_rows
from dataraft_dbt.sql.text import quote, quote_all
from dataraft_dbt.sql.types import Field

if TYPE_CHECKING:
    import duckdb
    import pandas
    import pyarrow


class Source(Struct, frozen=True, kw_only=True):
    """A release to read. Each read opens the lake, and lets go of it when done.

    `select` and `where` give narrower sources, which the engine evaluates. Rows have no order.
    """

    record: Run
    lake: LakeHandle
    database: str
    fields: tuple[Field, ...]
    conditions: tuple[str | tuple[str, Any], ...] = ()

    @property
    def asset(self) -> str:
        return self.record.asset

    @property
    def release(self) -> str:
        return self.record.id

    @property
    def columns(self) -> list[str]:
        return [field.name for field in self.fields]

    @property
    def rows(self) -> int:
        """Of the whole release."""
        return self.record.rows

    @property
    def digest(self) -> str:
        return self.record.release_view.snapshot.digest

    @property
    def contract(self) -> Contract:
        return self.record.contract

    @property
    def quality(self) -> Quality:
        return self.record.quality

    @property
    def evidence(self) -> tuple[CheckResult, ...]:
        return self.record.checks

    @property
    def provenance(self) -> Provenance:
        return self.record.provenance

    @property
    def business_date(self) -> date | None:
        return self.record.business_date

    @property
    def published_at(self) -> datetime:
        return self.record.recorded_at

    @property
    def age(self) -> timedelta:
        return datetime.now(timezone.utc) - self.published_at

    @property
    def outputs(self) -> Outputs:
        found = outputs_of(self.record, self.database)
        assert found is not None
        return found

    def select(self, *columns: str | Sequence[str]) -> Source:
        names = [n for given in columns for n in ([given] if isinstance(given, str) else given)]
        if not names:
            raise ConfigError("Name at least one column to select.")
        return replace(self, fields=tuple(dict.fromkeys(map(self._field, names))))

    def where(self, condition: str | None = None, /, **values: Any) -> Source:
        """Keep the rows where a SQL condition holds, and where each column has its value.

        A value may be a list of values, or None for NULL. Pass users' input as values: those are
        never read as SQL.
        """
        equal = tuple((self._field(name).name, value) for name, value in values.items())
        written = () if condition is None else (condition,)
        return replace(self, conditions=self.conditions + written + equal)

    def to_arrow(self) -> pyarrow.Table:
        with self.stream() as reader:
            return reader.read_all()

    def to_pandas(self) -> pandas.DataFrame:
        from dataraft_dbt.sql.frames import to_pandas

        return to_pandas(self.to_arrow(), self.fields)

    def to_polars(self) -> Any:
        from dataraft_dbt.releases.polars_frames import polars_frame

        return polars_frame(import_extra("polars", "polars"), self.to_arrow())

    def to_batches(self) -> Iterator[pyarrow.RecordBatch]:
        """Stream the rows. The lake stays open until the iterator ends or is closed."""
        with self.stream() as reader:
            yield from reader

    def to_duckdb(self) -> duckdb.DuckDBPyRelation:
        """The rows in memory, with their types, on DuckDB's default connection."""
        from dataraft_dbt.engines.duckdb.files import duckdb_relation

        return duckdb_relation(self.to_arrow(), self.fields)

    @contextmanager
    def stream(self, limit: int | None = None) -> Iterator[pyarrow.RecordBatchReader]:
        """The rows as an Arrow reader, for the length of a `with` block."""
        with opened(self.lake) as lake:
            require_rows(lake.ledger, [self.record])
            sql = self._query(lake) + ("" if limit is None else f" limit {int(limit)}")
            try:
                reader = lake.engine.batches(sql)
            except QueryError as error:
                advice = "Check the condition" if self.conditions else "Run `dataraft verify`"
                raise LakeError(f"Can't read {self!r}: {error}. {advice}.") from None
            with reader:
                yield reader

    def __repr__(self) -> str:
        return f"Source({self.asset!r}, release={self.release!r}, rows={self.rows:,})"

    def _repr_html_(self) -> str:
        """What the marker says. Showing a source reads no data."""
        facts = {
            "rows": self.rows,
            "business date": self.business_date,
            "published (UTC)": self.published_at,
            "quality": self.quality,
            "owner": self.record.owner,
            "dbt node": self.provenance.node,
        }
        title = f"{self.asset}, release {self.release}"
        return html_table(
            title, (), [fact for fact in facts.items() if fact[1] is not None]
        ) + html_table("", ("column", "type"), [(f.name, f.type) for f in self.fields])

    def _table(self, sql: str | None = None) -> Readable:
        label = f"Release {self.release} of {self.asset}"
        return Readable(sql=sql, label=label, fields=self.record.fields, rows=self.rows)

    def _field(self, name: str) -> Field:
        try:
            return self._table().field(name)
        except ContractError as error:
            raise ConfigError(str(error)) from None

    def _query(self, lake: Lake) -> str:
        table = self._table(lake.engine.readable(self.record.release_view))
        try:
            terms = [_condition(lake, table, condition) for condition in self.conditions]
        except ContractError as error:
            raise ConfigError(f"Can't filter {self.asset}: {error}") from None
        where = f" where ({') and ('.join(terms)})" if terms else ""
        return f"select {quote_all(self.columns)} from {table.table} as this{where}"


def _condition(lake: Lake, table: Readable, condition: str | tuple[str, Any]) -> str:
    dialect = lake.engine.dialect
    if isinstance(condition, str):
        from dataraft_dbt.checks.user_sql import bind

        def no_asset(name: str) -> Readable:
            raise ContractError("a filter can't read another asset. Read that one separately.")

        return bind(
            condition,
            "expression",
            written_in="duckdb",
            dialect=dialect,
            this=table,
            asset=no_asset,
        ).sql
    name, wanted = condition
    listed = list(wanted) if isinstance(wanted, list | tuple | set | frozenset) else [wanted]
    values = tuple(Limits(values=[value for value in listed if value is not None]).values or ())
    kind, column = table.field(name).data_type, quote(name)
    operand = dialect.text(column, kind) if is_compared_as_text(kind) else column
    return member(dialect, operand, kind, values, is_filter=True) + (
        f" or {column} is null" if None in listed else ""
    )
