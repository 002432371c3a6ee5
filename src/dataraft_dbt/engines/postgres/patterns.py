"""RE2 patterns in PostgreSQL's syntax, with nothing left to its locale or its flags."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import combinations, takewhile

from msgspec.structs import replace

from dataraft_dbt.engines.pattern_tokens import (
    Anchor,
    Chars,
    Flavour,
    Group,
    Node,
    Repeat,
    can_be_empty,
    parse_pattern,
)
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.patterns import to_re2

_MAX_REPEAT = 255


class _Postgres(Flavour):
    """Spells a parsed pattern in PostgreSQL's syntax."""

    anchors = ("^", "$", r"(?<![^\n])", r"(?![^\n])")
    escape = r"\U{:08x}"

    def repeat(self, item: str, node: Repeat) -> str:
        """Spell a repetition, in several runs if its count is above PostgreSQL's limit."""
        least, most = node.least, node.most
        if max(least, most or 0) <= _MAX_REPEAT:
            return super().repeat(item, replace(node, is_greedy=True))
        if re.search(r"\((?!\?)", item):
            raise _lacking(f"a group that repeats over {_MAX_REPEAT} times")
        full, rest = divmod(least, _MAX_REPEAT)
        required = f"{item}{{{_MAX_REPEAT}}}" * full + f"{item}{{{rest}}}"
        return required + (f"{item}*" if most is None else _up_to(item, most - least))


_spelled = _Postgres().spell


def for_testing(pattern: str) -> str:
    """Spell a pattern so that it matches the same texts, though perhaps another part of them."""
    return _spelled(parse_pattern(to_re2(pattern)), captures=False)


def for_extracting(pattern: str, *, may_be_empty: bool = True) -> str:
    """Spell a pattern so that it matches the same part of a text, with the same groups."""
    tree = parse_pattern(to_re2(pattern))
    _require_one_reading(tree, [])
    if not may_be_empty and can_be_empty(tree):
        raise _lacking("a way to match no characters")
    return _spelled(tree, captures=True)


def _up_to(item: str, count: int) -> str:
    """Spell up to `count` copies of an item, where the count may be above PostgreSQL's limit.

    It uses full runs and then a short one, since optional runs in a row are too much for the
    compiler.
    """
    if count <= _MAX_REPEAT:
        return f"{item}{{0,{count}}}"
    longer = f"{item}{{{_MAX_REPEAT}}}{_up_to(item, count - _MAX_REPEAT)}"
    return f"(?:{longer}|{item}{{0,{_MAX_REPEAT - 1}}})"


def _require_one_reading(node: Node, loose: list[Chars]) -> None:
    """Refuse a pattern in which RE2's first way to match can differ from PostgreSQL's longest.

    `loose` is what the repeats just before the node could still take.
    """
    if isinstance(node, Chars) and not any(_overlap(node, other) for other in loose):
        loose.clear()
    elif isinstance(node, Repeat):
        if node.least != node.most and not node.is_greedy:
            raise _lacking("a lazy repeat")
        if node.most != 1 and _holds_a_capture(node.item):
            raise _lacking("a capturing group inside a repeated group")
        if node.least != node.most and not isinstance(node.item, Chars):
            inner: list[Chars] = []
            _require_one_reading(node.item, inner)
            _require_clear_start(node.item, loose + (inner if node.most != 1 else []))
        before = list(loose)
        _require_one_reading(node.item, loose)
        if node.least != node.most:
            loose += _leading([node.item])[:1] + (before if node.least == 0 else [])
    elif isinstance(node, Group):
        for one, other in combinations(map(_leading, node.branches), 2):
            if all(map(_overlap, one, other)):
                raise _lacking("alternatives that start alike")
        if len(node.branches) > 1:
            _require_clear_start(node, loose)
        ends = [list(loose) for _ in node.branches]
        for branch, end in zip(node.branches, ends, strict=True):
            for item in branch:
                _require_one_reading(item, end)
        loose[:] = list({chars for end in ends for chars in end})


def _require_clear_start(node: Node, loose: Sequence[Chars]) -> None:
    """Refuse an optional group that could start with a character of the repeat before it."""
    for branch in node.branches if isinstance(node, Group) else [(node,)]:
        first = _leading(branch)[:1]
        if not first or any(_overlap(first[0], other) for other in loose):
            raise _lacking("an optional group that starts like the repeat before it")


def _leading(nodes: Sequence[Node]) -> list[Chars]:
    """List the characters that every match of these nodes starts with, as far as that is plain."""
    nodes = [node for node in nodes if not isinstance(node, Anchor)]
    found = [n for n in takewhile(lambda n: isinstance(n, Chars), nodes) if isinstance(n, Chars)]
    following = nodes[len(found)] if len(found) < len(nodes) else None
    if isinstance(following, Repeat) and following.least:
        return found + _leading([following.item])
    if isinstance(following, Group):
        firsts = [_leading(branch) for branch in following.branches]
        if len(firsts) == 1:
            return found + firsts[0]
        if all(firsts):
            return [*found, Chars(tuple(sorted(r for first in firsts for r in first[0].ranges)))]
    return found


def _holds_a_capture(node: Node) -> bool:
    """Say whether a node has a capturing group inside it."""
    inside = replace(node, captures=False) if isinstance(node, Group) else node
    return _spelled(inside, captures=True) != _spelled(inside, captures=False)


def _overlap(one: Chars, other: Chars) -> bool:
    """Say whether two sets of characters have one in common."""
    return any(a <= d and c <= b for a, b in one.ranges for c, d in other.ranges)


def _lacking(feature: str) -> ContractError:
    """Word the refusal of a pattern that PostgreSQL would match in another way."""
    return ContractError(
        f"the pattern has {feature}, where PostgreSQL would extract, split or replace another part "
        "of the text than RE2. Rewrite it, or set the contract's `dialect` to postgres."
    )
