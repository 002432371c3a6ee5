"""Assets that consumers still see, although their model has left the dbt project."""

from __future__ import annotations

import shlex
from collections.abc import Callable

from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.ledger.revision import Revision

_EVENT = "model_gone"


def note_orphans(lake: Lake, is_gone: Callable[[str], bool | None]) -> list[str]:
    """Record which published assets have lost their model, and give a note on each.

    `is_gone` gives None for a node that it knows nothing of.
    """
    recorded, changes, notes = recorded_orphans(lake.ledger), {}, []
    for entry in lake.ledger.currents():
        node = entry.origin.partition(" in ")[0]
        if gone := is_gone(node):
            notes.append(f"{entry.asset}: {orphan_advice(entry.asset, node)}")
        if gone is not None and recorded.get(entry.asset_key, "") != (node if gone else ""):
            changes[entry.asset_key] = node if gone else ""

    def compose(revision: Revision) -> None:
        for key, node in changes.items():
            revision.add_event(_EVENT, key, node)

    if changes:
        lake.write([], compose)
    return notes


def recorded_orphans(ledger: Ledger) -> dict[str, str]:
    """Read the recorded orphans: the node that is gone, by asset key."""
    return {key: node for key, node in ledger.last_events(_EVENT).items() if node}


def orphan_advice(asset: str, node: str) -> str:
    """Word what to do about an asset whose model is gone."""
    return (
        f"its model {node} is gone. If it was renamed, give the new one `meta.dataraft.asset: "
        f"{asset}` and waive `origin`; otherwise run `dataraft retire {shlex.quote(asset)}`."
    )
