"""Which tables a project's hooks may change after dbt has built and tested them."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cache

from dataraft_dbt.dbt.artifacts.macros import MacroIndex
from dataraft_dbt.dbt.artifacts.manifest import HOOK_KEYS, Manifest, Node


def changed_by_hooks(manifest: Manifest) -> set[str]:
    """Give the tables that `on-run-end` or another node's hook names, and the views of them."""
    index, named = MacroIndex(manifest), defaultdict(set)
    for key, source in manifest.sources.items():
        for name in (source.name, source.identifier):
            named[name.lower()].add(key)
    for node in manifest.relations:
        for name in (node.name, node.alias):
            named[name.lower()].add(node.unique_id)

    @cache
    def named_in(hook: str) -> set[str]:
        macros = index.used_by(Node("", "", "operation", raw_code=hook))
        text = " ".join([hook, *(manifest.macros[key].macro_sql for key in macros)])
        words = named.keys() & re.findall(r"\w+", text.lower())
        return {key for word in words for key in named[word]}

    found: set[str] = set()
    for key, node in manifest.nodes.items():
        for hook in _hooks_of(node):
            found |= named_in(hook) - {key}
    views = [node for node in manifest.relations if node.is_live]
    while showing := {v.unique_id for v in views if found & {*v.depends_on.nodes}} - found:
        found |= showing
    return found


def _hooks_of(node: Node) -> list[str]:
    """List the text of a node's hooks, or its own text if it is an `on-run-end` hook."""
    if node.resource_type == "operation":
        return [] if "-on-run-start-" in node.name else [node.raw_code or ""]
    return node.sql_under(*HOOK_KEYS)
