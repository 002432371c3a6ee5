"""The names of what we keep in a catalog. Those in the store say whose they are."""

from __future__ import annotations

import hashlib
import re

from dataraft_dbt.engines.storage import Relation

_MAX_LENGTH = 128
_RELEASE = re.compile(r"__r[0-9a-f]{12}\Z")

CANDIDATE = re.compile(r"candidate_(?P<asset>\w{12})_(?P<seq>\d+)_(?P<token>[0-9a-f]{12})\w+")
NOTE = re.compile(r"pending_[0-9a-f]{12}")
RELAY = re.compile(r"shown_(?P<view>\w{12})_(?P<seq>\d+)_[0-9a-f]{12}")


def object_name(name: str) -> str:
    """Catalogs fold case, and most take only plain characters."""
    name = name.lower()
    if re.fullmatch(r"[a-z0-9_-]+", name) and len(name) <= _MAX_LENGTH:
        return name
    release = "".join(_RELEASE.findall(name))
    stem = name.removesuffix(release)
    return f"{re.sub(r'[^a-z0-9_]+', '_', stem)[: _MAX_LENGTH - 28]}_{short_hash(stem)}{release}"


def candidate(asset: str, seq: int, token: str, number: int) -> str:
    """It can be committed only as the entry `seq` of `asset`, by the transaction `token`."""
    return f"candidate_{short_hash(asset)}_{seq}_{token}{number:04x}"


def part(candidate_name: str) -> str:
    return f"part_{candidate_name.rpartition('_')[2]}"


def relay(view: Relation, seq: int, token: str) -> str:
    return f"shown_{short_hash(view.name)}_{seq}_{token}"


def is_earlier_relay(name: str, view: Relation, seq: int) -> bool:
    found = RELAY.fullmatch(name)
    return bool(found and found["view"] == short_hash(view.name) and int(found["seq"]) < seq)


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
