"""A lake's mirrors know of each other, as the lake may be lost, or read-only during a sync."""

from __future__ import annotations

from contextlib import suppress

from msgspec.structs import replace

from dataraft_dbt.documents.paths import StrPath
from dataraft_dbt.errors import DataraftError
from dataraft_dbt.ledger.queries import Ledger
from dataraft_dbt.mirrors import progress
from dataraft_dbt.mirrors.destination import Destination
from dataraft_dbt.mirrors.index import Index, decode_index
from dataraft_dbt.mirrors.locate import open_destination


def introduce(ledger: Ledger, mirror: str, timeout: float) -> None:
    """Tell the lake's known mirrors of a new one, as far as they can be written to."""
    known = progress.reached(ledger)
    for other in () if mirror in known else known:
        with suppress(DataraftError, OSError):
            destination = open_destination(other)
            if _own_index(ledger, destination) is None:
                continue  # a sync would make its folder
            with destination.syncing(timeout) as scratch:
                if (index := _own_index(ledger, destination)) and mirror not in index.peers:
                    told = replace(index, peers=tuple(sorted([*index.peers, mirror])))
                    destination.write_index(told, scratch)


def every_mirror(ledger: Ledger, configured: StrPath | None) -> dict[str, bool | Exception]:
    """Find all mirrors that the lake or any mirror knows of.

    Each comes with whether it is there, or with the error that kept us from telling.
    """
    found: dict[str, bool | Exception] = {}
    waiting = list(progress.reached(ledger, configured))
    while waiting:
        if (mirror := waiting.pop(0)) in found:
            continue
        try:
            index = _own_index(ledger, open_destination(mirror))
        except (DataraftError, OSError) as error:
            found[mirror] = error
        else:
            found[mirror] = index is not None
            waiting += index.peers if index else ()
    return found


def _own_index(ledger: Ledger, destination: Destination) -> Index | None:
    """Read a destination's index, if it has one and mirrors this lake."""
    content = destination.read_index()
    index = None if content is None else decode_index(content, destination.label)
    return index if index and index.lake_id == ledger.lake_id else None
