"""What `adopt` has permitted and copied. These are events, since they are about one database."""

from __future__ import annotations

from datetime import datetime

import msgspec
from msgspec import Struct

from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.ledger.revision import Revision
from dataraft_dbt.ledger.standing import Standing

_EVENT = "adopt"


class Copy(Struct, frozen=True, kw_only=True):
    """When a table was copied for dbt, and the `Mover.digest_of` its rows then."""

    source: Relation
    digest: str | None
    at: datetime


class Adopted(Struct, frozen=True, kw_only=True):
    """A table that dbt used to build, and now builds elsewhere.

    Attributes:
        table: The name that readers know.
        built: Where dbt builds the node now.
        asset: The asset whose stable view is to replace the table. None if the node isn't marked.
        seq: The place of that asset's last entry at the adoption.
        has_history: dbt adds to the table, and doesn't make it anew.
        copy: The copy of its history that dbt was given, if any.
    """

    table: Relation
    built: Relation
    node: str
    asset: str | None
    seq: int = 0
    has_history: bool = False
    copy: Copy | None = None

    def is_open(self, standing: Standing) -> bool:
        """Say whether a publication may still replace the table. An adoption serves only once."""
        named = standing.named.get((self.asset or "").lower())
        return self.asset is not None and (named is None or named.seq <= self.seq)


def adoptions(ledger: Ledger) -> dict[str, Adopted]:
    """Read the adoptions that have not been undone, by their node's id."""
    details = ledger.last_events(_EVENT).items()
    return {node: msgspec.json.decode(text, type=Adopted) for node, text in details if text}


def record(revision: Revision, node: str, adopted: Adopted | None) -> None:
    """Add a node's adoption to a revision, or with None its end."""
    revision.add_event(_EVENT, node, msgspec.json.encode(adopted).decode() if adopted else "")
