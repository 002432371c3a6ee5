"""A check, ready to run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct

from dataraft_dbt.checks.evidence import Sample, Status
from dataraft_dbt.checks.subject import Readable, Subject

if TYPE_CHECKING:
    from sqlglot import exp

OWN_FUNCTIONS = frozenset(
    """abs array_length cardinality count date_trunc isnan len length list_position regexp_matches
    round""".split()  # noqa: SIM905
)
"""All that our own conditions on a column call, on the engines that share rows."""


class Finding(Struct, frozen=True, kw_only=True):
    """What a check saw, before severity, tolerance and waivers have their say.

    Attributes:
        sample: A query for the failing rows, which runs only on failure; or the rows themselves.
        values: A message that holds data, and so is stored as a sample.
        discreet_detail: Stands in for a `detail` that tells of values which may not be shown.
        figures: What it measured, for later releases to be compared with.
        proof: Of a claim across rows that it found true; see `carry_over.py`.
    """

    status: Status
    failed_rows: int | None = None
    detail: str = ""
    sample: str | Sample | None = None
    values: str = ""
    discreet_detail: str = ""
    figures: dict[str, str | None] = {}
    proof: str | None = None
    carried_rows: int = 0


class UserQuery(Struct, frozen=True, kw_only=True, dict=True):
    """SQL that a user wrote, and so may make any value of any column.

    Attributes:
        sql: As the engine runs it.
        parse: Gives `tree`, which is needed only once the check has found something.
        tables: What a rule's placeholders stand for. A dbt test names its tables in full.
    """

    sql: str
    parse: Callable[[], exp.Expression | None]
    tables: Mapping[str, Readable] = {}

    @cached_property
    def tree(self) -> exp.Expression | None:
        """The SQL as written: a query, or an expression over `this`. None if it can't be parsed."""
        return self.parse()


class Failing(Struct, frozen=True):
    """The rows of `this` where `condition` holds, and, if given, `values` are a row of `among`.

    `among` is a query of the columns `v0`, `v1` and so on that gives no row twice.
    A NULL is among nothing.
    """

    condition: str = "true"
    values: tuple[str, ...] = ()
    among: str = ""


class Inputs(Struct, frozen=True):
    """All that decides a condition on a row, besides its text and the engine.

    Attributes:
        names: Those in it, in lower case, that could be a user's functions or types.
    """

    columns: tuple[str, ...]
    names: frozenset[str] = OWN_FUNCTIONS


class RowCount(Struct, frozen=True):
    """An aggregate that judges each row on its own, and counts those that fail, or that pass."""

    inputs: Inputs
    counts_passing: bool = False

    def when_all_pass(self, rows: int) -> int:
        """Give the aggregate's value over this many rows if none of them fails."""
        return rows if self.counts_passing else 0


class Screen(Struct, frozen=True):
    """An aggregate over the table as dbt's session sees it. If it is 0, `finding` stands."""

    aggregate: str
    finding: Finding


class Probe(Struct, frozen=True, kw_only=True):
    """A check that is ready to run.

    Its `aggregates` join the one scan of the table. `judge` gets their values, and may query more.

    A probe that runs a user's SQL gives it as `query`. Any other reads just `columns` and `reads`.
    One that is `across_rows` compares rows with each other, beyond what its aggregates count.
    `failing` gives all the rows that fail, if the check is about rows, or raises `ContractError`.
    `row_counts` describes those aggregates whose inputs are all known. Only they are carried over.
    All screens share one more scan, and `judge` is called only if the `screen` doesn't decide.
    """

    judge: Callable[..., Finding]
    aggregates: tuple[str, ...] = ()
    row_counts: Mapping[str, RowCount] = {}
    columns: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()
    query: UserQuery | None = None
    across_rows: bool = False
    screen: Screen | None = None
    failing: Callable[[], Sequence[Failing]] | None = None


def verdict(holds: bool, otherwise: str) -> Finding:
    """Give a passed finding if `holds`, and otherwise a failed one with this detail."""
    return Finding(status="passed") if holds else Finding(status="failed", detail=otherwise)


def decided(finding: Finding, *columns: str) -> Probe:
    """Make a probe whose finding is known already, and that needs no query."""
    return Probe(judge=lambda: finding, columns=columns)


def counted(failed_rows: int, sample: str | Sample | None, detail: str = "") -> Finding:
    """Give the finding for a count of failing rows. It passes if the count is zero."""
    if not failed_rows:
        return Finding(status="passed", failed_rows=0)
    return Finding(status="failed", failed_rows=int(failed_rows), sample=sample, detail=detail)


def row_probe(
    subject: Subject, failing: str, columns: Iterable[str], inputs: Inputs | None = None
) -> Probe:
    """Make a probe that counts the rows where the condition `failing` is true.

    `inputs` is what the condition reads. Without it, the check can't be carried over.
    """
    named, failures = tuple(columns), f"count(case when {failing} then 1 end)"
    return Probe(
        aggregates=(failures,),
        row_counts={failures: RowCount(inputs)} if inputs else {},
        judge=lambda count: counted(count, subject.sample_sql(named, failing) if count else None),
        columns=named,
        failing=lambda: [Failing(failing)],
    )
