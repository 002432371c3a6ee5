"""What changed between two releases of an asset."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from dataraft_dbt.contracts.compatibility import ContractDiff, compare_contracts, lost_or_retyped
from dataraft_dbt.contracts.sensitivity import Marks, without_labels
from dataraft_dbt.display import html_table
from dataraft_dbt.errors import ReleaseNotFound, log
from dataraft_dbt.lake.lake import LakeLike, opened
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.ledger.sensitivity import marks_of_run, recorded_marks
from dataraft_dbt.releases.finding import find_release, require_parts
from dataraft_dbt.releases.row_diff import RowDiff, diff_rows
from dataraft_dbt.sql.text import folded


class Diff(Struct, frozen=True, kw_only=True):
    """From release `old` to release `new`.

    Attributes:
        upstream: Each dbt node or macro that was `added`, `removed` or `changed`.
        compiled_sql_changed: True also where only a var made the difference.
        rows: None if either release has been pruned.
    """

    asset: str
    old: str
    new: str
    schema: tuple[str, ...]
    contract: ContractDiff
    upstream: dict[str, str]
    compiled_sql_changed: bool
    rows: RowDiff | None

    @property
    def is_equal(self) -> bool:
        """Whether the releases are known to hold the same columns and rows."""
        rows = self.rows
        return (
            not self.schema
            and rows is not None
            and not (rows.added or rows.removed or rows.changed)
        )

    def __str__(self) -> str:
        lines = [f"  {topic + ':':<10}{fact}" for topic, fact in self._facts()]
        return "\n".join([self._title(), *lines])

    def _repr_html_(self) -> str:
        return html_table(self._title(), (), self._facts())

    def _title(self) -> str:
        same = ", the same data" if self.is_equal else ""
        return f"{self.asset}: from {self.old} to {self.new}{same}"

    def _facts(self) -> list[tuple[str, str]]:
        facts = [("schema", change) for change in self.schema]
        facts += [("contract", change) for change in self.contract.sentences()]
        facts += [("dbt", f"{node} {change}") for node, change in self.upstream.items()]
        facts += [("dbt", "the compiled SQL differs")] * self.compiled_sql_changed
        if (rows := self.rows) is None:
            return [*facts, ("rows", "not compared: a release has been pruned")]
        changed = f"{rows.changed:,} changed, " if rows.key else ""
        how = f"by {', '.join(rows.key)}" if rows.key else "no key, so whole rows are compared"
        counts = f"{rows.added:,} added, {rows.removed:,} removed, {changed}"
        facts.append(("rows", f"{counts}{rows.unchanged:,} unchanged ({how})"))
        return facts + [
            ("column", f"{c} changed in {n:,}") for c, n in rows.changed_by_column.items()
        ]


def diff(
    lake: LakeLike,
    asset: str,
    old: str | None = None,
    new: str | None = None,
    *,
    key: Sequence[str] | None = None,
) -> Diff:
    """Compare two releases, by id or tag: by default the current one with the one it replaced.

    Rows are matched by `key`, else by the contracts' key. `key=[]` compares whole rows.
    """
    with opened(lake) as reading:
        ledger = reading.ledger
        after = find_release(ledger, asset, new)
        if old is None and after.previous is None:
            raise ReleaseNotFound(
                f"Release {after.id} of {after.asset} replaced no other. Name two releases."
            )
        before = find_release(ledger, asset, old or after.previous)
        log.info("Comparing the rows of %s", after.asset)
        names = [key] if isinstance(key, str) else key
        is_pruned = ledger.prunes([before.id, after.id])
        require_parts(reading.store, [] if is_pruned else [before, after])
        marks = marks_of_run(before) | marks_of_run(after)
        marks |= recorded_marks(ledger, [after.asset])[after.asset.lower()]
        rows = None if is_pruned else diff_rows(reading.engine, before, after, names)
    was, now = before.provenance.upstream, after.provenance.upstream
    return Diff(
        asset=after.asset,
        old=before.id,
        new=after.id,
        schema=_schema_changes(before, after, marks),
        contract=_contract_changes(before, after, marks),
        upstream={
            node: "added" if node not in was else "removed" if node not in now else "changed"
            for node in sorted(was.keys() | now.keys())
            if was.get(node) != now.get(node)
        },
        compiled_sql_changed=before.provenance.compiled_sql != after.provenance.compiled_sql,
        rows=rows,
    )


def _schema_changes(old: Run, new: Run, marks: Marks) -> tuple[str, ...]:
    changes = list(lost_or_retyped(old.fields, new.fields).values())
    known = {folded(field.name) for field in old.fields}
    changes += [
        f"column {f.name} ({f.type}) is new" for f in new.fields if folded(f.name) not in known
    ]
    if not changes and [f.name for f in old.fields] != [f.name for f in new.fields]:
        changes.append("the columns changed order, or the case of their names")
    return tuple(map(without_labels, changes) if marks else changes)


def _contract_changes(old: Run, new: Run, marks: Marks) -> ContractDiff:
    if old.declared_contract:
        return compare_contracts(old.declared_contract, new.declared_contract, marks=lambda: marks)
    return ContractDiff(other=("a contract was added",) if new.declared_contract else ())
