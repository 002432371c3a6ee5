"""What changed between two contracts, and whether it breaks consumers."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from functools import cache, partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from dataraft_dbt.contracts.combination import Combined, parts_of, summed_up
from dataraft_dbt.contracts.model import BOUNDS, LIMITS, Column, Contract, to_data
from dataraft_dbt.contracts.quantities import change_limit, duration
from dataraft_dbt.contracts.sensitivity import Marks, without_labels
from dataraft_dbt.sql.dialect import Dialect
from dataraft_dbt.sql.text import folded
from dataraft_dbt.sql.type_widening import widens
from dataraft_dbt.sql.types import Field, declared_types


class ContractDiff(Struct, frozen=True, kw_only=True):
    """The changes between two contracts, each as a sentence.

    Attributes:
        breaking: Those that can break a consumer, such as a column that was removed.
        loosened: Those that let more data pass, such as a wider range.
        other: All the rest, such as a new column.
        major_version_rose: The new contract has a higher major version, which allows a break.
    """

    breaking: tuple[str, ...] = ()
    loosened: tuple[str, ...] = ()
    other: tuple[str, ...] = ()
    major_version_rose: bool = False

    @property
    def blocks(self) -> bool:
        """Whether a change breaks consumers, and no new major version announces it."""
        return bool(self.breaking) and not self.major_version_rose

    def sentences(self) -> list[str]:
        """List all the changes, the gravest first, with a label on those that break or loosen."""
        labelled = [f"breaking: {change}" for change in self.breaking]
        return [*labelled, *(f"loosened: {change}" for change in self.loosened), *self.other]


def compare_contracts(
    old: Contract, new: Contract | None, *, marks: Callable[[], Marks] = Marks
) -> ContractDiff:
    """Find what changed from one contract to the next, and whether it breaks consumers.

    Args:
        old: The contract that consumers rely on.
        new: Its successor, or None if the contract was dropped.
        marks: For dataraft's own use: finds sensitive columns that neither contract marks.
    """
    if new is None:
        return ContractDiff(breaking=("the contract was dropped",))
    hidden = cache(lambda: marks() | Marks.of(old) | Marks.of(new))
    if isinstance(old, Combined) or isinstance(new, Combined):
        before, after = (summed_up(parts_of(contract)).parts for contract in (old, new))
        return _compare_lists(before, after, hidden)
    return _compare(old, new, hidden)


def _compare(old: Contract, new: Contract, marks: Callable[[], Marks]) -> ContractDiff:
    """Compare two single contracts."""
    found: dict[str, list[str]] = {"breaking": [], "loosened": [], "other": []}
    for weight, sentence in [*_column_changes(old, new, marks), *_table_changes(old, new)]:
        found[weight].append(sentence)
    return ContractDiff(
        breaking=tuple(found["breaking"]),
        loosened=tuple(found["loosened"]),
        other=tuple(found["other"]),
        major_version_rose=_major(new.version) > _major(old.version),
    )


def _compare_lists(
    old: Sequence[Contract], new: Sequence[Contract], marks: Callable[[], Marks]
) -> ContractDiff:
    """Compare two lists of contracts. A promise is kept as long as any of them makes it."""
    before, after = ([to_data(part) for part in parts] for parts in (old, new))
    kept = [part for part in old if to_data(part) in after]
    gone = [part for part in old if to_data(part) not in after]
    come = [part for part in new if to_data(part) not in before]
    compare = partial(_compare, marks=marks)
    heirs = [summed_up([part, *new]) for part in come or new]
    losses = [
        min((compare(part, h) for h in heirs), key=lambda d: (len(d.breaking), len(d.loosened)))
        for part in gone
    ]
    breakers = [part for part, loss in zip(gone, losses, strict=True) if loss.breaking]
    return ContractDiff(
        breaking=tuple(dict.fromkeys(change for loss in losses for change in loss.breaking)),
        loosened=tuple(dict.fromkeys(change for loss in losses for change in loss.loosened)),
        other=compare(summed_up(gone + kept), summed_up(come + kept)).other,
        major_version_rose=_versions_rose(old, new, breakers),
    )


def _versions_rose(
    old: Sequence[Contract], new: Sequence[Contract], breakers: Sequence[Contract]
) -> bool:
    """Say whether a major version rose for each of the contracts that break a promise.

    A contract with a version answers for its own breaks. Any rise covers those that have none.
    """
    lasting = {part.id for part in old} & {part.id for part in new}

    def edition(part: Contract) -> tuple[str | None, int]:
        return part.id if part.id in lasting else None, _major(part.version)

    before, after = Counter(map(edition, old)), Counter(map(edition, new))
    ended, begun = before - after, after - before
    rose = any(name == same and now > was for name, was in ended for same, now in begun)
    return rose and all(edition(part) in ended for part in breakers if part.version)


def promises_kept(contract: Contract, warned: Container[str]) -> Contract:
    """Give the contract without the declarations whose checks only `warned`.

    No consumer can have relied on those.
    """
    if isinstance(contract, Combined):
        return summed_up([promises_kept(part, warned) for part in contract.parts])
    columns = dict(contract.columns)
    for name, column in contract.columns.items():
        is_absent = f"{name}.exists" in warned
        columns[name] = replace(
            column,
            required=column.required and not is_absent,
            type=None if is_absent or f"{name}.type" in warned else column.type,
            nullable=column.nullable or is_absent or f"{name}.not_null" in warned,
        )
    return replace(contract, columns=columns, key=() if "key" in warned else contract.key)


def lost_or_retyped(
    old: Sequence[Field], new: Sequence[Field], dialect: Dialect, *, only_losses: bool = False
) -> dict[str, str]:
    """Give a sentence for each column of a table that is gone or has another type.

    `only_losses` leaves out those whose new type holds every value of the old one.
    """
    now = {folded(field.name): field for field in new}
    exact = {field.name: field for field in new}
    changes = {}
    for field in old:
        alike = None if dialect.is_case_sensitive else now.get(folded(field.name))
        if (same := exact.get(field.name) or alike) is None:
            changes[field.name] = f"column {field.name} is gone"
            continue
        was, kind = dialect.stored_type(field), dialect.stored_type(same)
        if was != kind and not (only_losses and widens(was, kind)):
            changes[field.name] = f"column {field.name} went from {field.type} to {same.type}"
    return changes


def with_lost_columns(changes: ContractDiff, losses: Mapping[str, str]) -> ContractDiff:
    """Add a table's lost and narrowed columns to the breaking changes, unless those name them."""
    said = [folded(sentence) for sentence in changes.breaking]
    unsaid = [
        sentence
        for name, sentence in losses.items()
        if not any(
            one.startswith((f"column {folded(name)} was removed", f"column {folded(name)} changed"))
            for one in said
        )
    ]
    return replace(changes, breaking=(*changes.breaking, *unsaid))


def _major(version: str | None) -> int:
    """Give the first number in a version, or 0."""
    found = re.search(r"\d{1,18}", version or "")
    return int(found[0]) if found else 0


def _column_changes(
    old: Contract, new: Contract, marks: Callable[[], Marks]
) -> Iterator[tuple[str, str]]:
    """Yield each change to the declared columns, as its weight and a sentence."""
    now = {folded(name): (name, column) for name, column in new.columns.items()}
    for name, before in old.columns.items():
        if folded(name) not in now:
            is_promised = before.required or not _allows_null(old, name, before)
            change = "was removed" if is_promised else "is no longer declared"
            yield "breaking" if is_promised else "loosened", f"column {name} {change}"
            continue
        _, after = now.pop(folded(name))
        if before.required and not after.required:
            yield "breaking", f"column {name} may now be absent"
        was, allows = _allows_null(old, name, before), _allows_null(new, name, after)
        if was != allows:
            change = "was made nullable" if allows else "is no longer nullable"
            yield "breaking" if allows else "other", f"column {name} {change}"
        if weight := _type_change(before.type, old.dialect, after.type, new.dialect):
            types = f"from {before.type or 'any type'} to {after.type or 'any type'}"
            types = without_labels(types) if marks().hides(name) else types
            yield weight, f"column {name} changed {types}"
        for key in (*LIMITS, "coerce", "unique", "nulls_collide", "nan", "references", "sensitive"):
            label = f"{name}.{key}"
            for weight, sentence in _setting(label, getattr(before, key), getattr(after, key)):
                # The sentence reaches notifications, and such a limit holds the column's values.
                is_secret = key in BOUNDS and marks().hides(name)
                yield weight, f"{label} changed" if is_secret else sentence
    for name, _ in now.values():
        yield "other", f"column {name} was added"


def _allows_null(contract: Contract, name: str, column: Column) -> bool:
    """Say whether a contract lets a column be NULL, going by its key and its rules too."""
    forbidden = [*contract.key]
    for rule in contract.rules:
        if rule.severity == "error" and not rule.tolerate and not rule.path:
            forbidden += filter(None, [rule.not_null, None if rule.nullable else rule.column])
    return column.nullable and folded(name) not in map(folded, forbidden)


def _joint_keys(contract: Contract) -> set[frozenset[str]]:
    """Give the sets of columns that rules make unique with NULLs included, as pandera's key."""
    rules = [r for r in contract.rules if r.nulls_collide and r.severity == "error"]
    return {frozenset(map(folded, rule.unique or ())) for rule in rules}


def _type_change(old: str | None, old_dialect: str, new: str | None, dialect: str) -> str | None:
    """Weigh a change of a declared type as `breaking` or `other`, or give None for no change."""
    if old is None or new is None:
        return None if old == new else "other" if old is None else "breaking"
    before, after = declared_types(old, old_dialect), declared_types(new, dialect)
    if set(before) == set(after):
        return None
    if all(any(widens(one, other) for other in after) for one in before):
        return "loosened"
    is_one_of_them = all(
        any(widens(one, other) and widens(other, one) for one in before) for other in after
    )
    return "other" if is_one_of_them else "breaking"


def _table_changes(old: Contract, new: Contract) -> Iterator[tuple[str, str]]:
    """Yield each change to the key, the table's settings and the rules, with its weight."""
    if set(map(folded, old.key)) != set(map(folded, new.key)):
        was, now = (f"({', '.join(key)})" if key else "none" for key in (old.key, new.key))
        yield "breaking" if old.key else "other", f"the key changed from {was} to {now}"
    for lost in _joint_keys(old) - _joint_keys(new) - {frozenset(map(folded, new.key))}:
        yield "breaking", f"the key ({', '.join(sorted(lost))}) was removed"
    for key in ("extra_columns", "ordered"):
        yield from _setting(key, getattr(old, key), getattr(new, key))
    ages = [f and (f.column, duration(f.max_age)) for f in (old.freshness, new.freshness)]
    if ages[0] != ages[1]:  # 48h is 2d
        yield from _setting("freshness", old.freshness, new.freshness)
    for key in ("min", "max", "max_change"):
        yield from _setting(f"rows.{key}", getattr(old.rows, key), getattr(new.rows, key))
    rules = {rule.name: to_data(rule) | {"description": None} for rule in new.rules}
    for rule in old.rules:
        after = rules.pop(rule.name, None)
        if after != to_data(rule) | {"description": None}:
            # Whether one SQL rule implies another can't be decided, so a change may be a loss.
            yield "loosened", f"rule {rule.name} was {'changed' if after else 'removed'}"
    for name in rules:
        yield "other", f"rule {name} was added"


def _setting(name: str, old: Any, new: Any) -> Iterator[tuple[str, str]]:
    """Yield the change of one setting, if any, as `loosened` unless it demands more."""
    if to_data(old) != to_data(new):
        was, now = ("unset" if value is None else to_data(value) for value in (old, new))
        is_tighter = _is_tighter(name.rpartition(".")[2], old, new)
        yield "other" if is_tighter else "loosened", f"{name} changed from {was} to {now}"


def _is_tighter(key: str, old: Any, new: Any) -> bool:
    """Say whether a setting's new value demands at least as much as its old one."""
    if old is None or new is None:
        return old is None
    if key in ("values", "excluded"):
        return set(new) <= set(old) if key == "values" else set(new) >= set(old)
    if key == "length":
        return all(
            getattr(old, end) == getattr(new, end)
            or _is_tighter(end, getattr(old, end), getattr(new, end))
            for end in ("min", "max")
        )
    if key == "coerce":
        return not new
    if key == "freshness":
        return bool(old.column == new.column and duration(new.max_age) <= duration(old.max_age))
    if key == "max_change":
        was, now = change_limit(old), change_limit(new)
        if was is None or now is None:  # each passes some changes that the other blocks
            return False
        return was.is_share == now.is_share and now.amount <= was.amount
    if key in ("min", "above", "max", "below"):
        try:
            has_risen = Decimal(str(new)) > Decimal(str(old))
        except InvalidOperation:
            has_risen = str(new) > str(old)
        return has_risen == (key in ("min", "above"))
    return new is True or (key, new) in (("extra_columns", "forbid"), ("nan", "invalid"))
