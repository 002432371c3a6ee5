"""RE2 patterns in Java's syntax, with nothing left for the server to interpret its own way."""

from __future__ import annotations

from dataraft_dbt.engines.pattern_tokens import Anchor, Chars, Node, Repeat, parse_pattern
from dataraft_dbt.sql.patterns import to_re2

_WORD = "[0-9A-Z_a-z]"
_ANCHORS = {
    "start": r"\A",
    "end": r"\z",
    "line_start": r"(?:\A|(?<=\n))",
    "line_end": r"(?=\n|\z)",
    "boundary": f"(?:(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD}))",
    "no_boundary": f"(?:(?<={_WORD})(?={_WORD})|(?<!{_WORD})(?!{_WORD}))",
}


def to_java(pattern: str) -> str:
    return _spelled(parse_pattern(to_re2(pattern)))


def _spelled(node: Node) -> str:
    if isinstance(node, Anchor):
        return _ANCHORS[node.place]
    if isinstance(node, Chars):
        return _class(node)
    if isinstance(node, Repeat):
        item = _spelled(node.item)
        item = item if isinstance(node.item, Chars) else f"(?:{item})"
        most = "" if node.most is None else node.most
        return f"{item}{{{node.least},{most}}}" + "?" * (not node.is_greedy and most != node.least)
    branches = "|".join("".join(map(_spelled, branch)) for branch in node.branches)
    return f"({branches})" if node.captures else f"(?:{branches})"


def _class(chars: Chars) -> str:
    is_negated = not chars.ranges or 0 < len(chars.others) < len(chars.ranges)
    spans = [
        _character(low) if low == high else f"{_character(low)}-{_character(high)}"
        for low, high in (chars.others if is_negated else chars.ranges)
    ]
    return f"[{'^' * is_negated}{''.join(spans)}]"


def _character(code: int) -> str:
    return chr(code) if code < 128 and chr(code).isalnum() else rf"\x{{{code:x}}}"
