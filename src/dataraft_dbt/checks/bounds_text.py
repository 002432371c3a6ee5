"""What a failed check asked for, in words. They come from the contract, never from the data."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from dataraft_dbt.checks.probe import Finding, Probe
from dataraft_dbt.checks.samples import may_quote
from dataraft_dbt.checks.subject import Subject
from dataraft_dbt.contracts.model import BOUNDS, LIMITS, DbtTest, Rule
from dataraft_dbt.display import at_most

_MOST_ITEMS, _MOST_CHARACTERS = 10, 120
_PHRASES = {
    "min": "be at least",
    "max": "be at most",
    "above": "be above",
    "below": "be below",
    "values": "be one of",
    "excluded": "be none of",
    "pattern": "match",
    "search": "contain a match of",
    "length": "have a length of",
    "multiple_of": "be a multiple of",
}


def stating(probe: Probe, bound: Callable[[], str]) -> Probe:
    """Wrap a probe so that a failure's detail states the bound, which is worded only then."""

    def judge(*values: Any) -> Finding:
        finding = probe.judge(*values)
        if finding.status not in ("failed", "warned"):
            return finding
        return replace(finding, detail="; ".join(filter(None, [finding.detail, bound()])))

    return replace(probe, judge=judge)


def of_limits(subject: Subject, column: str, limits: Mapping[str, Any]) -> str:
    """Word what some limits demand of a column's values."""
    return _must(list(_limits(subject, column, limits)))


def of_values(subject: Subject, rule: Rule) -> str:
    """Word what a rule demands of a column's values, or of the values inside them."""
    column = subject.this.field(rule.column or "").name
    demands = [f"be {rule.type}"] if rule.type else []
    if not rule.nullable:
        demands.append("not be NULL")
    demands += ["hold no item twice"] if rule.unique_items else []
    return _must([*demands, *_limits(subject, column, {k: getattr(rule, k) for k in LIMITS})])


def of_rule(subject: Subject, rule: Rule, probe: Probe) -> str:
    """Word what a rule demands, and its tolerance.

    A measure, a reference and a share of NULLs state their own bound, so they add nothing here.
    """
    said = []
    if rule.column:
        said.append(f"{'.'.join([rule.column, *(rule.path or ())])} {of_values(subject, rule)}")
    elif rule.unique:
        said.append(f"({', '.join(rule.unique)}) must be unique")
    elif rule.check and rule._code is None and may_quote(subject, probe):
        said.append(f"must hold: {_cut(' '.join(rule.check.split()))}")
    elif isinstance(test := rule._code, DbtTest):
        # Its arguments stay out, as dbt may have rendered secrets into them.
        ifs = {"warn_if": test.warn_if, "error_if": test.error_if}
        said += [f"{key} is {_cut(value)}" for key, value in ifs.items() if value != "!= 0"]
    if rule.tolerate is not None:
        said.append(f"the tolerance is {rule.tolerate}")
    return "; ".join(said)


def _must(demands: list[str]) -> str:
    """Join demands into one phrase that starts with "must"."""
    return f"must {' and '.join(demands)}" if demands else ""


def _limits(subject: Subject, column: str, limits: Mapping[str, Any]) -> Iterator[str]:
    """Yield a phrase for each limit that is set. A sensitive column's bounds are not shown."""
    for key, limit in limits.items():
        if limit is None:
            continue
        # Evidence reaches notifications, and such a limit is made of the column's values.
        if key in BOUNDS and column.lower() in subject.this.sensitive:
            yield f"keep to its `{key}` (not shown for a sensitive column)"
        else:
            yield f"{_PHRASES[key]} {_spelled(key, limit)}"


def _spelled(key: str, limit: Any) -> str:
    """Spell a limit's value for a message, shortened if it is long."""
    if key == "length":
        ends = {"at least": limit.min, "at most": limit.max}
        return " and ".join(f"{words} {end}" for words, end in ends.items() if end is not None)
    if key not in ("values", "excluded"):
        return _cut(str(limit))
    items = at_most(_MOST_ITEMS, [_cut(repr(item)) for item in limit], "and {} more")
    return f"[{', '.join(items)}]"


def _cut(text: str) -> str:
    """Shorten a text to `_MOST_CHARACTERS`."""
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."
