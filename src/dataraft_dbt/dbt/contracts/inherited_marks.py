"""The columns that dbt's `meta.sensitive` marks, and how any mark flows downstream."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterator
from graphlib import TopologicalSorter

from dataraft_dbt.contracts.sensitivity import EVERY_COLUMN, Marks, loosely, says_sensitive
from dataraft_dbt.dbt.artifacts.manifest import Manifest, Node, Source
from dataraft_dbt.dbt.builds.compiled_project import Compiled
from dataraft_dbt.dbt.gate.timeline import BUILT, timeline_of
from dataraft_dbt.dbt.project.flags import BUILDING_COMMANDS

# Any other materialization may keep rows that earlier SQL made.
_MADE_AFRESH = frozenset({"table", "view", "table_function"})
_RUNNING_SQL = BUILDING_COMMANDS - {"clone"}
_LEAVES_ROWS = re.compile(
    r"(?i)\s*(grant|revoke|analyze|comment|create (unique )?index)\b[^;]*;?\s*"
)


class MetaMarks:
    """Finds the columns that dbt's `meta.sensitive` marks.

    A mark holds for columns of the same name downstream, until one of them says `false`.
    """

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._names: dict[str, frozenset[str]] = {}

    def of(self, node: Node | Source) -> Marks:
        """Give the marks of a node's columns: its own, and those it inherits by name."""
        for one, parents in _downwards(self._manifest, node, self._names):
            names = frozenset().union(*(self._names[parent.unique_id] for parent in parents))
            own = Marks.named(n for n, c in one.columns.items() if says_sensitive(c.meta))
            self._names[one.unique_id] = names.difference(map(loosely, _cleared(one))) | own.names
        marks = Marks(names=self._names[node.unique_id])
        return marks | EVERY_COLUMN if says_sensitive(node.meta) else marks


class InheritedMarks:
    """Finds the columns that may derive from a sensitive column upstream.

    Downstream of any mark, that is each column that isn't proved safe or declared safe.
    """

    def __init__(
        self,
        compiled: Compiled,
        own_marks: Callable[[Node | Source], Marks],
        safe_columns: Callable[[str], list[str]],
        once_read_a_mark: Callable[[Node], bool],
    ) -> None:
        self._compiled, self._own_marks = compiled, own_marks
        self._safe_columns, self._once_read_a_mark = safe_columns, once_read_a_mark
        self._found: dict[str, Marks] = {}

    def of(self, node: Node | Source) -> Marks:
        """Give the marks that a node's columns inherit from upstream."""
        for one, parents in _downwards(self._compiled.manifest, node, self._found):
            self._found[one.unique_id] = EVERY_COLUMN  # for SQL that reads its own table
            self._found[one.unique_id] = self._of_one(one, parents)
        return self._found[node.unique_id]

    def _of_one(self, node: Node | Source, parents: list[Node | Source]) -> Marks:
        """Work out one node's inherited marks, once its parents' are known."""
        if isinstance(node, Source) or node.resource_type == "seed":
            return Marks()
        sql = _sql_behind(self._compiled, node)
        if any(self._found[parent.unique_id] or self._own_marks(parent) for parent in parents):
            safe = self._safe_columns(sql) if sql and _is_all_sql(node) else []
            return Marks.all_but([*safe, *_cleared(node)])
        if sql is None and self._once_read_a_mark(node):
            return Marks.all_but(_cleared(node))
        return Marks()


def _downwards(
    manifest: Manifest, node: Node | Source, done: Container[str]
) -> Iterator[tuple[Node | Source, list[Node | Source]]]:
    """Yield each node of a lineage that isn't `done`, parents first, with its parents."""

    def find(key: str) -> Node | Source | None:
        return manifest.nodes.get(key) or manifest.sources.get(key) or manifest.functions.get(key)

    keys = () if node.unique_id in done else manifest.lineage(node.unique_id)
    graph = {key: manifest.parents.get(key, ()) for key in keys if key not in done}
    for key in TopologicalSorter(graph).static_order():
        if key not in done and (one := find(key)):
            yield one, list(filter(None, map(find, graph[key])))


def _cleared(node: Node | Source) -> list[str]:
    """List the columns that the node marks `sensitive: false`."""
    return [n.strip('"') for n, c in node.columns.items() if says_sensitive(c.meta) is False]


def _sql_behind(compiled: Compiled, node: Node) -> str | None:
    """Give the SQL that made all the node's present rows, or None if no one query did."""
    if node.is_ephemeral or node.resource_type == "function":
        return node.compiled_code
    if (build := compiled.build) is None or node.unique_id not in build.manifest.nodes:
        return None
    key, timeline = node.unique_id, timeline_of(build)
    made = timeline.last(key)
    if not made or made.status not in BUILT or made.invocation.command not in _RUNNING_SQL:
        return None
    then = timeline.manifest_of(made.invocation)
    built = then.nodes[key]
    is_afresh = built.config.get("materialized") in _MADE_AFRESH
    if not is_afresh or then.parents[key] != compiled.manifest.parents[key]:
        return None
    later = (one for one in build.invocations[made.place + 1 :] if one.command in BUILDING_COMMANDS)
    if not built.is_live and any(not then.lineage(key).isdisjoint(one.results) for one in later):
        return None
    return built.compiled_code if _is_all_sql(built) == _is_all_sql(node) else None


def _is_all_sql(node: Node) -> bool:
    """Say whether only a query fills the table, and no Python or hook changes its rows."""
    hooks = node.sql_under("post-hook", "post_hook")
    return node.language != "python" and all(map(_LEAVES_ROWS.fullmatch, hooks))
