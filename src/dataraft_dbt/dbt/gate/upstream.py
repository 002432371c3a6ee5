"""What a build's `History` has against a node: rows that failed a test, and tests left out."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress

from dataraft_dbt.dbt.artifacts.manifest import Node
from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.builds.flag_traces import Shortfall
from dataraft_dbt.dbt.builds.provenance import Failure, Taint
from dataraft_dbt.dbt.builds.receipts import read_receipts
from dataraft_dbt.dbt.gate.history import History, Table
from dataraft_dbt.dbt.gate.history_file import (
    FILE,
    catch_up,
    has_verdicts,
    read_history,
    write_history,
)
from dataraft_dbt.dbt.gate.materializations import (
    can_be_refreshed,
    keeps_query,
    keeps_rows,
    relation_key,
)
from dataraft_dbt.dbt.project.nodes import selector_for
from dataraft_dbt.display import some_of


def upstream_of(build: BuildResult) -> Upstream:
    """A build may be kept while dbt runs again, so the answer is renewed with the history."""
    if "upstream" not in build.memo or build.memo["history stamp"] != _stamp(build):
        build.memo["upstream"] = Upstream(build)
        build.memo["history stamp"] = _stamp(build)
    upstream: Upstream = build.memo["upstream"]
    return upstream


class Upstream:
    """It knows all that the target folder does, even if the build is one command of many."""

    def __init__(self, build: BuildResult) -> None:
        self._build, self._manifest = build, build.manifest
        self._history, self._remembered = self._read()
        self._history.pass_on(self._history.tables)
        self._seen = set(self._history.seen)
        self._keepers = {node.unique_id for node in self._manifest.relations if keeps_rows(node)}

    def taints(self, node: Node, remembered: Iterable[Taint] = ()) -> list[Taint]:
        """For each failure whose rows the node shows, the tables in its lineage that hold them.

        `remembered` are taints from elsewhere, which this history may be too short to know.
        """
        failures = self._history.inherited_by(node.unique_id)[0]
        tables = self._tables_behind(node) if failures else []
        found = {
            _taint(one, failure)
            for one in tables
            for failure in failures & self._table(one).failures
        }
        shown = self._history.through_views([node.unique_id])
        for failure, holders in self._recalled(node, [*self._remembered, *remembered]).items():
            if any(one.unique_id in shown for one in holders):
                found.update(_taint(one, failure) for one in holders)
        return sorted(found, key=lambda one: (one.failure.at, one.failure.test, one.table))

    def has_kept_rows(self, node: Node) -> bool:
        """Whether the node, or a table upstream of it, keeps the rows of earlier runs."""
        return not self._keepers.isdisjoint(self._manifest.lineage(node.unique_id))

    def failing_now(self, node: Node) -> list[Failure]:
        """The failures of the present states of the tables and views that a view shows."""
        shown = self._history.through_views([node.unique_id]) - {node.unique_id}
        return [one for key in sorted(shown) for one in self._history.tables[key].failed.values()]

    def mended(self, node: Node, remembered: Iterable[Taint]) -> set[Failure]:
        """The failures of those taints that no table in the node's lineage holds any longer."""
        relevant = [taint for taint in remembered if self._is_behind(node, taint)]
        tables = self._tables_behind(node) if relevant else []
        held = {failure for one in tables for failure in self._table(one).failures}
        held.update(key for key, holders in self._recalled(node, relevant).items() if holders)
        return {taint.failure for taint in relevant} - held

    def left_out(self, node: Node) -> dict[str, tuple[str, ...]]:
        """By table upstream, the tests that never saw some of the rows that reached the node."""
        found: dict[str, set[str]] = defaultdict(set)
        for omission in self._history.inherited_by(node.unique_id)[1]:
            found[omission.table].update(omission.tests)
        return {table: tuple(sorted(found[table])) for table in sorted(found)}

    def untested(self, node: Node) -> dict[str, tuple[str, ...]]:
        """Of those, the tables that this build made for the node, and that no test saw at all."""
        times = {invocation.finished_at for invocation in self._build.invocations}
        omissions = self._history.inherited_by(node.unique_id)[1]
        return {
            one.table: one.tests
            for one in sorted(omissions, key=lambda one: (one.table, one.tests))
            if one.untested_build and (self._build.from_receipts or one.untested_build in times)
            if self._can_be_tested_alone(one.table)
        }

    def incomplete(self, node: Node) -> tuple[list[Node], Shortfall] | None:
        """If the node lacks rows since an --empty or --sample run, the tables to build again."""
        for key in sorted(self._history.through_views([node.unique_id])):
            if option := self._history.tables[key].shortfall:
                behind = map(self._manifest.nodes.get, sorted(self._manifest.lineage(key)))
                return [one for one in behind if one and self._table(one).shortfall], option
        return None

    def definition(self, node: Node) -> str | None:
        """The digest of the SQL that a materialized view was last refreshed with, if known."""
        return self._table(node).definition

    def lasting(self, taints: Iterable[Taint]) -> tuple[Taint, ...]:
        """Those that another ordinary build would not mend."""
        return tuple(taint for taint in taints if taint.table in self._keepers)

    def explain(self, node: Node, taints: Collection[Taint]) -> tuple[str, str | None]:
        """The fact in words, and the command that mends it, if there is one."""
        keepers = self._holders(self.lasting(taints))
        tests = some_of(list(dict.fromkeys(taint.failure.test for taint in taints)))
        day = max(taint.failure.at for taint in taints)
        fact = f"{node.unique_id} was built from rows that failed {tests} at {day:%F %T} UTC"
        if keepers:
            fact += f", and they are kept in {some_of([one.unique_id for one in keepers])}"
        if not all(map(can_be_refreshed, keepers)):
            return fact, None
        return fact, command_to_refill([*self._holders(taints), node])

    def _can_be_tested_alone(self, key: str) -> bool:
        """A cautious selection leaves out a test that also reads a table which isn't selected."""
        tests = self._manifest.tests_by_node.get(key, ())
        return any(set(test.depends_on.nodes) == {key} for test in tests)

    def _read(self) -> tuple[History, list[Taint]]:
        build, folder = self._build, self._build.target_path
        kept = read_history(folder, build.last) if folder else History()
        receipts = read_receipts(folder) if folder and not build.from_receipts else []
        ours = [one for one in receipts if one.shares_target(build.last)]
        known = {one.finished_at: one for one in (*ours, *build.invocations) if has_verdicts(one)}
        times = set(kept.times)
        if times and any(time < kept.times[-1] and time not in times for time in known):
            # Some ran in other target folders, so this folder's history has gaps.
            history = History()
            catch_up(history, known.values(), build.project_dir)
            kept.pass_on(kept.tables)
            return history, [
                Taint(key, table.relation, failure)
                for key, table in kept.tables.items()
                for failure in table.failures
            ]
        if catch_up(kept, known.values(), build.project_dir) and folder and times:
            with suppress(OSError):  # dbt is about to overwrite a plain command's only record
                write_history(folder, build.last, kept)
        return kept, []

    def _recalled(self, node: Node, taints: Iterable[Taint]) -> dict[Failure, list[Node]]:
        """The tables that may hold each failure's rows, as they aren't known to be newer."""
        found: dict[Failure, list[Node]] = defaultdict(list)
        unseen = [
            t for t in set(taints) if t.failure not in self._seen and self._is_behind(node, t)
        ]
        tables = self._tables_behind(node) if unseen else []
        for taint in unseen:
            failed_at = taint.failure.at
            mended_at = self._table(self._manifest.nodes[taint.table]).filled_at
            for one in tables:
                table = self._table(one)
                if taint.table not in self._manifest.lineage(one.unique_id):
                    continue
                is_newer = (
                    mended_at and table.filled_at and failed_at < mended_at <= table.filled_at
                )
                is_older = table.built_at and table.built_at < failed_at
                if not is_newer and (one.unique_id == taint.table or not is_older):
                    found[taint.failure].append(one)
        return found

    def _is_behind(self, node: Node, taint: Taint) -> bool:
        table = self._manifest.nodes.get(taint.table)
        is_same = table is not None and keeps_rows(table) and relation_key(table) == taint.relation
        return is_same and taint.table in self._manifest.lineage(node.unique_id)

    def _tables_behind(self, node: Node) -> list[Node]:
        nodes = map(self._manifest.nodes.get, self._manifest.lineage(node.unique_id))
        return [one for one in nodes if one and not one.is_live]

    def _holders(self, taints: Iterable[Taint]) -> list[Node]:
        return [self._manifest.nodes[key] for key in sorted({taint.table for taint in taints})]

    def _table(self, node: Node) -> Table:
        return self._history.tables.get(node.unique_id) or Table()


def command_to_refill(nodes: Collection[Node]) -> str:
    """Only these nodes, since a full refresh costs an incremental model its past."""
    names = dict.fromkeys(selector_for(node).removeprefix("+") for node in nodes)
    option = " --full-refresh" if any(keeps_rows(n) or keeps_query(n) for n in nodes) else ""
    return f"`dataraft dbt build{option} --select {shlex.join(names)}`"


def name_tests(tests: dict[str, tuple[str, ...]]) -> str:
    return some_of([f"{test} on {table}" for table, names in tests.items() for test in names])


def _stamp(build: BuildResult) -> int | None:
    with suppress(OSError):
        return (build.target_path / FILE).stat().st_mtime_ns if build.target_path else None
    return None


def _taint(table: Node, failure: Failure) -> Taint:
    return Taint(table.unique_id, relation_key(table), failure)
