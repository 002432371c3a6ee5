"""A long lineage is stored once. The asset's later markers hold only what differs from it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.dbt.code_version import digest
from dataraft_dbt.dbt.provenance import Provenance

V = TypeVar("V")

_LONG = 100  # nodes, sources and macros
# The other fields that grow with the lineage. They are shared whole, or not at all.
_LISTS = ("not_built", "reused", "sources", "tests_left_out")
# A reader that knows no `Delta` takes this for an unknown parent, and so withholds values.
_STAND_IN = "unknown..upgrade dataraft to see this lineage"


class Delta(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How a run's lineage differs from that of `base`, a run of its asset that has it whole.

    Attributes:
        upstream: Entries to set in the base's, or with None to remove. So too `parents`.
        shared: The fields of the provenance that are the base's.
        spent: The bytes that this delta, and those before it on this base, have taken.
    """

    base: str
    upstream: dict[str, str | None] = {}
    parents: dict[str, tuple[str, ...] | None] = {}
    shared: tuple[str, ...] = ()
    spent: int = 0


def next_delta(last: Delta, was: Provenance, now: Provenance) -> Delta | None:
    """For `now`, given that `last` leads to `was`. None if `now` is better stored whole."""
    if len(now.upstream) < _LONG or _STAND_IN in was.upstream:
        return None
    upstream = _changes(last.upstream, was.upstream, now.upstream)
    parents = _changes(last.parents, was.parents, now.parents)
    shared = tuple(name for name in last.shared if getattr(was, name) == getattr(now, name))
    own = [getattr(now, name) for name in _LISTS if name not in shared]
    spent = last.spent + _size(upstream, parents, *own)
    if spent > _size(now.upstream, now.parents, *(getattr(now, name) for name in _LISTS)):
        return None
    return Delta(base=last.base, upstream=upstream, parents=parents, shared=shared, spent=spent)


def no_change_from(base: str) -> Delta:
    return Delta(base=base, shared=_LISTS)


def abridged(whole: Provenance, delta: Delta) -> Provenance:
    """What a marker stores beside the delta."""
    return replace(
        whole,
        upstream={_STAND_IN: digest(whole.upstream)},
        parents={whole.node: (_STAND_IN,)},
        **{name: type(getattr(whole, name))() for name in delta.shared},
    )


def restored(stored: Provenance, delta: Delta, base: Provenance) -> Provenance:
    return replace(
        stored,
        upstream=_applied(base.upstream, delta.upstream),
        parents=_applied(base.parents, delta.parents),
        **{name: getattr(base, name) for name in delta.shared if name in _LISTS},
    )


def _changes(
    earlier: Mapping[str, object], was: Mapping[str, V], now: Mapping[str, V]
) -> dict[str, V | None]:
    changed = {key for key in was.keys() | now.keys() if was.get(key) != now.get(key)}
    return {key: now.get(key) for key in sorted(changed | earlier.keys())}


def _applied(base: dict[str, V], changes: Mapping[str, V | None]) -> dict[str, V]:
    if not changes:
        return base
    merged = {**base, **changes}
    return {key: value for key in sorted(merged) if (value := merged[key]) is not None}


def _size(*values: object) -> int:
    return sum(len(msgspec.json.encode(value)) for value in values if value)
