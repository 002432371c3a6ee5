"""A bounded look at what failed."""

from __future__ import annotations

from msgspec.structs import replace

from dataraft_dbt.checks.evidence import Sample
from dataraft_dbt.checks.probe import Finding
from dataraft_dbt.engines.protocol import Engine, QueryError
from dataraft_dbt.sql.text import quote

MAX_ROWS = 20
MAX_CHARACTERS = 200
_MAX_MESSAGE = 2000


def take_sample(
    engine: Engine, check: str, finding: Finding, *, is_sensitive: bool
) -> Sample | None:
    """`is_sensitive` withholds messages, since there is no telling which value they quote."""
    sample, message = finding.sample, finding.values
    if isinstance(sample, str):
        try:
            sample = _fetch(engine, sample)
        except QueryError as error:
            sample, message = None, error.text
    message = "" if is_sensitive else message[:_MAX_MESSAGE]
    if not (sample and sample.rows) and not message:
        return None
    return replace(sample or Sample(check=check), check=check, message=message)


def _fetch(engine: Engine, sql: str) -> Sample:
    fields = engine.describe(sql)
    texts = [engine.dialect.text(quote(field.name), field.data_type) for field in fields]
    cells = ", ".join(f"substr({text}, 1, {MAX_CHARACTERS})" for text in texts)
    rows = engine.rows(f"select {cells} from (select * from ({sql}) as f limit {MAX_ROWS}) as s")
    return Sample(check="", columns=tuple(f.name for f in fields), rows=tuple(map(tuple, rows)))
