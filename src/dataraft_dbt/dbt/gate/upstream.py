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
    may_keep_rows,
    relation_key,
)
from dataraft_dbt.dbt.project.nodes import selector_for
from dataraft_dbt.display import some_of


def upstream_of(build: BuildResult) -> Upstream:
    """Give the build's `Upstream`, made anew if dbt has run since and changed the history."""
    # One entry holds both, since threads may share the build.
    known: tuple[Upstream, int | None] | None = build.memo.get("upstream")
    if known is None or known[1] != _stamp(build):
        known = build.memo["upstream"] = (Upstream(build), _stamp(build))
    return known[0]


class Upstream:
    """Answers what the target's history has against a node.

    It knows all that the target folder does, even if the build is only one of many commands.
    """

    def __init__(self, build: BuildResult) -> None:
        self._build, self._manifest = build, build.manifest
        self._history, self._remembered = self._read()
        # Nothing downstream is released unless these pass. The file never learns of this.
        for table in self._history.tables.values() if build.tests_on_copies else ():
            for test in build.tests_on_copies.intersection(table.waiting):
                del table.waiting[test]
                table.is_tested = True
        self._history.pass_on(self._history.tables)
        self._seen = set(self._history.seen)
        self._keepers = {n.unique_id for n in self._manifest.relations if may_keep_rows(n)}

    def taints(self, node: Node, remembered: Iterable[Taint] = ()) -> list[Taint]:
        """List the tables in a node's lineage that hold rows which failed a test, by failure.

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
        """Say whether the node, or a table upstream of it, keeps the rows of earlier runs."""
        return not self._keepers.isdisjoint(self._manifest.lineage(node.unique_id))

    def failing_now(self, node: Node) -> list[Failure]:
        """List the failed tests of the tables that a view shows, as those tables are now."""
        shown = self._history.through_views([node.unique_id]) - {node.unique_id}
        return [one for key in sorted(shown) for one in self._history.tables[key].failed.values()]

    def mended(self, node: Node, remembered: Iterable[Taint]) -> set[Failure]:
        """Give the remembered failures whose rows have left all tables in the node's lineage."""
        relevant = [taint for taint in remembered if self._is_behind(node, taint)]
        tables = self._tables_behind(node) if relevant else []
        held = {failure for one in tables for failure in self._table(one).failures}
        held.update(key for key, holders in self._recalled(node, relevant).items() if holders)
        return {taint.failure for taint in relevant} - held

    def left_out(self, node: Node) -> dict[str, tuple[str, ...]]:
        """Give, by upstream table, the tests that never saw some rows that reached the node."""
        found: dict[str, set[str]] = defaultdict(set)
        for omission in self._history.inherited_by(node.unique_id)[1]:
            found[omission.table].update(omission.tests)
        return {table: tuple(sorted(found[table])) for table in sorted(found)}

    def untested(self, node: Node) -> dict[str, tuple[str, ...]]:
        """Give the part of `left_out` about tables that this build made and no test saw at all."""
        times = {invocation.finished_at for invocation in self._build.invocations}
        omissions = self._history.inherited_by(node.unique_id)[1]
        return {
            one.table: one.tests
            for one in sorted(omissions, key=lambda one: (one.table, one.tests))
            if one.untested_build and (self._build.from_receipts or one.untested_build in times)
            if self._can_be_tested_alone(one.table)
        }

    def incomplete(self, node: Node) -> tuple[list[Node], Shortfall] | None:
        """Give the tables to rebuild and the option, if --empty or --sample cost the node rows."""
        for key in sorted(self._history.through_views([node.unique_id])):
            if option := self._history.tables[key].shortfall:
                behind = map(self._manifest.nodes.get, sorted(self._manifest.lineage(key)))
                return [one for one in behind if one and self._table(one).shortfall], option
        return None

    def definition(self, node: Node) -> str | None:
        """Give the digest of the SQL that a materialized view was last refreshed with, if known."""
        return self._table(node).definition

    def lasting(self, taints: Iterable[Taint]) -> tuple[Taint, ...]:
        """Select the taints that another ordinary build would not mend."""
        return tuple(taint for taint in taints if taint.table in self._keepers)

    def explain(self, node: Node, taints: Collection[Taint]) -> tuple[str, str | None]:
        """Word why a node is tainted, and give the command that mends it if there is one."""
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
        """Say whether a table has a test that reads no other table.

        A cautious selection leaves out a test that also reads a table which isn't selected.
        """
        tests = self._manifest.tests_by_node.get(key, ())
        return any(set(test.depends_on.nodes) == {key} for test in tests)

    def _read(self) -> tuple[History, list[Taint]]:
        """Load the target's history, and bring it up to date with the build's invocations."""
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
        """For each failure that only a marker remembers, list the tables that may hold its rows.

        Those are the tables that aren't known to have been rebuilt from nothing since.
        """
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
        """Say whether a taint's table is in the node's lineage, and still keeps its old rows."""
        if taint.table not in self._keepers:
            return False
        is_same = relation_key(self._manifest.nodes[taint.table]) == taint.relation
        return is_same and taint.table in self._manifest.lineage(node.unique_id)

    def _tables_behind(self, node: Node) -> list[Node]:
        """List the nodes in a lineage that store rows, and so are neither views nor ephemeral."""
        nodes = map(self._manifest.nodes.get, self._manifest.lineage(node.unique_id))
        return [one for one in nodes if one and not one.is_live]

    def _holders(self, taints: Iterable[Taint]) -> list[Node]:
        """List the nodes of the taints' tables."""
        return [self._manifest.nodes[key] for key in sorted({taint.table for taint in taints})]

    def _table(self, node: Node) -> Table:
        """Give what the history knows of a node's table."""
        return self._history.tables.get(node.unique_id) or Table()


def command_to_refill(nodes: Collection[Node]) -> str:
    """Give the command that rebuilds these nodes from nothing.

    It names no others, since a full refresh costs an incremental model its past.
    """
    names = dict.fromkeys(selector_for(node).removeprefix("+") for node in nodes)
    option = " --full-refresh" if any(may_keep_rows(n) or keeps_query(n) for n in nodes) else ""
    return f"`dataraft dbt build{option} --select {shlex.join(names)}`"


def name_tests(tests: dict[str, tuple[str, ...]]) -> str:
    """Word some tests, given by table, for a message."""
    return some_of([f"{test} on {table}" for table, names in tests.items() for test in names])


def _stamp(build: BuildResult) -> int | None:
    """Give the time at which the history's file last changed, or None."""
    with suppress(OSError):
        return (build.target_path / FILE).stat().st_mtime_ns if build.target_path else None
    return None


def _taint(table: Node, failure: Failure) -> Taint:
    """Make the record that a table holds rows of a failure."""
    return Taint(table.unique_id, relation_key(table), failure)
