"""Finding the key by which the rows of two tables are matched."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.checks.evidence import CheckResult
from dataraft_dbt.contracts.combination import parts_of
from dataraft_dbt.contracts.model import Contract
from dataraft_dbt.dbt.builds.provenance import Provenance
from dataraft_dbt.errors import ConfigError, did_you_mean
from dataraft_dbt.ledger.records import Run
from dataraft_dbt.releases.row_diff import Comparison, RowDiff

_TEST_LABEL = re.compile(r"unique\((.+)\)(?: #\d+)?")


class Claims(Struct, frozen=True):
    """What is said of one table's keys. `checks` are those that ran on its very rows."""

    contract: Contract | None
    provenance: Provenance
    checks: Sequence[CheckResult] = ()

    @classmethod
    def of(cls, release: Run) -> Claims:
        """Give what a release's marker says."""
        return cls(release.declared_contract, release.provenance, release.checks)

    @property
    def proven(self) -> Sequence[str]:
        """The contract's key, if the checks found it unique and never NULL."""
        found = [check.failed_rows for check in self.checks if check.kind == "key"]
        return self.contract.key if self.contract and set(found) == {0} else ()


def find_key(both: Comparison, old: Claims, new: Claims) -> tuple[list[str], tuple[str, ...]]:
    """Give the first claimed key that holds on both sides, if any, and why those before don't."""
    proven = [set(both.named(claims.proven)) for claims in (old, new)]
    faults: dict[frozenset[str], str] = {}
    for key in map(both.named, filter(None, _claimed(old, new))):
        if frozenset(key) not in faults:
            if not (fault := _fault(both, key, proven)):
                return key, tuple(faults.values())
            faults[frozenset(key)] = f"not by {', '.join(key)}: {fault}"
    return [], tuple(faults.values())


def count_by_found_key(both: Comparison, old: Claims, new: Claims) -> RowDiff:
    """Count the rows that differ, by the key that `find_key` gives."""
    key, unfit = find_key(both, old, new)
    return replace(both.count(key), unfit_keys=unfit)


def given_key(both: Comparison, written: Sequence[str]) -> list[str]:
    """Respell the caller's key as the comparison has it, or raise if it is no key."""
    key = both.named(written)
    for name in key:
        if name in both.ignored:
            raise ConfigError(f"The key column {name!r} can't be ignored. Name another key.")
        if name not in both.pairs:
            advice = did_you_mean(name, both.pairs) or " Name another."
            raise ConfigError(f"The key column {name!r} is not in both releases.{advice}")
    for side, table in enumerate(both.sides if key else ()):
        if not both.is_key(key, side):
            raise ConfigError(
                f"That key repeats or is NULL in {table.label}. Name another, or leave it out."
            )
    return key


def _fault(both: Comparison, key: Sequence[str], proven: Sequence[set[str]]) -> str | None:
    """Word why the rows can't be matched by these columns, if they can't."""
    for name in key:
        if name not in both.pairs:
            return f"{name} is {'ignored' if name in both.ignored else 'not on both sides'}"
    for side in (1, 0):
        if proven[side] != set(key) and not both.is_key(key, side):
            return f"it repeats or is NULL in {both.sides[side].label}"
    return None


def _claimed(old: Claims, new: Claims) -> Iterator[Sequence[str]]:
    """Yield all that may be a key, in the order in which it is tried."""
    parts = [part for side in (new, old) if side.contract for part in parts_of(side.contract)]
    yield from (part.key for part in parts)
    for part in parts:
        yield from ([name] for name, one in part.columns.items() if one.unique and not one.regex)
    for side in (new, old):
        yield from side.provenance.keys or _from_labels(side.provenance)
    yield from (rule.unique or () for part in parts for rule in part.rules)


def _from_labels(provenance: Provenance) -> list[list[str]]:
    """Work out the keys of a marker that lists none, from its node's kind and its tests' labels."""
    tests = provenance.tests
    unique = [found[1] for found in map(_TEST_LABEL.fullmatch, tests) if found]
    unique.sort(key=lambda name: f"not_null({name})" not in tests)
    versions = ["dbt_scd_id"] if provenance.node.startswith("snapshot.") else []
    return [[name] for name in (*versions, *unique)]
