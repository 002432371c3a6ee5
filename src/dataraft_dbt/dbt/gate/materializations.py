"""What a run of dbt replaces in a node's relation, and what it leaves from earlier runs."""

from __future__ import annotations

from dataraft_dbt.dbt.artifacts.manifest import Node
from dataraft_dbt.dbt.builds.code_version import digest
from dataraft_dbt.dbt.builds.invocation import Invocation


def keeps_rows(node: Node) -> bool:
    """Say whether an ordinary run is known to add to the node's table, and not to replace it."""
    return node.resource_type == "snapshot" or node.config.get("materialized") == "incremental"


def may_keep_rows(node: Node) -> bool:
    """Say whether an ordinary run may add to the node's table, as any unknown kind of one may."""
    remade = ("table", "view", "seed", "ephemeral", "external", "table_function")
    return not keeps_query(node) and node.config.get("materialized") not in remade


def keeps_query(node: Node) -> bool:
    """Say whether an ordinary run leaves in place the query that the node was created with."""
    return node.config.get("materialized") in ("materialized_view", "dynamic_table")


def sql_digest(node: Node) -> str:
    """Hash a node's compiled SQL, as a provenance's `compiled_sql` does."""
    return digest((node.compiled_code or "").strip())


def can_be_refreshed(node: Node) -> bool:
    """Say whether `--full-refresh` would build the node from nothing."""
    return node.resource_type != "snapshot" and node.config.get("full_refresh") is not False


def is_refreshed(node: Node, invocation: Invocation) -> bool:
    """Say whether the invocation built the node from nothing.

    The node's own `full_refresh` wins over the option. A retry redoes only the failed batches.
    """
    conditions = invocation.conditions
    is_asked = bool(node.config.get("full_refresh")) or conditions.full_refresh
    return is_asked and can_be_refreshed(node) and not (node.is_microbatch and conditions.is_retry)


def relation_key(node: Node) -> str:
    """Give the node's schema and alias. Under a new key, a node is built from nothing."""
    return f"{node.schema}.{node.alias}".lower()
