"""The default `code_version`: a hash of a node's code and of all the code upstream of it."""

from __future__ import annotations

import hashlib
from typing import Any

import msgspec

from dataraft_dbt.dbt.artifacts.macros import MacroIndex
from dataraft_dbt.dbt.artifacts.manifest import HOOK_KEYS, Constraint, Node, Source
from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.dbt.builds.seed_digest import seed_digest

RECIPE = 1  # raise it when what is hashed changes

# These say where a table goes or who may see it, not what it holds.
_NOT_CODE = frozenset({
    "access", "alias", "database", "docs", "enabled", "freshness", "grants", "group", "meta",
    "persist_docs", "schema", "static_analysis", "tags", "target_database", "target_schema",
})  # fmt: skip

_encode = msgspec.json.Encoder(order="sorted").encode


def digest(value: Any) -> str:
    """Hash a value: 128 bits of the SHA-256 of its canonical JSON, in which CRLF counts as LF."""
    try:
        text = _encode(value)
    except UnicodeEncodeError:  # half a surrogate pair, which dbt lets through
        text = ascii(value).encode()
    return hashlib.sha256(text.replace(rb"\r\n", rb"\n")).hexdigest()[:32]


def version_of(build: BuildResult, upstream: dict[str, str]) -> str:
    """Hash dbt's version together with the digests that `CodeIndex.upstream` gave."""
    return digest([RECIPE, build.manifest.dbt_version, list(upstream), list(upstream.values())])


def code_index(build: BuildResult, *, with_hooks: bool = True) -> CodeIndex:
    """Give the build's `CodeIndex`, which is made once. Hooks count as code if `with_hooks`."""
    key = "code" if with_hooks else "code less hooks"
    if key not in build.memo:
        build.memo[key] = CodeIndex(build, _NOT_CODE if with_hooks else _NOT_CODE.union(HOOK_KEYS))
    index: CodeIndex = build.memo[key]
    return index


class CodeIndex:
    """Computes the digests of a build's nodes, sources and macros, each only once."""

    def __init__(self, build: BuildResult, ignored_config: frozenset[str]) -> None:
        self._build, self._ignored_config = build, ignored_config
        self._manifest = build.manifest
        self._macro_index = MacroIndex(build.manifest)
        self._digests: dict[str, str] = {}
        self._macros: dict[str, frozenset[str]] = {}
        self.warnings: dict[str, str] = {}  # by seed

    def upstream(self, node: Node) -> dict[str, str]:
        """Give the digests of a node and of the nodes, sources and macros behind it, by id."""
        lineage, digests = self._manifest.lineage(node.unique_id), self._digests
        for unique_id in lineage.difference(digests):
            digests[unique_id] = digest(self._definition(unique_id))
        macros = frozenset().union(*set(filter(None, map(self._macros.get, lineage))))
        for unique_id in macros.difference(digests):
            digests[unique_id] = digest(_text(self._manifest.macros[unique_id].macro_sql))
        return {unique_id: digests[unique_id] for unique_id in sorted(lineage | macros)}

    def _definition(self, unique_id: str) -> Any:
        """Collect what is hashed for one node or source, and note the macros that it uses."""
        manifest = self._manifest
        node = manifest.nodes.get(unique_id) or manifest.functions.get(unique_id)
        if node is None:
            source = manifest.sources.get(unique_id)
            return _source(source) if source else None
        self._macros[unique_id] = self._macro_index.used_by(node)
        code = _text(node.raw_code or "")
        if node.resource_type == "seed":
            code, warning = seed_digest(self._build, node)
            if warning:
                self.warnings[unique_id] = warning
        # Empty values are left out, so that a config key that dbt adds moves nothing.
        config = {
            key: value
            for key, value in node.config.items()
            if (value or value == 0) and key not in self._ignored_config
        }
        enforced = _enforced(node) if node.contract.enforced else None
        return code, node.language, manifest.parents.get(unique_id), config, enforced


def _text(code: str) -> str:
    """Strip code of a byte-order mark and of the white space around it."""
    return code.removeprefix("\ufeff").strip()


def _enforced(node: Node) -> Any:
    """List the types and constraints of a model whose contract dbt enforces."""
    columns = [(c.name, c.data_type, _constraints(c.constraints)) for c in node.columns.values()]
    return columns, _constraints(node.constraints)


def _constraints(constraints: tuple[Constraint, ...]) -> Any:
    """List the parts of constraints that are hashed."""
    # Compiling rewrites `to` as a table of the target. The node's parents hold what it meant.
    return [(c.type, c.name, c.expression, c.columns, c.to_columns or ()) for c in constraints]


def _source(source: Source) -> Any:
    """List what says where a source is, unrendered where possible so that targets agree."""
    # Before dbt 1.9 only rendered names are recorded, and the database defaults to the target's.
    schema = source.unrendered_schema
    return (
        source.unrendered_database or None,
        source.schema if schema is msgspec.UNSET else schema,
        source.identifier,
        source.config.get("external_location") or source.meta.get("external_location"),
    )
