"""The names of the tables and views that we make."""

from __future__ import annotations

import hashlib
import re
import secrets

CANDIDATE, PART, RELAY = "candidate_", "part_", "shown_"
RELEASE_SUFFIX = re.compile(r"__(r[0-9a-f]{12})\Z", re.IGNORECASE)


def new_candidate() -> str:
    return CANDIDATE + secrets.token_hex(8)


def part_name(candidate: str) -> str:
    """What a candidate's table is renamed to when it is kept."""
    return (PART.upper() if candidate.isupper() else PART) + candidate.rpartition("_")[2]


def trimmed_name(part: str, candidate: str) -> str:
    """For a part that replaces another, and lacks only the values of pruned releases."""
    return f"{first_name(part)}_{candidate.rpartition('_')[2]}"


def first_name(part: str) -> str:
    """The name that a part had before it was ever trimmed."""
    return "_".join(part.split("_")[:2])


def release_view_name(asset: str, release: str) -> str:
    return f"{asset}__{release}"


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def split_for_shortening(name: str) -> tuple[str, str]:
    """The part that may be cut, and an ending that keeps the name unique and its release's id."""
    stem = RELEASE_SUFFIX.sub("", name)
    return stem, f"_{short_hash(stem)}{name[len(stem) :]}"
