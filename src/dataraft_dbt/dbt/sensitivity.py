"""The columns that dbt's `meta.sensitive` marks."""

from __future__ import annotations

from dataraft_dbt.contracts.sensitivity import EVERY_COLUMN, Marks, loosely, says_sensitive
from dataraft_dbt.dbt.manifest import Manifest, Node, Source


class MetaMarks:
    """A mark holds for columns of the same name downstream, except where one says `false`."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._own: dict[str, Marks] = {}

    def of(self, node: Node | Source) -> Marks:
        upstream = self._manifest.lineage(node.unique_id)
        inherited = frozenset().union(*(self._on_columns(key).names for key in upstream))
        cleared = {loosely(n) for n, c in node.columns.items() if says_sensitive(c.meta) is False}
        marks = Marks(names=inherited - cleared) | self._on_columns(node.unique_id)
        return marks | EVERY_COLUMN if says_sensitive(node.meta) else marks

    def _on_columns(self, unique_id: str) -> Marks:
        if unique_id not in self._own:
            node = self._manifest.nodes.get(unique_id) or self._manifest.sources.get(unique_id)
            columns = node.columns.items() if node else ()
            self._own[unique_id] = Marks.named(n for n, c in columns if says_sensitive(c.meta))
        return self._own[unique_id]
