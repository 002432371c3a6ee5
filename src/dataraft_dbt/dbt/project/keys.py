"""The columns that a dbt project says tell a table's rows apart."""

from __future__ import annotations

import re
from collections.abc import Iterator

from dataraft_dbt.dbt.artifacts.manifest import Manifest, Node
from dataraft_dbt.dbt.project.nodes import QUOTED_NAME, declared_constraints, stored_name, tests_of
from dataraft_dbt.sql.text import folded

Key = tuple[str, ...]

_NAME = rf"[^\W\d][\w$]*|{QUOTED_NAME}"
_TERM = rf"(?:{_NAME}|'(?:[^']|'')*')"
_JOINED = re.compile(rf"{_TERM}(?:\s*(?:,|\|\|)\s*{_TERM})*")
_COLUMNS_ARGUMENT = {
    "unique": "column_name",
    "unique_combination_of_columns": "combination_of_columns",
}


def declared_keys(manifest: Manifest, node: Node) -> tuple[Key, ...]:
    """List what may be a key of the node's table, the likeliest first.

    These are only claims: a test may warn or look at some rows, a constraint may not be enforced,
    and a `unique_key` may name a partition.
    """
    constraints = [(one.type, names) for one, names in declared_constraints(node)]
    unique = [names for kind, names in constraints if kind == "unique"]
    required = {folded(n) for kind, names in constraints if kind == "not_null" for n in names}
    of_some_rows: list[Key] = []
    for test in tests_of(manifest, node):
        if not (generic := test.test_metadata):
            continue
        written = generic.kwargs.get(_COLUMNS_ARGUMENT.get(generic.name, "column_name"))
        names, is_filtered = _columns_in(written, node), bool(test.config.get("where"))
        if generic.name in _COLUMNS_ARGUMENT:
            (of_some_rows if is_filtered else unique).append(names)
        elif generic.name == "not_null" and not is_filtered:
            required.update(map(folded, names))
    keys = [
        *(names for kind, names in constraints if kind == "primary_key"),
        *_of_a_snapshot(node),
        *(names for names in unique if required.issuperset(map(folded, names))),
        _columns_in(node.config.get("unique_key"), node) if node.resource_type == "model" else (),
        *unique,
        *of_some_rows,
    ]
    return tuple(dict.fromkeys(filter(None, keys)))


def _of_a_snapshot(node: Node) -> Iterator[Key]:
    """Yield a snapshot's keys. It has a row for each version of its `unique_key`."""
    if node.resource_type != "snapshot":
        return
    renamed = node.config.get("snapshot_meta_column_names") or {}
    since, version = (
        _columns_in(renamed.get(name) or name, node) for name in ("dbt_valid_from", "dbt_scd_id")
    )
    if names := _columns_in(node.config.get("unique_key"), node):
        yield (*names, *since)
    yield version


def _columns_in(written: object, node: Node) -> Key:
    """Give the stored names in a column, a list of them, or a join such as `a || '-' || b`.

    Any other expression gives none. Texts are dropped, since they may be data or secrets.
    """
    names = []
    for item in written if isinstance(written, list) else [written]:
        text = item.strip() if isinstance(item, str) else ""
        text = text[1:-1].strip() if text.startswith("(") and text.endswith(")") else text
        if not _JOINED.fullmatch(text):
            return ()
        names += [term for term in re.findall(_TERM, text) if not term.startswith("'")]
    return tuple(dict.fromkeys(stored_name(name, node.adapter) for name in names))
