"""dbt's tests: which table each counts against, when it fails, and what to call it."""

from __future__ import annotations

from collections import defaultdict

from dataraft_dbt.dbt.artifacts.manifest import Manifest, Node
from dataraft_dbt.dbt.project.nodes import label_tests


def tests_by_table(manifest: Manifest) -> dict[str, list[Node]]:
    """Group the data tests under each table that they count against, in the order of their ids."""
    found = defaultdict(list)
    for key in sorted(key for key, node in manifest.nodes.items() if node.resource_type == "test"):
        for table in tested_by(manifest, key):
            found[table].append(manifest.nodes[key])
    return dict(found)


def tested_by(manifest: Manifest, key: str) -> list[str]:
    """List the tables that a test counts against.

    That is the node it is attached to, or else those that it reads without their ancestors.
    """
    test = manifest.nodes.get(key)
    if unit_test := manifest.unit_tests.get(key):
        return list(unit_test.depends_on.nodes[:1])
    if test is None or test.resource_type != "test":
        return []
    if test.attached_node:
        return [test.attached_node]
    read = set(test.depends_on.nodes)
    if test.test_metadata:  # a source's tests aren't attached to it
        read = {one for one in read if one in manifest.sources} or read
    return sorted(read.difference(*(manifest.lineage(one) - {one} for one in read)))


def only_warns(test: Node) -> bool:
    """Say whether a test has the severity `warn`."""
    return str(test.config.get("severity")).lower() == "warn"


def thresholds(test: Node) -> tuple[str, str]:
    """Give a test's `warn_if` and `error_if`."""
    return test.config.get("warn_if") or "!= 0", test.config.get("error_if") or "!= 0"


def name_of_test(manifest: Manifest, key: str) -> str:
    """Name a test safely, since dbt's own names for tests spell out their arguments."""
    test = manifest.nodes[key]
    [label] = label_tests([test])
    tested = ", ".join(tested_by(manifest, key)) if test.test_metadata else ""
    return f"test {label}" + (f" on {tested}" if tested else "")
