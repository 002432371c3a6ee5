"""The name that a project's settings give to a model's stable view."""

from __future__ import annotations

import re

from dataraft_dbt.dbt.artifacts.manifest import Manifest, Node
from dataraft_dbt.dbt.project import nodes
from dataraft_dbt.engines.names import RELEASE_SUFFIX
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import ConfigError
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.lake.settings import LEDGER, STORE, Settings
from dataraft_dbt.sql.text import plain_name

_NAME = rf"\s*({nodes.QUOTED_NAME}|[\w$-]+)\s*"
_VIEW = re.compile(rf"{_NAME}\.{_NAME}")


def names_views(config: Settings, manifest: Manifest) -> bool:
    """Say whether the settings or any model's marking give a stable view a name."""
    markings = (node.whole_marking or node.meta.get("dataraft") for node in manifest.relations)
    return bool(config.build_suffix) or any(isinstance(m, dict) and "view" in m for m in markings)


def view_name(lake: Lake, node: Node, built: Relation) -> Relation | None:
    """Give the name of a node's stable view, or None if that is left to be `published.<asset>`.

    `built` is the node's relation as the lake's connection names it.
    """
    if (written := (nodes.marking(node) or nodes.Marking()).view) is not None:
        return _as_written(lake, node, written.strip())
    if (view := without_suffix(lake.config, built)) and built.database:
        raise ConfigError(
            f"dbt builds {built} outside the lake's database, where no stable view can stand. "
            f"Build it in {lake.engine.database}, or give it a `meta.dataraft.view` there."
        )
    return view


def without_suffix(config: Settings, built: Relation) -> Relation | None:
    """Give a relation's name without `build_suffix`, or None if its schema doesn't end in that."""
    suffix = (config.build_suffix or "").lower()
    if not (suffix and built.schema.lower().endswith(suffix) and len(built.schema) > len(suffix)):
        return None
    schema = built.schema[: -len(suffix)]
    if schema.endswith("_") and not suffix.startswith("_"):  # dbt adds the `_` to a `+schema`
        raise ConfigError(
            f"`build_suffix: {config.build_suffix}` would have {built} read in the schema "
            f"{schema}. Write `build_suffix: _{config.build_suffix}`."
        )
    return Relation(schema, built.name)


def _as_written(lake: Lake, node: Node, written: str) -> Relation:
    """Read a `meta.dataraft.view` as the database reads a name, and add the lake's namespace."""
    dialect, subject = lake.engine.dialect, f"`meta.dataraft.view` of {node.unique_id}"
    if not (found := _VIEW.fullmatch(written)) or not written.isprintable():
        raise ConfigError(
            f"{subject} is {written!r}. Give a schema and a name in the lake's database, such as "
            "`finance.orders`. If either has other characters, put that one alone in double quotes "
            "or backticks."
        )
    schema, name = (
        plain_name(part) if part[0] in '"`' else dialect.unquoted(part) for part in found.groups()
    )
    view = Relation(dialect.unquoted(lake.config.schema("")) + schema, name)
    if schema.lower() in (LEDGER, STORE) or RELEASE_SUFFIX.search(name):
        raise ConfigError(f"{subject} is {written!r}, which dataraft needs. Choose another name.")
    for part in (view.schema, view.name):
        if len(dialect.object_name(part)) < len(part):
            raise ConfigError(f"{subject} is too long for this database. Shorten {part!r}.")
    return view
