"""Regular expressions in contracts. They have RE2's syntax and meaning on every engine."""

from __future__ import annotations

import re
import warnings

_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[pPx]\{[^}]*\}|Q.*?(?:\\E|$)|.)", re.S)
_CLASS = re.compile(r"\[\^?\]?(?:\[:\^?\w+:\]|[^\]])*\]")
_LACKING = {
    r"\(\?<?[=!]": "a lookahead or lookbehind",
    r"\x00|\(\?P=": "a backreference",
    r"\(\?>|(?<![(])[*+?]\+": "an atomic group or possessive repeat",
    r"\{,\d+\}": "a repeat with no lower bound (write {0,n})",
}


def to_re2(pattern: str) -> str:
    r"""Respell the escapes that people bring from Python and JavaScript: `\Z` and `\u00e9`."""

    def respell(found: re.Match[str]) -> str:
        body = found[1]
        if body[0] in "uU" and len(body) > 1:
            return rf"\x{{{body[1:]}}}"
        return r"\z" if body == "Z" else found[0]

    return _ESCAPE.sub(respell, pattern)


def whole_match(pattern: str) -> str:
    """Anchor a pattern so that it must match the whole text."""
    return rf"\A(?:{pattern})\z"


def pattern_fault(pattern: str) -> str | None:
    """Say why a pattern can't be used, as the end of a sentence about it, or give None."""
    plain = _ESCAPE.sub(lambda found: "\0" if found[1] in "123456789" else "e", pattern)
    outline = _CLASS.sub("c", plain)
    for feature, name in _LACKING.items():
        if re.search(feature, outline):
            return f"uses {name}, which RE2 lacks. Rewrite it, or split it into two rules."
    # With escapes, classes and flags out of the way, Python and RE2 agree on what is well formed.
    outline = re.sub(r"\(\?[imsU-]+\)", "", re.sub(r"\(\?(P?<\w+>|[imsU-]+:)", "(", outline))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            re.compile(outline)
    except (re.error, RecursionError, OverflowError) as error:
        return f"is not a regular expression: {getattr(error, 'msg', 'it is too large')}. Fix it."
    return None
