"""Finding a node, and what its project says about it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from dataraft_dbt.dbt.artifacts.manifest import RELATION_TYPES, Constraint, Manifest, Node, Source
from dataraft_dbt.dbt.project.meta_inheritance import Unknown
from dataraft_dbt.documents.typed import decode
from dataraft_dbt.documents.yaml_text import Document
from dataraft_dbt.engines.lookup import dialect_of
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import ConfigError, PublicationRefused, did_you_mean
from dataraft_dbt.sql.text import plain_name


class Marking(Struct, frozen=True):
    """A node's `meta.dataraft`."""

    contract: str | Sequence[str] | None = None
    asset: str | None = None
    layer: str | None = None
    bundle: str | None = None
    view: str | None = None


def resolve_node(manifest: Manifest, model: str) -> Node:
    """Find the model, seed or snapshot with this unique id, or the only one with this name."""
    if not isinstance(model, str):
        raise ConfigError(f"Give the model's name as text, not as a {type(model).__name__}.")
    node = manifest.nodes.get(model)
    if node and node.resource_type in RELATION_TYPES:
        return node
    named = manifest.relations_by_name.get(model, [])
    if len(named) == 1:
        return named[0]
    if named:
        raise PublicationRefused(
            "ambiguous_model", f"Several nodes are named {model!r}. Give one of: {_ids(named)}."
        )
    raise _no_such_node(manifest, model)


def _no_such_node(manifest: Manifest, model: str) -> PublicationRefused:
    """Word the refusal of a name that is no publishable node, with the likely cause."""
    if model in manifest.nodes or model in manifest.sources:
        return PublicationRefused(
            "not_a_model", f"{model} is not a model, seed or snapshot. Publish one that reads it."
        )
    for unique_id, versions in (manifest.disabled or {}).items():
        if any(model in (unique_id, v.name) for v in versions if v.resource_type in RELATION_TYPES):
            return PublicationRefused(
                "disabled", f"{unique_id} is disabled in dbt. Enable it, and build again."
            )
    by_name = manifest.relations_by_name
    meant = [node for word in re.findall(r"\w+", model) for node in by_name.get(word, [])]
    advice = f" Give one of: {_ids(meant)}." if meant else did_you_mean(model, by_name)
    if model.partition(".")[0] not in RELATION_TYPES and re.search(r"[+@*:,./?\s]", model):
        return PublicationRefused(
            "selection_syntax",
            f"{model!r} is selection syntax, where one node's name or unique id is needed.{advice}",
        )
    return PublicationRefused(
        "unknown_model",
        f"The project has no model, seed or snapshot {model!r}."
        + (advice or " `dbt ls` lists those that it has."),
    )


def _ids(nodes: Iterable[Node]) -> str:
    """Join the nodes' unique ids for a message."""
    return ", ".join(sorted({node.unique_id for node in nodes}))


def default_asset(node: Node) -> str:
    """Give a node's name, followed by its version if it has one."""
    if node.version is None:
        return node.name
    return f"{node.name}_v{str(node.version).replace('.', '_')}"  # as dbt names its table


def selector_for(node: Node) -> str:
    """Give the dbt selector for a node and its ancestors. A unique id would select nothing."""
    # Spaces and commas would split the selector, and these endings would make it a file name.
    fqn = re.sub(r"[^\w.-]", "?", ".".join(node.fqn))
    return f"+fqn:{fqn}" if fqn.lower().endswith((".sql", ".py", ".csv")) else f"+{fqn}"


def marking(node: Node) -> Marking | None:
    """Give a node's `meta.dataraft`, or None if it isn't marked for publication."""
    value = node.meta.get("dataraft") if node.whole_marking is None else node.whole_marking
    if value is None:
        return None
    document = Document(f"meta.dataraft of {node.unique_id}", ConfigError)
    if isinstance(value, Unknown):
        raise document.error((), value.reason)
    if isinstance(value, dict):
        return decode(document, Marking, value, ("dataraft",))
    return Marking() if decode(document, bool, value, ("dataraft",)) else None


def asset_of(node: Node) -> str:
    """Give the name that a node is published under, unless the caller gives another."""
    return (marking(node) or Marking()).asset or default_asset(node)


def bundle_of(node: Node) -> str | None:
    """Give the name of the bundle that a node is marked with, if any."""
    return (marking(node) or Marking()).bundle


def marked_nodes(manifest: Manifest) -> list[Node]:
    """List the marked nodes that have a table, in the order of their unique ids."""
    marked = [n for n in manifest.relations if not (n.is_ephemeral or n.is_function) and marking(n)]
    return sorted(marked, key=lambda node: node.unique_id)


def owner(manifest: Manifest, node: Node) -> str | None:
    """Give a node's `meta.owner`, or else its group's owner: by email if there is one."""
    found = node.meta.get("owner")
    if not found:
        groups = [group for group in manifest.groups.values() if group.name == node.group]
        groups.sort(key=lambda group: group.package_name != node.package_name)
        found = groups[0].owner if groups else None
    if isinstance(found, dict):
        found = found.get("email") or found.get("name")
    if not found:
        return None
    return ", ".join(map(str, found)) if isinstance(found, list) else str(found)


def grantees(node: Node) -> tuple[str, ...] | None:
    """List the roles that a node's `grants` let read all of it, or None if it has no `grants`."""
    if not (grants := node.config.get("grants")):
        return None
    found: list[str] = []
    for privileges, listed in grants.items():
        named = {" ".join(one.lower().split()) for one in privileges.lstrip("+").split(",")}
        if named & dialect_of(node.adapter).reading_privileges:
            found += [listed] if isinstance(listed, str) else map(str, listed or ())
    return tuple(found)


def declared_constraints(node: Node) -> Iterator[tuple[Constraint, tuple[str, ...]]]:
    """Yield each constraint of the model or of one of its columns, with its columns."""
    for name, column in node.columns.items():
        yield from ((constraint, (plain_name(name),)) for constraint in column.constraints)
    for constraint in node.constraints:
        yield constraint, tuple(map(plain_name, constraint.columns))


def tests_of(manifest: Manifest, node: Node) -> list[Node]:
    """List the tests attached to a node, and singular ones that read only it and its ancestors."""
    tests = [
        test
        for test in manifest.tests_by_node.get(node.unique_id, [])
        if test.test_metadata or manifest.lineage(node.unique_id).issuperset(test.depends_on.nodes)
    ]
    return sorted(tests, key=lambda test: test.unique_id)


def label_tests(tests: Iterable[Node]) -> dict[str, Node]:
    """Give tests distinct labels that are safe to store, such as `unique(order_id)`.

    dbt's own name for a generic test spells out its arguments, which may be data or secrets.
    """
    labelled = {}
    seen: Counter[str] = Counter()
    for test in tests:
        label = test.test_metadata.name if test.test_metadata else test.name
        if column := re.fullmatch(r'(\w+)|["`]([\w -]+)["`]', test.column_name or ""):
            label += f"({column[1] or column[2]})"
        seen[label] += 1
        labelled[label if seen[label] == 1 else f"{label} #{seen[label]}"] = test
    return labelled


def downstream_exposures(manifest: Manifest, node: Node) -> list[str]:
    """Name the exposures that read a node, directly or through other nodes."""
    exposures = manifest.exposures.items()
    return sorted(e.name for key, e in exposures if node.unique_id in manifest.lineage(key))


QUOTED_NAME = r'"(?:[^"]|"")+"|`(?:[^`]|``)+`'
_NAME = rf'({QUOTED_NAME}|[^".\s]+)'
_RELATION = re.compile(rf"{_NAME}\.{_NAME}\.{_NAME}")


def relation_of(node: Node | Source, adapter: str = "") -> Relation:
    """Give a node's relation by its stored names.

    Only `relation_name` shows which parts dbt quoted. The database has folded the others.
    A source needs the manifest's `adapter`.
    """
    if not (found := _RELATION.fullmatch(node.relation_name or "")):
        name = node.alias if isinstance(node, Node) else node.identifier
        return Relation(node.schema or "", name, node.database)
    adapter = node.adapter if isinstance(node, Node) else adapter
    database, schema, name = (stored_name(part, adapter) for part in found.groups())
    return Relation(schema, name, database)


def stored_name(written: str, adapter: str = "") -> str:
    """Give the stored form of a name in SQL: as written if it is quoted, and otherwise folded."""
    plain = plain_name(written)
    return plain if plain != written else dialect_of(adapter).unquoted(written)
