"""The parts of dbt's manifest.json that we use. Other keys are ignored: dbt keeps adding them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import UNSET, Struct, UnsetType, field
from msgspec.structs import force_setattr

from dataraft_dbt.dbt.artifacts.graph import reachable
from dataraft_dbt.dbt.artifacts.json_file import MANIFEST, Artifact, read_artifact
from dataraft_dbt.engines.registry import kind_named

RELATION_TYPES = frozenset({"model", "seed", "snapshot"})
HOOK_KEYS = ("pre-hook", "post-hook", "pre_hook", "post_hook")


class _Part(Struct, frozen=True, gc=False):
    """A piece of the manifest. Decoded JSON has no cycles, so the garbage collector skips it."""


class DependsOn(_Part, frozen=True):
    """The ids of the nodes and macros that something depends on."""

    nodes: tuple[str, ...] = ()
    macros: tuple[str, ...] = ()


class Constraint(_Part, frozen=True):
    """A constraint that dbt declares on a column or a model."""

    type: str = ""
    name: str | None = None
    expression: str | None = None
    columns: tuple[str, ...] = ()
    to: str | None = None
    to_columns: tuple[str, ...] | None = None


class _MetaConfig(_Part, frozen=True):
    """A column's `config`, of which only `meta` is read."""

    meta: dict[str, Any] | None = None


class Column(_Part, frozen=True):
    """A column as the project's YAML describes it."""

    name: str = ""
    data_type: str | None = None
    quote: bool | None = None
    description: str | None = ""
    constraints: tuple[Constraint, ...] = ()
    own_meta: dict[str, Any] | None = field(default=None, name="meta")
    config: _MetaConfig | None = None

    @property
    def meta(self) -> dict[str, Any]:
        """The column's `meta`, merged with that under its `config`."""
        return (self.own_meta or {}) | ((self.config and self.config.meta) or {})


class ModelContract(_Part, frozen=True):
    """A model's `contract` config."""

    enforced: bool = False


class Checksum(_Part, frozen=True):
    """dbt's checksum of a node's file. `name` is the method, such as `sha256` or `path`."""

    name: str = ""
    checksum: str = ""


class GenericTest(_Part, frozen=True):
    """The name and the arguments of the generic test that a test node calls."""

    name: str = ""
    namespace: str | None = None
    kwargs: dict[str, Any] = {}


class Node(_Part, frozen=True):
    """A model, seed, snapshot, test, hook or function. Its table is `database.schema.alias`."""

    unique_id: str
    name: str
    resource_type: str
    adapter: str = ""  # the manifest's, which decides how the node's names fold
    package_name: str = ""
    fqn: tuple[str, ...] = ()
    version: str | int | float | None = None
    database: str | None = None
    schema: str | None = None
    alias: str = ""
    relation_name: str | None = None
    description: str | None = ""
    config: dict[str, Any] = {}
    own_meta: dict[str, Any] | None = field(default=None, name="meta")
    columns: dict[str, Column] = {}
    constraints: tuple[Constraint, ...] = ()
    contract: ModelContract = ModelContract()
    depends_on: DependsOn = DependsOn()
    group: str | None = None
    language: str | None = None
    raw_code: str | None = ""
    compiled_code: str | None = None
    checksum: Checksum = Checksum()
    original_file_path: str = ""
    patch_path: str | None = None
    root_path: str | None = None
    build_path: str | None = None
    test_metadata: GenericTest | None = None
    column_name: str | None = None
    attached_node: str | None = None
    whole_marking: Any = None  # `meta.dataraft` with what it inherits, if the project is at hand

    def __post_init__(self) -> None:
        _require_plain_meta(self.config)

    @property
    def meta(self) -> dict[str, Any]:
        """The node's `meta`, merged with that under its `config`."""
        return (self.own_meta or {}) | (self.config.get("meta") or {})

    @property
    def is_ephemeral(self) -> bool:
        """Whether the node is inlined into its readers, and so has no relation."""
        return self.config.get("materialized") == "ephemeral"

    @property
    def is_function(self) -> bool:
        """Whether the node is a table function, which takes arguments and can't be published."""
        return self.config.get("materialized") == "table_function"

    @property
    def is_live(self) -> bool:
        """Whether the node has no rows of its own, and shows those that its parents have now."""
        return self.config.get("materialized") in ("view", "ephemeral")

    @property
    def is_microbatch(self) -> bool:
        """Whether the node is an incremental model that is built batch by batch."""
        return self.config.get("incremental_strategy") == "microbatch"

    def sql_under(self, *keys: str) -> list[str]:
        """List the SQL that these keys of the config hold, such as each statement of a hook."""
        values = filter(None, map(self.config.get, keys))
        items = (one for value in values for one in (value if isinstance(value, list) else [value]))
        return [str(one.get("sql") if isinstance(one, dict) else one) for one in items]

    def __repr__(self) -> str:  # code and config can hold rendered secrets
        return f"Node({self.unique_id!r})"


class Source(_Part, frozen=True):
    """One table of a dbt source."""

    unique_id: str
    name: str
    database: str | None = None
    schema: str | None = None
    identifier: str = ""
    relation_name: str | None = None
    config: dict[str, Any] = {}
    own_meta: dict[str, Any] | None = field(default=None, name="meta")
    columns: dict[str, Column] = {}
    source_meta: dict[str, Any] | None = None
    unrendered_database: str | UnsetType | None = UNSET  # dbt 1.9 and later
    unrendered_schema: str | UnsetType | None = UNSET

    def __post_init__(self) -> None:
        _require_plain_meta(self.config)

    @property
    def meta(self) -> dict[str, Any]:
        """The table's `meta`, merged with that of its source and that under its `config`."""
        return (self.source_meta or {}) | (self.own_meta or {}) | (self.config.get("meta") or {})

    def __repr__(self) -> str:
        return f"Source({self.unique_id!r})"


class Macro(_Part, frozen=True):
    """A macro, with its code."""

    name: str
    package_name: str = ""
    macro_sql: str = ""
    original_file_path: str = ""
    depends_on: DependsOn = DependsOn()


class Exposure(_Part, frozen=True):
    """An exposure, with the nodes that it reads."""

    name: str
    depends_on: DependsOn = DependsOn()


class UnitTest(_Part, frozen=True):
    """A unit test. Its first dependency is the model that it tests."""

    depends_on: DependsOn = DependsOn()


class Group(_Part, frozen=True):
    """A group of nodes, with its owner."""

    name: str
    package_name: str = ""
    owner: dict[str, Any] = {}


class Disabled(_Part, frozen=True):
    """A node that the project has disabled."""

    name: str = ""
    resource_type: str = ""


class Manifest(Artifact, frozen=True, dict=True):
    """A project as dbt parsed it: its nodes, sources and macros, by unique id."""

    nodes: dict[str, Node]
    sources: dict[str, Source] = field(default_factory=dict)
    macros: dict[str, Macro] = field(default_factory=dict)
    functions: dict[str, Node] = field(default_factory=dict)
    exposures: dict[str, Exposure] = field(default_factory=dict)
    unit_tests: dict[str, UnitTest] = field(default_factory=dict)
    groups: dict[str, Group] = field(default_factory=dict)
    disabled: dict[str, list[Disabled]] | None = None

    def __post_init__(self) -> None:
        for node in self.nodes.values():
            force_setattr(node, "adapter", self.adapter)

    @property
    def adapter(self) -> str:
        """The type of dbt's adapter, such as `duckdb`."""
        return self.metadata.adapter_type or ""

    @property
    def adapters(self) -> tuple[str, ...]:
        """The adapters whose versions of a macro dbt looks for, before the default one."""
        kind = kind_named(self.adapter)
        return (self.adapter, kind.parent) if kind and kind.parent else (self.adapter,)

    @property
    def dbt_version(self) -> str:
        """The version of dbt that wrote the manifest."""
        return self.metadata.dbt_version

    @property
    def invocation_id(self) -> str:
        """The id of the run of dbt that wrote the manifest."""
        return self.metadata.invocation_id or ""

    @property
    def project_name(self) -> str:
        """The name of the root project."""
        return self.metadata.project_name or ""

    @cached_property
    def relations_by_name(self) -> dict[str, list[Node]]:
        """The models, seeds and snapshots, grouped by name."""
        found = defaultdict(list)
        for node in self.nodes.values():
            if node.resource_type in RELATION_TYPES:
                found[node.name].append(node)
        return dict(found)

    @property
    def relations(self) -> list[Node]:
        """The models, seeds and snapshots."""
        return [node for named in self.relations_by_name.values() for node in named]

    @cached_property
    def relations_by_alias(self) -> dict[str, list[Node]]:
        """The nodes for which dbt builds a table or view, grouped by its name in lower case."""
        found = defaultdict(list)
        for node in self.relations:
            if not node.is_ephemeral:
                found[node.alias.lower()].append(node)
        return dict(found)

    def macros_from(self, keys: Iterable[str]) -> list[Macro]:
        """List these macros and all that they depend on, short of dbt's own."""

        def own(some: Iterable[str]) -> list[str]:
            return [k for k in some if k in self.macros and self.macros[k].package_name != "dbt"]

        found = reachable(own(keys), lambda key: own(self.macros[key].depends_on.macros))
        return [self.macros[key] for key in found]

    def has_lost(self, unique_id: str) -> bool | None:
        """Say whether a node has left the project, or give None if it is another project's."""
        is_own = unique_id.split(".")[1:2] == [self.project_name]
        return unique_id not in self.nodes if is_own else None

    @property
    def own_files(self) -> set[str]:
        """The paths of the root project's files that its models and macros came from."""
        nodes = self.relations
        found = [(n.package_name, n.original_file_path) for n in nodes]
        found += [
            (n.package_name, n.patch_path.rpartition("://")[2]) for n in nodes if n.patch_path
        ]
        found += [(m.package_name, m.original_file_path) for m in self.macros.values()]
        return {path.replace("\\", "/") for package, path in found if package == self.project_name}

    @cached_property
    def parents(self) -> dict[str, tuple[str, ...]]:
        """The sorted ids of what each node and exposure reads. For tests, see `tests_by_node`."""
        readers: dict[str, Node | Exposure] = {**self.nodes, **self.functions, **self.exposures}
        return {
            unique_id: tuple(sorted(set(reader.depends_on.nodes)))
            for unique_id, reader in readers.items()
            if not unique_id.startswith("test.")
        }

    @cached_property
    def tests_by_node(self) -> dict[str, list[Node]]:
        """The tests of each node: generic ones attached to it, and singular ones that read it."""
        found = defaultdict(list)
        for test in self.nodes.values():
            if test.resource_type == "test":
                attached = [test.attached_node] if test.attached_node else []
                for unique_id in attached if test.test_metadata else set(test.depends_on.nodes):
                    found[unique_id].append(test)
        return dict(found)

    @cached_property
    def memo(self) -> dict[str, Any]:
        """A cache for work that the manifest's nodes share."""
        return {}

    @cached_property
    def _lineages(self) -> dict[str, frozenset[str]]:
        """The cache of `lineage`."""
        return {}

    def lineage(self, unique_id: str) -> frozenset[str]:
        """Give the ids of a node and of everything upstream of it."""
        known, parents = self._lineages, self.parents
        if unique_id not in known:
            found, waiting = {unique_id}, [unique_id]
            while waiting:
                for parent in parents.get(waiting.pop(), ()):
                    if parent in found:
                        continue
                    if parent in known:
                        found |= known[parent]
                    else:
                        found.add(parent)
                        waiting.append(parent)
            known[unique_id] = frozenset(found)
        return known[unique_id]

    def __repr__(self) -> str:
        return f"Manifest({self.project_name!r}, {len(self.nodes)} nodes, dbt {self.dbt_version})"


def _require_plain_meta(config: dict[str, Any]) -> None:
    """Raise `ValueError`, which msgspec reports with its place, for a `meta` that is no mapping."""
    if not isinstance(config.get("meta") or {}, dict):
        raise ValueError("`config.meta` is not a mapping")


def read_manifest(target: Path) -> Manifest:
    """Read the manifest in a target folder, whichever dbt command wrote it."""
    return read_artifact(Path(target) / MANIFEST, Manifest)
