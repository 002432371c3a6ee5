"""The marks that --empty, --sample and --defer leave in the SQL that dbt ran.

dbt 2 records none of these options. And with any dbt, a view stays empty until it is built again.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Literal

from dataraft_dbt.dbt.artifacts.macros import MacroIndex
from dataraft_dbt.dbt.artifacts.manifest import Manifest, Node, Source
from dataraft_dbt.dbt.builds.invocation import Invocation
from dataraft_dbt.dbt.builds.seed_digest import seed_has_rows

Shortfall = Literal["empty", "sample"]

# dbt puts each input into a subquery, in just this spelling.
_OPENING = "(select * from "
_MARKS: dict[Shortfall, re.Pattern[str]] = {
    "empty": re.compile(r"\(select \* from ([^\n]{1,500}?) (?:where false )?limit 0\)"),
    "sample": re.compile(
        r"\(select \* from ([^\n]{1,500}?) where ([^\n]{1,200}?) >= '[^'\n]+' and \2 < '[^'\n]+'\)"
    ),
}


def shortfall_of(invocation: Invocation, project: Path | None) -> Shortfall | None:
    """Say whether an invocation ran with --empty or --sample, from its options or else its SQL."""
    conditions = invocation.conditions
    if conditions.empty or conditions.sample:
        return "empty" if conditions.empty else "sample"
    return _shortfall_in(invocation, project) if conditions.empty is None else None


def _shortfall_in(invocation: Invocation, project: Path | None) -> Shortfall | None:
    """Tell from an invocation's compiled SQL whether it ran with --empty or --sample."""
    manifest = invocation.manifest
    ran = [
        manifest.nodes[key]
        for key, result in invocation.results.items()
        if key in manifest.nodes and result.status not in ("skipped", "reused")
    ]
    for node in ran:
        response = invocation.results[node.unique_id].adapter_response
        is_unloaded = node.resource_type == "seed" and response and response.rows_affected == 0
        if is_unloaded and seed_has_rows(project, manifest, node):
            return "empty"
    for kind, mark in _MARKS.items():
        readers = [n for n in ran if n.compiled_code and _would_be_marked(manifest, n, kind)]
        marked = [node for node in readers if mark.search(node.compiled_code or "")]
        # A model may spell the same subquery itself. Then only the other models can tell.
        macros = MacroIndex(manifest) if marked else None
        is_by_hand = macros and all(_spells_it(manifest, macros, node) for node in marked)
        if marked and (not is_by_hand or len(marked) == len(readers)):
            return kind
    return None


def shortfall_left_in(target_path: Path, manifest: Manifest, node: Node) -> Shortfall | None:
    """Tell from the SQL that last built a node whether that run had --empty or --sample.

    SQL that read other tables than this manifest's is ignored.
    """
    try:
        sql = run_file(target_path, node).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return None
    inputs = {parent.relation_name for parent in inputs_of(manifest, node)}
    for kind, mark in _MARKS.items():
        if _would_be_marked(manifest, node, kind) and not (kind == "sample" and node.is_microbatch):
            is_marked = any(found[1] in inputs for found in mark.finditer(sql))
            if is_marked and not _spells_it(manifest, MacroIndex(manifest), node):
                return kind
    return None


def reads_elsewhere(manifest: Manifest, node: Node) -> bool:
    """Say whether the node's compiled SQL has another table in the place of one of its parents."""
    names = [p.relation_name for p in inputs_of(manifest, node) if isinstance(p, Node)]
    sql = node.compiled_code
    return bool(sql) and any(name and name not in (sql or "") for name in names)


def is_deferred(invocation: Invocation, reader: Node, table: Node) -> bool:
    """Say whether a model or test read another environment's table in the place of `table`.

    dbt never defers a node that it has selected. But a retry selects none, so with --favor-state it
    defers even those that it has just built.
    """
    conditions = invocation.conditions
    if not (conditions.defer and table.relation_name and reader.compiled_code):
        return False
    if table.unique_id in invocation.results and not conditions.is_retry:
        return False
    name = re.escape(table.relation_name)
    return not re.search(rf"(?<![\w$]){name}(?![\w$])", reader.compiled_code)


def run_file(target_path: Path, node: Node) -> Path:
    """Give the path at which dbt writes the SQL with which it builds a node."""
    parts = PurePosixPath((node.build_path or "").replace("\\", "/")).parts
    starts = [i for i in range(len(parts)) if parts[i : i + 2] == ("run", node.package_name)]
    if starts:
        return target_path.joinpath(*parts[starts[-1] :])
    # dbt 1 names the file only once it has run the node, and dbt 2 never does.
    own = target_path / "run" / node.package_name / node.original_file_path.replace("\\", "/")
    places = [own / own.parent.name / f"{node.name}.sql", own / f"{node.name}.sql"]
    places += [own.with_name(f"{own.stem}.sql"), own]
    return max(places, key=lambda path: path.stat().st_mtime if path.is_file() else 0)


def inputs_of(manifest: Manifest, node: Node) -> Iterator[Node | Source]:
    """Yield the nodes and sources that a node's SQL reads, also through ephemeral models."""
    seen, waiting = set(), list(node.depends_on.nodes)
    while waiting:
        key = waiting.pop()
        if key not in seen and (parent := manifest.nodes.get(key) or manifest.sources.get(key)):
            seen.add(key)
            yield parent
            if isinstance(parent, Node) and parent.is_ephemeral:
                waiting += parent.depends_on.nodes


def _would_be_marked(manifest: Manifest, node: Node, kind: Shortfall) -> bool:
    """Say whether --empty or --sample would leave a mark in this node's SQL."""
    if kind == "empty":
        return bool(node.depends_on.nodes)
    return any(parent.config.get("event_time") for parent in inputs_of(manifest, node))


def _spells_it(manifest: Manifest, macros: MacroIndex, node: Node) -> bool:
    """Say whether the project's own code for the node has the text that marks --empty."""
    inlined = [p for p in inputs_of(manifest, node) if isinstance(p, Node) and p.is_ephemeral]
    texts = [one.raw_code or "" for one in (node, *inlined)]
    texts += [
        manifest.macros[key].macro_sql for one in (node, *inlined) for key in macros.used_by(one)
    ]
    return any(_OPENING in text for text in texts)
