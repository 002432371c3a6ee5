"""A long lineage is stored once. The asset's later markers hold only the `parents` that differ.

The rest of a provenance is always whole: earlier versions of dataraft would take a part of
`upstream` for all of it, and report changes that never happened.
"""

from __future__ import annotations

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.dbt.builds.provenance import Provenance

_LONG = 100  # nodes and sources
# A reader that knows no `Delta` takes this for an unknown parent, and so withholds values.
_STAND_IN = "unknown..upgrade dataraft to see this lineage"


class Delta(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How a run's lineage differs from that of `base`, a run of its asset that has it whole.

    Attributes:
        parents: Entries to set in the base's, or with None to remove.
        spent: The bytes that this delta, and those before it on this base, have taken.
    """

    base: str
    parents: dict[str, tuple[str, ...] | None] = {}
    spent: int = 0


def next_delta(last: Delta, was: Provenance, now: Provenance) -> Delta | None:
    """Give the delta under which to store the provenance `now`, or None to store it whole.

    `last` is the previous run's delta, and `was` that run's whole provenance.
    """
    old, new = was.parents, now.parents
    if len(new) < _LONG or _STAND_IN in old.get(was.node, ()):
        return None
    changed = {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}
    parents = {key: new.get(key) for key in sorted(changed | last.parents.keys())}
    spent = last.spent + (len(msgspec.json.encode(parents)) if parents else 0)
    if spent > len(msgspec.json.encode(new)):
        return None
    return Delta(base=last.base, parents=parents, spent=spent)


def abridged(whole: Provenance) -> Provenance:
    """Give a provenance as a marker with a delta stores it: with a placeholder for `parents`."""
    return replace(whole, parents={whole.node: (_STAND_IN,)})


def restored(stored: Provenance, delta: Delta, base: Provenance) -> Provenance:
    """Give a stored provenance its `parents` back, from its delta and its base run's provenance."""
    merged = base.parents | delta.parents
    parents = {key: value for key in sorted(merged) if (value := merged[key]) is not None}
    return replace(stored, parents=parents)
