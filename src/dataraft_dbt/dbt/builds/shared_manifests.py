"""One manifest for many invocations of the same code.

An orchestrator may run dbt once for each model, and each run writes the whole project's manifest.
Those differ only in which nodes are compiled. Kept apart, they would take memory in proportion to
the square of the project's size.
"""

from __future__ import annotations

from msgspec.structs import replace

from dataraft_dbt.dbt.artifacts.manifest import DependsOn, Manifest, Node
from dataraft_dbt.dbt.builds.invocation import Invocation

_OTHER_PARTS = ("sources", "macros", "functions", "exposures", "unit_tests", "groups", "disabled")


class SharedManifests:
    """Collects invocations, and gives neighbours with the same code one manifest."""

    def __init__(self) -> None:
        self._pools: list[_Pool] = []
        self._others: list[Invocation] = []

    def add(self, invocation: Invocation) -> None:
        """Add an invocation, and let go of its manifest if the last one's will do."""
        if not (isinstance(invocation.source, Manifest) and invocation.has_its_manifest):
            self._others.append(invocation)
        elif not (self._pools and self._pools[-1].take(invocation)):
            self._pools.append(_Pool(invocation))

    def invocations(self) -> list[Invocation]:
        """Give all the invocations that were added."""
        return [*self._others, *(one for pool in self._pools for one in pool.invocations())]


class _Pool:
    """A manifest that has each node as the invocation that ran it had it."""

    def __init__(self, first: Invocation) -> None:
        self._manifest = replace(first.manifest, nodes=dict(first.manifest.nodes))
        self._members: list[Invocation] = []
        self._ran: set[str] = set()
        self._add(first, _nodes_run_by(first))

    def take(self, invocation: Invocation) -> bool:
        """Add an invocation, unless its code differs or it compiled a node to other SQL."""
        ours, theirs = self._manifest, invocation.manifest
        if ours.nodes.keys() != theirs.nodes.keys() or any(
            getattr(ours, part) != getattr(theirs, part) for part in _OTHER_PARTS
        ):
            return False
        ran = _nodes_run_by(invocation)
        for key, node in theirs.nodes.items():
            if node == (known := ours.nodes[key]):
                continue
            if _as_parsed(node) != _as_parsed(known):
                return False
            # Every invocation runs the hooks, and only the last one's SQL is ever read.
            is_run_twice = key in ran and key in self._ran and node.resource_type != "operation"
            if is_run_twice and node.compiled_code != known.compiled_code:
                return False
        self._add(invocation, ran)
        return True

    def invocations(self) -> list[Invocation]:
        """List the members, each with the one manifest."""
        return [replace(one, source=self._manifest) for one in self._members]

    def _add(self, invocation: Invocation, ran: set[str]) -> None:
        """Take in the nodes that an invocation ran, and let go of its own manifest."""
        own = invocation.manifest
        is_last = all(one.finished_at <= invocation.finished_at for one in self._members)
        self._manifest.nodes.update(
            {key: own.nodes[key] for key in (ran if is_last else ran - self._ran)}
        )
        if is_last:
            self._manifest = replace(self._manifest, metadata=own.metadata)
        self._ran |= ran
        metadata = invocation.manifest_metadata
        self._members.append(replace(invocation, source=None, own_metadata=metadata))


def _nodes_run_by(invocation: Invocation) -> set[str]:
    """Give the ids of the nodes that an invocation compiled, or has a result for."""
    nodes, results = invocation.manifest.nodes, invocation.results
    return {key for key, node in nodes.items() if node.compiled_code or key in results}


def _as_parsed(node: Node) -> Node:
    """Take from a node what running it adds, and what depends on the project's folder."""
    return replace(
        node,
        compiled_code=None,
        build_path=None,
        root_path=None,
        whole_marking=None,
        depends_on=DependsOn(node.depends_on.nodes),
    )
