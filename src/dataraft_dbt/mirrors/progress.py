"""How far each of a lake's mirrors has got."""

from __future__ import annotations

import json

from dataraft_dbt.documents.paths import StrPath
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.ledger.revision import Revision
from dataraft_dbt.mirrors.destination import mirror_label

_EVENT = "mirror_synced"


def reached(ledger: Ledger, configured: StrPath | None = None) -> dict[str, dict[str, int]]:
    """For each mirror, the last entry of each asset that it is known to have."""
    known = {mirror: json.loads(heads) for mirror, heads in ledger.last_events(_EVENT).items()}
    return {mirror_label(configured): {}} | known if configured else known


def record(revision: Revision, mirror: str, heads: dict[str, int]) -> None:
    """Record that a mirror has these last entries."""
    revision.add_event(_EVENT, mirror, json.dumps(heads))
