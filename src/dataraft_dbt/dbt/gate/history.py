"""The rule for what lies upstream: a table answers for the tests of each state that it read.

A *state* of a table is its rows from one build until the next. A test's verdict is on the state
that it read. When a state ends, its failures and the tests that never saw it pass to every table
that holds rows of it. They stay there until that table is filled anew, which an ordinary run of an
incremental model or a snapshot doesn't do, and that of an unknown materialization may not.

A source changes unseen, and so does a view of one. What was read of it is judged by the tests of
the same `dbt build`, else by the next `dbt test`, else by the last verdict before.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import datetime, timedelta, timezone

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.dbt.artifacts.graph import reachable
from dataraft_dbt.dbt.artifacts.manifest import RELATION_TYPES, Node
from dataraft_dbt.dbt.builds.flag_traces import Shortfall, is_deferred
from dataraft_dbt.dbt.builds.invocation import Invocation, statuses_of
from dataraft_dbt.dbt.builds.provenance import Failure
from dataraft_dbt.dbt.gate.materializations import (
    is_refreshed,
    keeps_query,
    keeps_rows,
    may_keep_rows,
    relation_key,
    sql_digest,
)
from dataraft_dbt.dbt.project.data_tests import name_of_test, tested_by, tests_by_table
from dataraft_dbt.dbt.project.nodes import label_tests

_LONG_AGO = datetime.min.replace(tzinfo=timezone.utc)
_WROTE_ROWS = frozenset({"success", "warn", "partial success"})
_VERDICTS = frozenset({"pass", "warn", "fail", "reused"})
_MOST_REMEMBERED = 1000


class Omission(Struct, frozen=True, omit_defaults=True):
    """The tests of a table that never ran on one of its states.

    Attributes:
        untested_build: When the state was built, if no test at all saw it. None also once the
            model that read it has run again, and only keeps its rows.
    """

    table: str
    tests: tuple[str, ...]
    untested_build: datetime | None = None


class Read(Struct, frozen=True, order=True, array_like=True):
    """When a table last took rows from a parent, and when the parent's state then had begun."""

    at: datetime = _LONG_AGO
    since: datetime = _LONG_AGO


class Table(Struct, omit_defaults=True):
    """A model, seed, snapshot or source. Times are those at which an invocation ended.

    Attributes:
        filled_at: Its last build that kept no earlier rows.
        since: When its present state began.
        definition: Of a materialized view, a digest of the SQL of its last full refresh.
        view_sql: Of a view, a digest of the SQL that it was last created with.
        read: What it took rows from, through views. For a view, only what its SQL names.
        waiting: The names of the tests that have yet to see its present state, by id.
        failed: The tests that failed on its present state, by id.
        judged_until: If it changes unseen, for each test the time before which reads are judged.
        failures, omissions: Those of the states upstream whose rows it holds.
        shortfall: The option that left it without some of its rows, in its own run or upstream.
    """

    relation: str = ""
    is_live: bool = False
    built_at: datetime | None = None
    filled_at: datetime | None = None
    since: datetime = _LONG_AGO
    definition: str | None = None
    view_sql: str | None = None
    read: dict[str, Read] = {}
    is_tested: bool = False
    waiting: dict[str, str] = {}
    failed: dict[str, Failure] = {}
    judged_until: dict[str, datetime] = {}
    failures: set[Failure] = set()
    omissions: set[Omission] = set()
    shortfall: Shortfall | None = None


class History(Struct):
    """What the invocations on one target have left in its tables.

    Attributes:
        times: When the latest of those invocations ended, oldest first.
        seen: The latest failures, whatever has become of them.
    """

    tables: dict[str, Table] = {}
    times: list[datetime] = []
    seen: list[Failure] = []

    def add(self, invocation: Invocation, shortfall: Shortfall | None) -> None:
        """Record the next invocation. `shortfall` says whether it ran with --empty or --sample."""
        _Step(self, invocation, shortfall).take()
        self.times = [*self.times, invocation.finished_at][-_MOST_REMEMBERED:]
        self.seen = self.seen[-_MOST_REMEMBERED:]

    def pass_on(
        self, keys: Iterable[str], *, with_omissions: bool = True, but: Collection[str] = ()
    ) -> None:
        """Copy these tables' failed and unrun tests to each table that holds their present rows.

        The failures of the tests in `but` stay where they are.
        """
        faulty = [key for key in keys if self.tables[key].failed or self.tables[key].waiting]
        readers = self._readers() if faulty else {}
        for key in faulty:
            table = self.tables[key]
            for test in table.failed.keys() - but:
                for holder in self._holders(
                    key, table.judged_until.get(test, table.since), readers
                ):
                    holder.failures.add(table.failed[test])
            if with_omissions and (omissions := self._omissions_of(key)):
                for holder in self._holders(key, table.since, readers):
                    holder.omissions |= omissions

    def inherited_by(self, key: str) -> tuple[set[Failure], set[Omission]]:
        """Give the failures and omissions of all the states whose rows a node shows.

        `pass_on` must have been called for every table.
        """
        table = self.tables.get(key, Table())
        if not table.is_live:
            return table.failures, table.omissions
        failures: set[Failure] = set()
        omissions: set[Omission] = set()
        for shown in self.through_views(table.read):
            failures.update(self.tables[shown].failures)
            omissions.update(self.tables[shown].omissions, self._omissions_of(shown))
        return failures, omissions

    def through_views(self, keys: Iterable[str]) -> set[str]:
        """Give these tables, and all the tables that the views among them show."""

        def shown_by(key: str) -> Iterable[str]:
            table = self.tables.get(key)
            return table.read if table and table.is_live else ()

        return {key for key in reachable(keys, shown_by) if key in self.tables}

    def _omissions_of(self, key: str) -> set[Omission]:
        """Give the omission for the tests that have yet to run on a table's present state."""
        table = self.tables[key]
        if not table.waiting:
            return set()
        is_untested = not table.is_tested and table.built_at and table.built_at >= table.since
        names = tuple(sorted(table.waiting.values()))
        return {Omission(key, names, table.built_at if is_untested else None)}

    def _readers(self) -> dict[str, list[str]]:
        """Map each table to the tables, but not the views, that have read it."""
        readers = defaultdict(list)
        for key, table in self.tables.items():
            for parent in () if table.is_live else table.read:
                readers[parent].append(key)
        return readers

    def _holders(
        self, key: str, since: datetime, readers: Mapping[str, list[str]]
    ) -> Iterator[Table]:
        """Yield the tables that took a table's rows at or after `since`, directly or not."""
        found, waiting = {key}, [key]
        while waiting:
            parent = waiting.pop()
            for reader in readers.get(parent, ()):
                table = self.tables[reader]
                read = table.read[parent]
                if reader not in found and (read.at if parent == key else read.since) >= since:
                    found.add(reader)
                    waiting.append(reader)
                    yield table


class _Step:
    """Applies one invocation to a `History`: the tables it built, and its tests' verdicts."""

    def __init__(
        self, history: History, invocation: Invocation, shortfall: Shortfall | None
    ) -> None:
        self._history, self._tables = history, history.tables
        self._invocation, self._manifest = invocation, invocation.manifest
        self._shortfall, self._now = shortfall, invocation.finished_at
        self._statuses = statuses_of(invocation, self._manifest)
        self._tests, self._due = tests_by_table(self._manifest), invocation.due_tests

    def take(self) -> None:
        """End the states that the invocation replaced, and record its builds and its verdicts."""
        self._meet_tables()
        built = self._built()
        changed = [node for node in built if not self._is_same_untested_view(node)]
        self._begin_states(self._with_their_views(changed))
        self._forget_deleted_tests()
        verdicts = {key: found for key in self._tests if (found := self._verdicts_on(key))}
        changing = {key for key in verdicts if self._changes_unseen(key)}
        if any(key.partition(".")[0] in RELATION_TYPES for key in self._statuses):
            # The tests of a build speak only for what that build reads. So will those still due.
            own = {key: [*verdicts.get(key, ()), *self._due_on(key)] for key in self._tests}
            own = {key: tests for key, tests in own.items() if tests and self._changes_unseen(key)}
            self._history.pass_on(own)
            for key, tests in own.items():
                self._tables[key].judged_until |= dict.fromkeys(tests, self._now)
        for node in built:
            self._build(node)
        for key, found in verdicts.items():
            self._judge(key, found, is_same_state=key not in changing)
        self._history.pass_on(changing, with_omissions=False, but=self._due)
        after = self._now + timedelta(microseconds=1)
        for key in changing:
            self._tables[key].judged_until |= dict.fromkeys(verdicts[key], after)

    def _meet_tables(self) -> None:
        """Add the manifest's sources and relations that the history doesn't know yet."""
        for key in self._manifest.sources.keys() - self._tables.keys():
            self._tables[key] = Table(waiting=self._own_tests(key))
        for node in self._manifest.relations:
            key = node.unique_id
            if key not in self._tables:
                self._tables[key] = Table(waiting=self._own_tests(key) if node.is_ephemeral else {})
            table = self._tables[key]
            if node.is_ephemeral or (node.is_live and table.built_at is None):
                table.is_live, table.read = True, dict.fromkeys(node.depends_on.nodes, Read())

    def _built(self) -> list[Node]:
        """List the nodes that the invocation wrote, each after those that it reads."""
        nodes = {
            key: node
            for key, status in self._statuses.items()
            if status in _WROTE_ROWS
            and (node := self._manifest.nodes.get(key))
            and node.resource_type in RELATION_TYPES
            and not node.is_ephemeral
            and not (self._shortfall == "empty" and self._adds_to_known_rows(node))
        }
        ordered: list[Node] = []
        visited: set[str] = set()
        waiting = [(key, False) for key in nodes]
        while waiting:
            key, is_ready = waiting.pop()
            if is_ready and key in nodes:
                ordered.append(nodes[key])
            elif key not in visited:
                visited.add(key)
                waiting.append((key, True))
                waiting += [(parent, False) for parent in self._manifest.parents.get(key, ())]
        return ordered

    def _is_same_untested_view(self, node: Node) -> bool:
        """Say whether an untested view was made again unchanged, so that its state goes on.

        Its tests can then still vouch for what was read of it, as in `run`, `snapshot`, `run`,
        `test`.
        """
        table = self._tables[node.unique_id]
        if not (node.is_live and node.compiled_code and table.waiting):
            return False
        is_same = (table.relation, table.view_sql) == (relation_key(node), sql_digest(node))
        return is_same and table.waiting == self._own_tests(node.unique_id)

    def _with_their_views(self, built: list[Node]) -> set[str]:
        """Give the ids of the built nodes, and of all the views that show their rows."""
        views = defaultdict(list)
        for key, table in self._tables.items():
            for parent in table.read if table.is_live else ():
                views[parent].append(key)
        return reachable((node.unique_id for node in built), lambda key: views[key])

    def _begin_states(self, keys: set[str]) -> None:
        """End these tables' states, pass on what was wrong with them, and begin untested ones."""
        self._history.pass_on(keys)
        for key in keys:
            table = self._tables[key]
            table.since, table.is_tested = self._now, False
            table.waiting, table.failed, table.judged_until = self._own_tests(key), {}, {}

    def _forget_deleted_tests(self) -> None:
        """Drop the failures and the omissions of tests that are no longer in the project.

        A test whose arguments were edited has a new id, and judges the same state anew.
        """
        known = self._manifest.nodes
        for table in self._tables.values():
            table.waiting = {test: name for test, name in table.waiting.items() if test in known}
            for test in [test for test in table.failed if test not in known]:
                self._withdraw(table.failed.pop(test))

    def _build(self, node: Node) -> None:
        """Record that a node was built: which parents it read, and what it inherits from them."""
        table, parents = self._tables[node.unique_id], self._parents_read(node)
        sources = self._history.through_views(parents)
        table.shortfall = self._shortfall_after(node, sources)
        if self._keeps_earlier_rows(node, may_keep_rows):
            table.omissions = {replace(one, untested_build=None) for one in table.omissions}
        else:
            self._hand_on_reads(node.unique_id, set() if node.is_live else sources)
            table.filled_at, table.read = self._now, {}
            table.failures, table.omissions = set(), set()
        table.built_at, table.relation, table.is_live = self._now, relation_key(node), node.is_live
        table.view_sql = sql_digest(node) if node.is_live else None
        if not keeps_query(node):
            table.definition = None
        elif is_refreshed(node, self._invocation):
            table.definition = sql_digest(node)
        if node.is_live:
            table.read = dict.fromkeys(parents, Read())
            return
        for key in sources:
            parent = self._tables[key]
            table.read[key] = Read(self._now, parent.since)
            table.failures |= parent.failures
            table.omissions |= parent.omissions

    def _shortfall_after(self, node: Node, sources: set[str]) -> Shortfall | None:
        """Say whether a node lacks rows after this build, because of --empty or --sample.

        An incremental model never goes back for the rows that it missed. A snapshot does.
        """
        found = {self._shortfall}
        found.update(() if node.is_live else (self._tables[key].shortfall for key in sources))
        if node.resource_type != "snapshot" and self._keeps_earlier_rows(node):
            if self._adds_to_known_rows(node):
                found.discard("empty")
            found.add(self._tables[node.unique_id].shortfall)
        return "empty" if "empty" in found else "sample" if "sample" in found else None

    def _adds_to_known_rows(self, node: Node) -> bool:
        """Say whether this build adds to rows whose build the history knows."""
        return self._tables[node.unique_id].built_at is not None and self._keeps_earlier_rows(node)

    def _hand_on_reads(self, key: str, still_read: set[str]) -> None:
        """Hand the parents that a table no longer reads on to the tables that hold its old rows.

        A table stops reading a parent when it is edited, or built with --defer.
        """
        table = self._tables[key]
        lost = set() if table.is_live else table.read.keys() - still_read
        for reader in self._tables.values() if lost else ():
            if (
                key in reader.read
                and not reader.is_live
                and reader.read[key].since == table.built_at
            ):
                for parent in lost:
                    reader.read[parent] = max(table.read[parent], reader.read.get(parent, Read()))

    def _parents_read(self, node: Node) -> list[str]:
        """List the parents whose rows in this environment the node's build really read."""
        if self._shortfall == "empty" or self._invocation.command == "clone":
            return []
        nodes = self._manifest.nodes
        return [
            key
            for key in node.depends_on.nodes
            if not (key in nodes and is_deferred(self._invocation, node, nodes[key]))
        ]

    def _keeps_earlier_rows(self, node: Node, keeps: Callable[[Node], bool] = keeps_rows) -> bool:
        """Say whether this invocation left the earlier rows of a node, if its kind `keeps` them."""
        if self._tables[node.unique_id].relation not in ("", relation_key(node)):
            return False
        if self._invocation.command == "clone":  # which leaves an existing table as it is
            return not self._invocation.conditions.full_refresh
        return keeps(node) and not is_refreshed(node, self._invocation)

    def _verdicts_on(self, key: str) -> dict[str, str]:
        """Give the statuses of the invocation's tests that count for or against a table."""
        node = self._manifest.nodes.get(key)
        return {
            test.unique_id: status
            for test in (self._tests[key] if key in self._tables else ())
            if (status := self._statuses.get(test.unique_id, "")) in _VERDICTS
            and (status == "fail" or not self._shortfall)
            and not (node and is_deferred(self._invocation, test, node))
        }

    def _due_on(self, key: str) -> list[str]:
        """List a table's tests that the invocation left to us, and that have no verdict yet."""
        return [test.unique_id for test in self._tests[key] if test.unique_id in self._due]

    def _judge(self, key: str, verdicts: Mapping[str, str], *, is_same_state: bool) -> None:
        """Record verdicts on a table. A pass on the same state withdraws an earlier failure."""
        table = self._tables[key]
        table.is_tested = True
        is_same_state &= not self._invocation.conditions.follows_unseen_run
        for test, status in verdicts.items():
            table.waiting.pop(test, None)
            if status == "fail" and not (is_same_state and test in table.failed):
                table.failed[test] = Failure(name_of_test(self._manifest, test), self._now)
                self._history.seen.append(table.failed[test])
            elif status in ("pass", "warn") and test in table.failed:
                if is_same_state:
                    self._withdraw(table.failed[test])
                elif not self._changes_unseen(key):
                    self._history.pass_on([key], with_omissions=False)
                del table.failed[test]

    def _withdraw(self, failure: Failure) -> None:
        """Remove a failure from every table that inherited it."""
        for table in self._tables.values():
            table.failures.discard(failure)

    def _changes_unseen(self, key: str) -> bool:
        """Say whether a table is or shows a source, whose rows change without any run of dbt."""
        return any(one.startswith("source.") for one in self._history.through_views([key]))

    def _own_tests(self, key: str) -> dict[str, str]:
        """Map the id of each test that counts only against this table to its label."""
        tests = self._tests.get(key, ())
        own = [test for test in tests if tested_by(self._manifest, test.unique_id) == [key]]
        return {test.unique_id: label for label, test in label_tests(own).items()}
