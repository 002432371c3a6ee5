"""One release, pinned, and read only when asked."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from dataraft_dbt.checks.evidence import CheckResult
from dataraft_dbt.checks.subject import Readable
from dataraft_dbt.display import html_table
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.errors import ConfigError, ContractError, LakeError, import_extra
from dataraft_dbt.lake.lake import Lake, opened
from dataraft_dbt.lake.results import AboutARun, Outputs, outputs_of
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.releases.columns import by_position
from dataraft_dbt.releases.filters import Condition, filtered
from dataraft_dbt.releases.lookup import with_rows
from dataraft_dbt.sql.types import Field

if TYPE_CHECKING:
    import duckdb
    import pandas
    import polars
    import pyarrow


class Source(AboutARun, frozen=True, kw_only=True):
    """A release to read, from `source_release`. Each read opens the lake, and closes it when done.

    `select` and `where` give narrower sources, which the database evaluates. Rows have no order.
    """

    fields: tuple[Field, ...]
    conditions: tuple[Condition, ...] = ()

    @property
    def release(self) -> str:
        """The release's id."""
        return self.record.id

    @property
    def columns(self) -> list[str]:
        """The names of the selected columns."""
        return [field.name for field in self.fields]

    @property
    def digest(self) -> str:
        """The digest of the release's rows."""
        return self.record.release_view.snapshot.digest

    @property
    def evidence(self) -> tuple[CheckResult, ...]:
        """The results of the checks that the release went through."""
        return self.record.checks

    @property
    def published_at(self) -> datetime:
        """When the release was committed."""
        return self.record.recorded_at

    @property
    def age(self) -> timedelta:
        """How long ago the release was committed."""
        return datetime.now(timezone.utc) - self.published_at

    @property
    def outputs(self) -> Outputs:
        """Where the release's own view is, for reading it in SQL."""
        found = outputs_of(self.record, self.database)
        assert found is not None
        return found

    def select(self, *columns: str | Sequence[str]) -> Source:
        """Give a source with only these columns, in this order."""
        names = [n for given in columns for n in ([given] if isinstance(given, str) else given)]
        if not names:
            raise ConfigError("Name at least one column to select.")
        return replace(self, fields=tuple(dict.fromkeys(map(self._field, names))))

    def where(self, condition: str | None = None, /, **values: object) -> Source:
        """Keep the rows where a SQL condition holds, and where each column has its value.

        A value may be a list of values, or None for NULL. Pass users' input as values: those are
        never read as SQL.
        """
        equal = tuple((self._field(name).name, value) for name, value in values.items())
        written = () if condition is None else (condition,)
        return replace(self, conditions=self.conditions + written + equal)

    def to_arrow(self) -> pyarrow.Table:
        """Read the rows into an Arrow table, with no value changed."""
        table = self._carried_table()
        schema = _exact_schema(table.schema, self.fields, lambda _: table.to_batches(), "Arrow")
        return _cast(table, schema)

    def to_pandas(self) -> pandas.DataFrame:
        """Read the rows into a pandas frame, with no value changed."""
        from dataraft_dbt.sql.frames import to_pandas

        return to_pandas(self._carried_table(), self.fields)

    def to_polars(self) -> polars.DataFrame:
        """Read the rows into a polars frame. This needs the `polars` extra."""
        from dataraft_dbt.releases.polars_frames import polars_frame

        return polars_frame(import_extra("polars", "polars"), self._carried_table(), self.fields)

    def to_batches(self) -> Iterator[pyarrow.RecordBatch]:
        """Stream the rows. The lake stays open until the iterator ends or is closed."""
        with self.stream() as reader:
            yield from reader

    def to_duckdb(self) -> duckdb.DuckDBPyRelation:
        """Read the rows into memory, as a relation on DuckDB's default connection."""
        from dataraft_dbt.engines.duckdb.files import duckdb_relation

        return duckdb_relation(self._carried_table(), self.fields)

    @contextmanager
    def stream(self, limit: int | None = None) -> Iterator[pyarrow.RecordBatchReader]:
        """Open the rows as an Arrow reader, for the length of a `with` block."""
        import pyarrow

        def first_pass(fields: Sequence[Field]) -> Iterator[pyarrow.RecordBatch]:
            # With a limit, a query of other columns might get other rows.
            narrowed = replace(self, fields=tuple(fields)) if limit is None else self
            with narrowed.carried(limit) as again:
                yield from again

        with self.carried(limit) as reader:
            schema = _exact_schema(reader.schema, self.fields, first_pass, "Arrow or Parquet")
            batches = (_cast(batch, schema) for batch in reader)
            yield pyarrow.RecordBatchReader.from_batches(schema, batches)

    @contextmanager
    def carried(self, limit: int | None = None) -> Iterator[pyarrow.RecordBatchReader]:
        """Open the rows as `stream` does, but leave as text the numbers that fit no Arrow type."""
        import pyarrow

        def next_batch() -> pyarrow.RecordBatch | None:
            with lake.turn(), suppress(StopIteration):
                return reader.read_next_batch()
            return None

        def batches() -> Iterator[pyarrow.RecordBatch]:
            arrived = 0
            with self._explaining():
                while (batch := next_batch()) is not None:
                    arrived += batch.num_rows
                    yield pyarrow.record_batch(batch.columns, schema=schema)
            if arrived != record.rows and not self.conditions and limit is None:
                raise LakeError(f"{self!r} gave {arrived:,} rows. Run `dataraft verify`.")

        # Between batches the caller may do anything, on any thread, so no lock is held then.
        with opened(self.lake, exclusive=False) as lake:
            with lake.turn():
                record, reader = self._begin_reading(lake, limit)
            schema = pyarrow.schema(zip(self.columns, reader.schema.types, strict=True))
            with reader:
                yield pyarrow.RecordBatchReader.from_batches(schema, batches())

    def _begin_reading(
        self, lake: Lake, limit: int | None
    ) -> tuple[Run, pyarrow.RecordBatchReader]:
        """Start the query, and return the release's marker with the reader.

        A prune or an erasure may replace the parts just after the lookup, so the query is then
        repeated.
        """
        record = with_rows(lake.ledger, self.record)
        tail = "" if limit is None else f" limit {int(limit)}"
        with self._explaining():
            while True:
                try:
                    return record, lake.engine.batches(self._query(lake, record) + tail)
                except QueryError:
                    if (latest := with_rows(lake.ledger, record)).snapshot == record.snapshot:
                        raise
                    record = latest

    def _carried_table(self) -> pyarrow.Table:
        """Read all the rows of `carried` into one Arrow table."""
        with self.carried() as reader:
            return reader.read_all()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """Turn a failed read into a `LakeError` that names the release and a remedy."""
        import pyarrow

        try:
            yield
        except (QueryError, OSError, pyarrow.ArrowException) as error:
            if isinstance(error, pyarrow.ArrowCancelled) or "INTERRUPT Error" in str(error):
                raise KeyboardInterrupt from None
            # What a stream raises can quote data.
            cause = error if isinstance(error, QueryError) else "the rows stopped arriving"
            advice = "Check the condition" if self.conditions else "Run `dataraft verify`"
            raise LakeError(f"Can't read {self!r}: {cause}. {advice}.") from None

    def __repr__(self) -> str:
        return f"Source({self.asset!r}, release={self.release!r}, rows={self.rows:,})"

    def _repr_html_(self) -> str:
        """Show the marker's facts in a notebook, without reading any row."""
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
        """Describe the release as a `Readable` whose rows come from `sql`."""
        label = f"Release {self.release} of {self.asset}"
        return Readable(sql=sql, label=label, fields=self.record.fields, rows=self.rows)

    def _field(self, name: str) -> Field:
        """Find a column of the release by name, or raise `ConfigError`."""
        try:
            return self._table().field(name)
        except ContractError as error:
            raise ConfigError(str(error)) from None

    def _query(self, lake: Lake, record: Run) -> str:
        """Write the query of the selected columns in the rows that meet the conditions."""
        table = self._table(lake.engine.readable(record.release_view))
        if not self.conditions:
            rows, aliases = by_position(lake.engine.dialect, table.table, table.fields)
            alias_of = dict(zip(table.fields, aliases, strict=True))
            return f"select {', '.join(alias_of[field] for field in self.fields)} from {rows} as t"
        try:
            return filtered(lake.engine, table, self.fields, self.conditions)
        except ContractError as error:
            raise ConfigError(f"Can't filter {self.asset}: {error}") from None


def _exact_schema(
    arrived: pyarrow.Schema,
    fields: Sequence[Field],
    read: Callable[[Sequence[Field]], Iterable[pyarrow.RecordBatch]],
    form: str,
) -> pyarrow.Schema:
    """Choose the Arrow schema that holds every value exactly.

    `read` gives batches of some fields. It is used only for types that don't say how large a value
    is.
    """
    from dataraft_dbt.sql import arrow_values

    kinds = arrow_values.number_types(read(fields), arrived, fields, arrow_values.DECIMAL256_DIGITS)
    schema = arrow_values.require_types(fields, kinds, form)
    unsteady = arrow_values.unsteady(schema, fields)
    return arrow_values.steadied(schema, unsteady, read(unsteady))


def _cast(rows: Any, schema: pyarrow.Schema) -> Any:
    """Cast a table or a batch to the schema, unless it has it already."""
    return rows if rows.schema == schema else rows.cast(schema)
