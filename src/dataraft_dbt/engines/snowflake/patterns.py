"""An RE2 pattern as the POSIX one that a whole text matches if the pattern is found in it."""

from __future__ import annotations

from dataraft_dbt.engines.pattern_tokens import Anchor, Chars, Node, Repeat, parse_pattern
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.patterns import to_re2

_ANCHORS = {"start": "^", "end": "$", "boundary": r"\b", "no_boundary": r"\B"}
_SPECIAL = "[\\^-]"


def to_posix(pattern: str) -> str:
    """Convert an RE2 search to a POSIX pattern for a whole text, to be used with the flag `s`.

    A lazy repeat decides only what is found, and not whether, so it is spelled as a greedy one.
    """
    return f".*{_spelled(parse_pattern(to_re2(pattern)), is_first=True, is_last=True)}.*"


def _spelled(node: Node, *, is_first: bool = False, is_last: bool = False) -> str:
    """Spell one node of a parsed pattern. An anchor is allowed only at the pattern's edge."""
    if isinstance(node, Chars):
        return _bracket(node)
    if isinstance(node, Repeat):
        most = "" if node.most is None else node.most
        return f"({_spelled(node.item)}){{{node.least},{most}}}"
    if isinstance(node, Anchor):
        # These take the line's end with them, so nothing else in the pattern may need it.
        edges = {"line_start": is_first and "(^|\n)", "line_end": is_last and "($|\n)"}
        if found := (_ANCHORS | edges)[node.place]:
            return found
        raise ContractError(
            r"Snowflake has no `^` or `$` for a line in the middle of a pattern. Write \n there."
        )
    branches = (
        "".join(
            _spelled(item, is_first=is_first and not n, is_last=is_last and n == len(items) - 1)
            for n, item in enumerate(items)
        )
        or ".{0}"
        for items in node.branches
    )
    return f"({'|'.join(branches)})"


def _bracket(chars: Chars) -> str:
    """Spell a set of characters.

    POSIX has no escapes in brackets, so each special character goes where it is plain.
    """
    if not (chars.ranges and chars.others):
        return "." if chars.ranges else "(.^)"
    is_negated = chars.ranges[0][0] == 0  # a statement can't hold a NUL
    spans, specials = [], set()
    for low, high in chars.others if is_negated else chars.ranges:
        for code in sorted(code for code in map(ord, _SPECIAL) if low <= code <= high):
            spans.append((low, code - 1))
            specials.add(chr(code))
            low = code + 1
        spans.append((low, high))
    inside = "]" if "]" in specials else ""
    inside += "".join(f"{chr(a)}-{chr(b)}" if b > a else chr(a) for a, b in spans if a <= b)
    inside += "".join(text for text in ("[", "\\\\", "^", "-") if text[0] in specials)
    if inside in ("^", "^-") and not is_negated:
        return r"\^" if inside == "^" else "[-^]"
    return f"[^{inside}]" if is_negated else f"[{inside}]"
