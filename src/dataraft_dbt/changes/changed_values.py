"""Samples of the rows that differ, with nothing sensitive in them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dataraft_dbt.checks.evidence import Sample
from dataraft_dbt.checks.samples import MAX_CHARACTERS
from dataraft_dbt.contracts.sensitivity import EVERY_COLUMN, Marks
from dataraft_dbt.dbt.builds.build_result import BuildLike, BuildResult, load_build
from dataraft_dbt.dbt.builds.code_version import code_index
from dataraft_dbt.dbt.builds.compiled_project import Compiled
from dataraft_dbt.dbt.project.folders import find_project, find_target_path
from dataraft_dbt.errors import ConfigError
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.lake.locate import project_owning
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.publication.subjects.project_marks import ProjectMarks
from dataraft_dbt.releases.row_diff import Comparison, RowDiff
from dataraft_dbt.sql.types import TEXT

_ROWS = 5
_COLUMNS = 20
_ALIAS = ("o", "n")  # of each side, in a `Comparison`


def marks_of_releases(lake: Lake, result: BuildLike | None, *runs: Run) -> list[Marks]:
    """Give, for each release, the columns that may not be shown. A mark on one holds for all."""
    if result is None:
        if not (project := project_owning(lake.engine.label) or find_project()):
            raise ConfigError(
                "Only the dbt project knows which columns come from sensitive ones. To see "
                "values, run this inside it, or give --project-dir (`result=`)."
            )
        result = find_target_path(project, None)
    build = load_build(result, target=lake.config.target)
    marks = ProjectMarks(lake, Compiled.of(build))
    shared = Marks()
    for run in runs:
        shared |= marks.of_release(run)
    return [shared | untraced(marks, build, run) for run in runs]


def untraced(marks: ProjectMarks, build: BuildResult, run: Run) -> Marks:
    """Mark every column of a release that other code made from sensitive data.

    Today's SQL says nothing of those rows: it may be the very change that masks a column.
    """
    node = build.manifest.nodes.get(run.definition.node)
    is_traced = node and code_index(build).upstream(node) == run.provenance.upstream
    return Marks() if is_traced or not marks.reach(run) else EVERY_COLUMN


def changed_values(both: Comparison, counts: RowDiff, old: Marks, new: Marks) -> tuple[Sample, ...]:
    """A sample for each changed column, and of the added and the removed rows."""
    shown = [
        [name for name, pair in both.pairs.items() if not marks.hides(pair[side].field.name)]
        for side, marks in enumerate((old, new))
    ]
    samples = list(_changed(both, counts, shown))
    for side, word, rows in ((1, "added", counts.added), (0, "removed", counts.removed)):
        if rows and (both.pairs or not both.ignored):
            names = sorted(shown[side], key=lambda name: name not in counts.key)[:_COLUMNS]
            sql = _unmatched(both, counts.key, names, side) if names else None
            samples.append(_sample(both, f"{word} rows", names, sql))
    return tuple(samples)


def _changed(both: Comparison, counts: RowDiff, shown: Sequence[list[str]]) -> Iterator[Sample]:
    """Give a sample of old and new values for each of the columns that changed most."""
    key, by_column = [name for name in counts.key if name in shown[1]], counts.changed_by_column
    for name in sorted(by_column, key=lambda name: -by_column[name])[:_COLUMNS]:
        sides = [side for side in (0, 1) if name in shown[side]]
        cells = [_text(both, k, 1) for k in key] + [_text(both, name, side) for side in sides]
        sql = (
            f"select {', '.join(cells)} from {both.joined(counts.key)} "
            f"where {both.differ([name])}{_in_order(both, key, 1)}"
        )
        headings = [*key, *(("old", "new")[side] for side in sides)]
        yield _sample(both, f"{name} changed", headings, sql if sides else None)


def _unmatched(both: Comparison, key: Sequence[str], names: list[str], side: int) -> str:
    """A query of the rows that only this side has."""
    if key:
        return (
            f"select {', '.join(_text(both, name, side) for name in names)} "
            f"from {both.tables[side]} as {_ALIAS[side]} where not exists (select 1 "
            f"from {both.tables[1 - side]} as {_ALIAS[1 - side]} where {both.match(key)})"
            + _in_order(both, [name for name in key if name in names], side)
        )
    more = ["", ""]
    for place, name in enumerate(names):
        more[side] += f", {_text(both, name, side, 't')} as v{place}"
        more[1 - side] += f", {both.engine.dialect.cast('null', TEXT)} as v{place}"
    cells = ", ".join(f"min(v{place})" for place in range(len(names)))
    return f"{both.netted(cells, more)} having sum(weight) {'<>'[side]} 0 order by 1"


def _text(both: Comparison, name: str, side: int, table: str | None = None) -> str:
    """Give SQL for the start of one side's column as text."""
    column = both.pairs[name][side]
    text = both.engine.dialect.text(f"{table or _ALIAS[side]}.{column.alias}", column.held)
    return f"substr({text}, 1, {MAX_CHARACTERS})"


def _in_order(both: Comparison, key: Sequence[str], side: int) -> str:
    """Give the ORDER BY clause for one side's key, or nothing if there is no key."""
    return f" order by {', '.join(both.values(key, side, _ALIAS[side]))}" if key else ""


def _sample(both: Comparison, what: str, columns: list[str], sql: str | None) -> Sample:
    """Run a sample's query. Without one, give a sample that says that the values are withheld."""
    if not sql:
        return Sample(check=what, message="The values are withheld: they may be sensitive.")
    rows = both.engine.rows(f"{sql} limit {_ROWS}")
    return Sample(check=what, columns=tuple(columns), rows=tuple(map(tuple, rows)))
