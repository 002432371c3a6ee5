"""What changed between two releases of an asset."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.changes.row_keys import Claims, find_key, given_key
from dataraft_dbt.checks.evidence import Sample
from dataraft_dbt.contracts.compatibility import (
    ContractDiff,
    compare_contracts,
    lost_or_retyped,
    with_lost_columns,
)
from dataraft_dbt.contracts.model import Contract
from dataraft_dbt.contracts.sensitivity import Marks, without_labels
from dataraft_dbt.dbt.builds.provenance import Provenance
from dataraft_dbt.display import html_table
from dataraft_dbt.engines.lookup import dialect_of
from dataraft_dbt.errors import ReleaseNotFound, log
from dataraft_dbt.lake.arguments import require_booleans
from dataraft_dbt.lake.lake import LakeLike, opened
from dataraft_dbt.ledger.recorded_marks import marks_of_run, recorded_marks
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.releases.leeway import Leeway
from dataraft_dbt.releases.lookup import find_release, require_parts
from dataraft_dbt.releases.row_diff import RowDiff, compare_releases, diff_rows
from dataraft_dbt.sql.dialect import Dialect
from dataraft_dbt.sql.text import folded
from dataraft_dbt.sql.types import Field

if TYPE_CHECKING:
    from dataraft_dbt.dbt.builds.build_result import BuildLike


class Diff(Struct, frozen=True, kw_only=True):
    """What changed between two releases of an asset. It prints as a list of changes.

    Attributes:
        asset: The asset's name.
        old: The id of the release that is compared from.
        new: The id of the release that is compared to. In a `Preview` it is `this build`.
        schema: A sentence for each column that was added, removed or given another type.
        contract: How the contract changed.
        upstream: For each dbt node or macro that differs: `added`, `removed` or `changed`.
        compiled_sql_changed: Whether the model's compiled SQL differs, if only through a var.
        rows: The counts of rows that differ. None if either release has been pruned.
        samples: Some of those rows, if `rows=True` was given.
    """

    asset: str
    old: str
    new: str
    schema: tuple[str, ...]
    contract: ContractDiff
    upstream: dict[str, str]
    compiled_sql_changed: bool
    rows: RowDiff | None
    samples: tuple[Sample, ...] = ()

    @property
    def is_equal(self) -> bool:
        """Whether the columns and rows are the same, apart from `ignore` and `tolerance`."""
        return not self.schema and self.rows is not None and not self.rows.has_changes

    def __str__(self) -> str:
        lines = [f"  {topic + ':':<10}{fact}" for topic, fact in self.facts()]
        return "\n".join([self._title(), *lines])

    def __repr__(self) -> str:
        return f"Diff({self.asset!r}, {self.old!r}, {self.new!r}, rows={self.rows!r})"  # no values

    def _repr_html_(self) -> str:
        """Show the diff as a table in a notebook."""
        return html_table(self._title(), (), self.facts())

    def _title(self) -> str:
        """Word which two releases are compared."""
        same = ", the same data" if self.is_equal else ""
        if same and self.rows and (self.rows.ignored or self.rows.tolerated_by_column):
            same += " but for what was left out"
        return f"{self.asset}: from {self.old} to {self.new}{same}"

    def facts(self) -> list[tuple[str, str]]:
        """Each change as a sentence, with its topic."""
        facts = [("schema", change) for change in self.schema]
        facts += [("contract", change) for change in self.contract.sentences()]
        facts += [("dbt", f"{node} {change}") for node, change in self.upstream.items()]
        facts += [("dbt", "the compiled SQL differs")] if self.compiled_sql_changed else []
        if self.rows is None:
            return [*facts, ("rows", "not compared: a release has been pruned")]
        return [*facts, *self.rows.facts()]


def diff(
    lake: LakeLike,
    asset: str,
    old: str | None = None,
    new: str | None = None,
    *,
    key: Sequence[str] | None = None,
    ignore: str | Sequence[str] | None = None,
    tolerance: float | str | None = None,
    rows: bool = False,
    result: BuildLike | None = None,
) -> Diff:
    """Compare two releases of an asset: their columns, contracts, dbt code and rows.

    Args:
        old: A release's id or tag. By default, the release that `new` replaced.
        new: A release's id or tag. By default, the current release.
        key: The columns by which rows are matched. By default, a key that the contracts or dbt
            declared. `[]` compares whole rows.
        ignore: Columns to leave out.
        tolerance: The share, such as `"0.1%"` or `1e-9`, by which two floats may differ and count
            as equal. It applies only to rows that are matched by a key.
        rows: Add samples of the values that changed.
        result: For `rows`, the dbt build that says which columns are sensitive. By default, the
            last build of the lake's dbt project.
    """
    require_booleans({"rows": rows})
    leeway = Leeway.of(ignore, tolerance)
    with opened(lake) as reading:
        ledger = reading.ledger
        after = find_release(ledger, asset, new)
        if old is None and after.previous is None:
            raise ReleaseNotFound(
                f"Release {after.id} of {after.asset} replaced no other. Name two releases."
            )
        before = find_release(ledger, asset, after.previous if old is None else old)
        leeway.require_known({f.name for f in (*before.fields, *after.fields)}, "either release")
        log.info("Comparing the rows of %s", after.asset)
        names = [key] if isinstance(key, str) else key
        is_pruned = ledger.prunes([before.id, after.id])
        require_parts(reading.store, [] if is_pruned else [before, after])
        marks = marks_of_run(before) | marks_of_run(after)
        marks |= recorded_marks(ledger, [after.asset])[after.asset.lower()]
        found = changes_since(
            before, after.id, after.fields, after.declared_contract, after.provenance, marks
        )
        if is_pruned:
            return found
        both = compare_releases(reading.engine, before, after, leeway)
        if names is None:
            names, unfit = find_key(both, Claims.of(before), Claims.of(after))
        else:
            names, unfit = given_key(both, names), ()
        counts, samples = replace(diff_rows(both, before, after, names), unfit_keys=unfit), None
        if rows:
            from dataraft_dbt.changes.changed_values import changed_values, marks_of_releases

            hidden = marks_of_releases(reading, result, before, after)
            samples = changed_values(both, counts, *hidden)
    return replace(found, rows=counts, samples=samples or ())


def changes_since(
    before: Run,
    new: str,
    fields: Sequence[Field],
    contract: Contract | None,
    provenance: Provenance,
    marks: Marks,
) -> Diff:
    """Compare a release with a newer state of its asset, in all but the rows."""
    was, now = before.provenance.upstream, provenance.upstream
    dialect = dialect_of(before.provenance.adapter)
    promises = _contract_changes(before.declared_contract, contract, marks)
    if before.declared_contract or contract:
        losses = lost_or_retyped(before.fields, fields, dialect, only_losses=True)
        losses = {name: without_labels(text) if marks else text for name, text in losses.items()}
        promises = with_lost_columns(promises, losses)
    return Diff(
        asset=before.asset,
        old=before.id,
        new=new,
        schema=_schema_changes(before.fields, fields, dialect, marks),
        contract=promises,
        upstream={
            node: "added" if node not in was else "removed" if node not in now else "changed"
            for node in sorted(was.keys() | now.keys())
            if was.get(node) != now.get(node)
        },
        compiled_sql_changed=before.provenance.compiled_sql != provenance.compiled_sql,
        rows=None,
    )


def _schema_changes(
    old: Sequence[Field], new: Sequence[Field], dialect: Dialect, marks: Marks
) -> tuple[str, ...]:
    """Word each column that was lost, retyped or added, or else a change of their order."""
    changes = list(lost_or_retyped(old, new, dialect).values())
    known = {folded(field.name) for field in old}
    changes += [f"column {f.name} ({f.type}) is new" for f in new if folded(f.name) not in known]
    if not changes and [f.name for f in old] != [f.name for f in new]:
        changes.append("the columns changed order, or the case of their names")
    return tuple(map(without_labels, changes) if marks else changes)


def _contract_changes(old: Contract | None, new: Contract | None, marks: Marks) -> ContractDiff:
    """Compare two releases' contracts, of which either may be missing."""
    if old:
        return compare_contracts(old, new, marks=lambda: marks)
    return ContractDiff(other=("a contract was added",) if new else ())
