"""A build's invocations in their order: what last built each table, and what tested it since."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from dataraft_dbt.dbt.artifacts.manifest import RELATION_TYPES, Manifest, Node
from dataraft_dbt.dbt.artifacts.run_results import GOOD_STATUSES, NodeResult
from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.builds.code_version import code_index
from dataraft_dbt.dbt.builds.flag_traces import is_deferred
from dataraft_dbt.dbt.builds.flaws import Flaw, flaw_of
from dataraft_dbt.dbt.builds.invocation import Invocation, is_dbt_2, statuses_of
from dataraft_dbt.dbt.project.data_tests import name_of_test, tested_by

BUILT = frozenset({"success", "warn", "reused"})


class Outcome(NamedTuple):
    """How a node fared in one invocation. `place` is the invocation's index in the build."""

    key: str
    place: int
    invocation: Invocation
    status: str

    @property
    def result(self) -> NodeResult:
        """The node's entry in the invocation's results."""
        return self.invocation.results[self.key]

    @property
    def finished_at(self) -> datetime:
        """When the node finished, or else when the invocation did."""
        return self.result.completed_at or self.invocation.finished_at

    @property
    def is_bad(self) -> bool:
        """Whether the node failed, had an error or was skipped."""
        return self.status not in GOOD_STATUSES


class Reading(NamedTuple):
    """One state of a table whose rows reached a node.

    Attributes:
        made: What built it, if that was one of these invocations.
        read_at: The place of the invocation in which a table took its rows; None for a view.
    """

    key: str
    made: Outcome | None
    read_at: int | None


def timeline_of(build: BuildResult) -> Timeline:
    """Give the build's `Timeline`, which is made once."""
    if "timeline" not in build.memo:
        build.memo["timeline"] = Timeline(build)
    timeline: Timeline = build.memo["timeline"]
    return timeline


class Timeline:
    """Answers which of a build's invocations last built or tested each node."""

    def __init__(self, build: BuildResult) -> None:
        self._build, self._manifest = build, build.manifest
        self._flaws: dict[Invocation, Flaw | None] = {}
        self._builds = {id(build.manifest): build}
        self._outcomes: dict[str, list[Outcome]] = defaultdict(list)
        for place, invocation in enumerate(build.invocations):
            for key, status in statuses_of(invocation, build.manifest).items():
                is_gone = invocation is not build.last and (
                    not self._exists(key) or _stopped_parsing(invocation, key)
                )
                # dbt left a reused node alone, so what is known of it still holds.
                if not is_gone and not (status == "reused" and key in self._outcomes):
                    self._outcomes[key].append(Outcome(key, place, invocation, status))

    def last(self, key: str, before: int | None = None) -> Outcome | None:
        """Give a node's last outcome, or its last in the invocations before the index `before`."""
        for outcome in reversed(self._outcomes.get(key, ())):
            if before is None or outcome.place < before:
                return outcome
        return None

    def flaw(self, invocation: Invocation) -> Flaw | None:
        """Give what makes an invocation unfit to publish from, or None."""
        if invocation not in self._flaws:
            self._flaws[invocation] = flaw_of(self._build, invocation)
        return self._flaws[invocation]

    def places_of(self, nodes: Iterable[Node]) -> set[int]:
        """Give the indexes of the invocations that make up the build of these nodes.

        Receipts reach back to earlier days. Of those, an invocation belongs to this build if it
        built one of the nodes or came after one that did; or if it built something upstream, and
        has not been redone in any part.
        """
        keys, count = [node.unique_id for node in nodes], len(self._build.invocations)
        if not self._build.from_receipts or not keys:
            return set(range(count))
        upstream = frozenset().union(*map(self._manifest.lineage, keys))
        first = min((made.place for key in keys if (made := self.last(key))), default=count - 1)
        feeding = {made.place for key in upstream if (made := self.last(key))}
        return {*range(first, count), *(feeding - self._redone)}

    def failures_in_build_of(self, nodes: Iterable[Node]) -> list[Outcome]:
        """List the unmended failures in the invocations that make up these nodes' build."""
        places = self.places_of(nodes)
        failed = {outcome.key for outcome in self._bad if outcome.place in places}
        return [outcome for outcome in self.failures() if outcome.key in failed]

    def failures(self, start: int = 0) -> list[Outcome]:
        """List the unmended failures from the invocation at `start` on, with skipped nodes last."""
        standing = [
            outcome
            for outcome in self._bad
            if outcome.place >= start
            and outcome is self.last(outcome.key)
            and not self._is_of_an_older_table(outcome)
        ]
        return sorted(standing, key=lambda outcome: outcome.status == "skipped")

    def test_outcome(self, test: Node, node: Node) -> Outcome | None:
        """Give a test's last outcome, if it read the node's own table as that is now."""
        outcome = self.last(test.unique_id)
        if outcome is None:
            return None
        ran = outcome.invocation
        tables = self.shown_by(node) if len(self._build.invocations) > 1 else []
        for shown in filter(None, (self.last(table.unique_id) for table in tables)):
            if shown.invocation is ran:
                continue
            began, built = outcome.result.started_at, shown.result.completed_at
            if shown.place > outcome.place or (began and built and began < built):
                return None
        made = self.last(node.unique_id)
        if made and made.invocation is not ran and not outcome.is_bad:
            is_sound = not self.flaw(ran) and self.has_same_code(ran, test)
            if not (is_sound and self.has_same_code(ran, node)):
                return None
        return None if self.ran_elsewhere(outcome, node) else outcome

    def ran_elsewhere(self, test: Outcome, node: Node) -> bool:
        """Say whether a test read another environment's table in the place of the node's."""
        if not test.invocation.conditions.defer:
            return False
        nodes = self.manifest_of(test.invocation).nodes
        return is_deferred(test.invocation, nodes[test.key], nodes.get(node.unique_id, node))

    def test_statuses(self, node: Node) -> dict[str, str]:
        """Give the status of each test that ran on the node's table as that is now."""
        tests = self._manifest.tests_by_node.get(node.unique_id, [])
        return {o.key: o.status for test in tests if (o := self.test_outcome(test, node))}

    def has_same_code(self, invocation: Invocation, node: Node) -> bool:
        """Say whether an invocation had the same code as the last for a node and its ancestors."""
        if self.manifest_of(invocation) is self._manifest:
            return True
        then = self.manifest_of(invocation).nodes.get(node.unique_id)
        if then is None or (
            node.resource_type != "test" and then.relation_name != node.relation_name
        ):
            return False
        # A hook's text may hold a var or the invocation's id. An edit to it shows in `raw_code`.
        before, now = (
            code_index(b, with_hooks=False) for b in (self.as_of(invocation), self._build)
        )
        return before.upstream(then) == now.upstream(node)

    def as_of(self, invocation: Invocation) -> BuildResult:
        """Give the build with the manifest that this invocation had."""
        manifest = self.manifest_of(invocation)
        if id(manifest) not in self._builds:
            self._builds[id(manifest)] = replace(self._build, manifest=manifest)
        return self._builds[id(manifest)]

    def manifest_of(self, invocation: Invocation) -> Manifest:
        """Give an invocation's manifest."""
        return self._manifest if invocation is self._build.last else invocation.manifest

    @cached_property
    def tested_manifest(self) -> Manifest:
        """The last manifest, in which each test has the SQL that it was last run with."""
        is_only = len(self._build.invocations) == 1 and not self.flaw(self._build.last)
        if is_only and not is_dbt_2(self._build.run_results):
            return self._manifest
        # dbt 2 fills in SQL that any earlier command compiled, whatever its target and options.
        nodes = dict(self._manifest.nodes)
        for key, node in self._manifest.nodes.items():
            if node.resource_type == "test":
                ran = (outcome := self.last(key)) and outcome.invocation
                is_usable = ran and not self.flaw(ran) and self.has_same_code(ran, node)
                sql = self.manifest_of(ran).nodes[key].compiled_code if ran and is_usable else None
                nodes[key] = replace(node, compiled_code=sql)
        return replace(self._manifest, nodes=nodes)

    def readings(self, node: Node, *, through_unbuilt_tables: bool = True) -> Iterator[Reading]:
        """Yield the node's table, and each table upstream in the state in which it was read."""
        start: tuple[str, int | None] = (node.unique_id, None)
        seen, waiting = {start}, [start]
        while waiting:
            key, read_at = waiting.pop()
            made = self.last(key, None if read_at is None else read_at + 1)
            yield Reading(key, made, read_at)
            if not (made or through_unbuilt_tables or self._is_live(key)):
                continue
            read_at = made.place if made and not self._is_live(key) else read_at
            fresh = {(parent, read_at) for parent in self._manifest.parents.get(key, ())} - seen
            seen |= fresh
            waiting += sorted(fresh, key=str)

    def shown_by(self, node: Node) -> list[Node]:
        """List the node and, if it is a view, the views and tables whose rows it shows."""
        found, waiting = {node.unique_id: node}, [node]
        while waiting:
            if (one := waiting.pop()).is_live:
                keys = [
                    key for key in self._manifest.parents.get(one.unique_id, ()) if key not in found
                ]
                parents = list(filter(None, map(self._manifest.nodes.get, keys)))
                found |= {parent.unique_id: parent for parent in parents}
                waiting += parents
        return [one for one in found.values() if not one.is_ephemeral]

    def culprits(self, node: Node) -> list[Outcome]:
        """List the failures that hold a node back: its own, its ancestors', and their tests'."""
        if not self._bad:
            return []
        found = {outcome.key: outcome for outcome in self._own_culprits(node)}
        # A skipped test says only that something else that it reads has failed.
        for key in [key for key, outcome in found.items() if outcome.status == "skipped"]:
            if (test := self._manifest.nodes.get(key)) and test.resource_type == "test":
                for parent in filter(None, map(self._manifest.nodes.get, test.depends_on.nodes)):
                    found |= {outcome.key: outcome for outcome in self._own_culprits(parent)}
        causes = [outcome for outcome in found.values() if outcome.status != "skipped"]
        return causes or list(found.values())

    def name(self, outcome: Outcome) -> str:
        """Name an outcome safely, since dbt's own names for tests spell out their arguments."""
        name, node = outcome.key, self._manifest.nodes.get(outcome.key)
        if node and node.resource_type == "test":
            name = name_of_test(self._manifest, outcome.key)
        elif name.startswith("test."):
            name = "a test"
        return f"{name} ({outcome.status})"

    def _own_culprits(self, node: Node) -> Iterator[Outcome]:
        """Yield the standing failures in a node's lineage, and those of hooks and of parsing.

        `History` has the failures of states that were replaced since.
        """
        for key in sorted(self._manifest.lineage(node.unique_id)):
            if (latest := self.last(key)) and latest.is_bad:
                yield latest
            for test in filter(None, map(self.last, self._bad_tests.get(key, ()))):
                if test.is_bad and test.place >= (latest.place if latest else 0):
                    yield test
        made = self.last(node.unique_id)
        # There is no telling what a hook was for, or what a run that never began was to build.
        for failure in self.failures(made.place if made else 0):
            if _is_hook(failure.key) or _stopped_parsing(failure.invocation, failure.key):
                yield failure

    @cached_property
    def _bad(self) -> list[Outcome]:
        """All the outcomes that were not a success."""
        return [o for outcomes in self._outcomes.values() for o in outcomes if o.is_bad]

    @cached_property
    def _bad_tests(self) -> dict[str, list[str]]:
        """The tests that have ever failed, under each node that they count against."""
        found = defaultdict(list)
        for key in dict.fromkeys(outcome.key for outcome in self._bad):
            tested = tested_by(self._manifest, key)
            # A test across unrelated models that could not run says nothing against either.
            if len(tested) == 1 or any(o.status == "fail" for o in self._outcomes[key]):
                for node in tested:
                    found[node].append(key)
        return found

    @cached_property
    def _redone(self) -> set[int]:
        """The indexes of the invocations that built a table which was built again later."""
        return {
            outcome.place
            for key, outcomes in self._outcomes.items()
            if key.partition(".")[0] in RELATION_TYPES
            for outcome in outcomes[:-1]
            if not outcome.is_bad
        }

    def _is_of_an_older_table(self, test: Outcome) -> bool:
        """Say whether a table that the test judged was built again after it ran."""
        rebuilt = filter(None, map(self.last, tested_by(self._manifest, test.key)))
        return any(made.place > test.place for made in rebuilt)

    def _is_live(self, key: str) -> bool:
        """Say whether the node is a view or is ephemeral."""
        node = self._manifest.nodes.get(key)
        return node is not None and node.is_live

    def _exists(self, key: str) -> bool:
        """Say whether the last manifest still has this node, unit test or function."""
        manifest = self._manifest
        return key in manifest.nodes or key in manifest.unit_tests or key in manifest.functions


def could_not_parse(invocation: Invocation) -> bool:
    """Say whether dbt 2 stopped at a parse error, which leaves results for that node alone."""
    return any(_stopped_parsing(invocation, key) for key in invocation.results)


def _stopped_parsing(invocation: Invocation, key: str) -> bool:
    """Say whether a result is the error that dbt 2 records when parsing a node fails.

    dbt 1 writes no results in that case.
    """
    result = invocation.results[key]
    return (result.status, result.thread_id) == ("error", "main") and not _is_hook(key)


def _is_hook(key: str) -> bool:
    """Say whether a unique id is that of an `on-run-start` or `on-run-end` hook."""
    return key.startswith("operation.")
