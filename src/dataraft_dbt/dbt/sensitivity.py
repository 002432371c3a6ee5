"""The columns that dbt's `meta.sensitive` marks, and how any mark flows downstream."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterator
from graphlib import TopologicalSorter

from dataraft_dbt.contracts.sensitivity import EVERY_COLUMN, Marks, loosely, says_sensitive
from dataraft_dbt.dbt.manifest import Manifest, Node, Source

_LEAVES_ROWS = re.compile(
    r"(?i)\s*(grant|revoke|analyze|comment|create (unique )?index)\b[^;]*;?\s*"
)


class MetaMarks:
    """A mark holds for columns of the same name downstream, until one says `false`."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._names: dict[str, frozenset[str]] = {}

    def of(self, node: Node | Source) -> Marks:
        for one, parents in _downwards(self._manifest, node, self._names):
            names = frozenset().union(*(self._names[parent.unique_id] for parent in parents))
            own = Marks.named(n for n, c in one.columns.items() if says_sensitive(c.meta))
            self._names[one.unique_id] = names.difference(map(loosely, _cleared(one))) | own.names
        marks = Marks(names=self._names[node.unique_id])
        return marks | EVERY_COLUMN if says_sensitive(node.meta) else marks


class InheritedMarks:
    """Downstream of any mark, each column that isn't proved safe, or said to be."""

    def __init__(
        self,
        manifest: Manifest,
        own_marks: Callable[[Node | Source], Marks],
        safe_columns: Callable[[str], list[str]],
    ) -> None:
        self._manifest, self._own_marks, self._safe_columns = manifest, own_marks, safe_columns
        self._found: dict[str, Marks] = {}

    def of(self, node: Node | Source) -> Marks:
        for one, parents in _downwards(self._manifest, node, self._found):
            marks = Marks()
            if any(self._found[parent.unique_id] or self._own_marks(parent) for parent in parents):
                self._found[one.unique_id] = EVERY_COLUMN  # for SQL that reads its own table
                safe = self._safe_columns(sql) if (sql := _whole_sql(one)) else []
                marks = Marks.all_but([*safe, *_cleared(one)])
            self._found[one.unique_id] = marks
        return self._found[node.unique_id]


def _downwards(
    manifest: Manifest, node: Node | Source, done: Container[str]
) -> Iterator[tuple[Node | Source, list[Node | Source]]]:
    """What isn't `done` of the node's lineage, each after its parents and with them."""

    def find(key: str) -> Node | Source | None:
        return manifest.nodes.get(key) or manifest.sources.get(key) or manifest.functions.get(key)

    keys = () if node.unique_id in done else manifest.lineage(node.unique_id)
    graph = {key: manifest.parents.get(key, ()) for key in keys if key not in done}
    for key in TopologicalSorter(graph).static_order():
        if key not in done and (one := find(key)):
            yield one, list(filter(None, map(find, graph[key])))


def _cleared(node: Node | Source) -> list[str]:
    return [n.strip('"') for n, c in node.columns.items() if says_sensitive(c.meta) is False]


def _whole_sql(node: Node | Source) -> str | None:
    """The SQL that makes the table, unless something else may fill it too."""
    if isinstance(node, Source) or node.language == "python":
        return None
    hooks = node.config.get("post-hook") or node.config.get("post_hook") or ()
    texts = (str(hook.get("sql") if isinstance(hook, dict) else hook) for hook in hooks)
    return node.compiled_code if all(map(_LEAVES_ROWS.fullmatch, texts)) else None
