"""The names of the tables and views that we make."""

from __future__ import annotations

import hashlib
import re
import secrets

from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.sql.dialect import Dialect

CANDIDATE, PART, RELAY = "candidate_", "part_", "shown_"
KEPT = "__pre_dataraft"  # in the name of what an adoption has set aside
_LONGEST_STEM = 38  # which leaves room for an ending in the 63 bytes of PostgreSQL
RELEASE_SUFFIX = re.compile(r"__(r[0-9a-f]{12})\Z", re.IGNORECASE)


def new_candidate() -> str:
    """Make up a random name for a candidate's table."""
    return CANDIDATE + secrets.token_hex(8)


def part_name(candidate: str) -> str:
    """Give the name that a candidate's table gets when it is kept as a part."""
    return (PART.upper() if candidate.isupper() else PART) + candidate.rpartition("_")[2]


def trimmed_name(part: str, candidate: str) -> str:
    """Name the part that replaces `part`, and lacks only the values of pruned releases."""
    return f"{first_name(part)}_{candidate.rpartition('_')[2]}"


def first_name(part: str) -> str:
    """The name that a part had before it was ever trimmed."""
    return "_".join(part.split("_")[:2])


def release_view_name(asset: str, release: str) -> str:
    """Give the name of a release's own view."""
    return f"{asset}__{release}"


def beside(dialect: Dialect, relation: Relation, ending: str) -> Relation:
    """Name a relation after another in its schema. The ending survives, however long the name."""
    stem = relation.name
    if len(stem.encode()) > _LONGEST_STEM or not re.fullmatch(r"[A-Za-z0-9_]+", stem):
        stem = f"{re.sub(r'[^A-Za-z0-9_]', '_', stem)[: _LONGEST_STEM - 13]}_{short_hash(stem)}"
    return Relation(relation.schema, dialect.object_name(stem + ending))


def fitted(name: str, allowed: str) -> str:
    """Fold a name to lower case, and replace it with a plain one unless it matches `allowed`."""
    if re.fullmatch(allowed, name.lower()):
        return name.lower()
    stem, ending = split_for_shortening(name.lower())
    return re.sub(r"[^a-z0-9_]+", "_", stem)[:100] + ending


def short_hash(text: str) -> str:
    """Give the first 12 hex digits of the text's SHA-256, for use in names."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def split_for_shortening(name: str) -> tuple[str, str]:
    """Split a name into a stem to cut, and an ending with the stem's hash and any release's id."""
    stem = RELEASE_SUFFIX.sub("", name)
    return stem, f"_{short_hash(stem)}{name[len(stem) :]}"
