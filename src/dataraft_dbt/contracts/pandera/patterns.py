"""Python's and polars' regular expressions as RE2 that matches the same texts."""

from __future__ import annotations

import importlib
import re
import sys
import warnings
from typing import Any

_parser = importlib.import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")

_CLASSES = {
    "ascii": {"DIGIT": "0-9", "SPACE": r"\t-\r ", "WORD": "0-9A-Za-z_"},
    "pandas": {"DIGIT": r"\p{Nd}", "SPACE": r"\t-\r\x1c-\x1f\x85\p{Z}", "WORD": r"\p{L}\p{N}_"},
    "polars": {
        "DIGIT": r"\p{Nd}",
        "SPACE": r"\t-\r\x85\p{Z}",
        "WORD": r"\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}\x{200c}\x{200d}\x{24b6}-\x{24e9}"
        r"\x{1f130}-\x{1f149}\x{1f150}-\x{1f169}\x{1f170}-\x{1f189}",
    },
}
# Syntax that Python's parser reads in one way, and the library that matches in another.
_AMBIGUOUS = {
    "pandas": r"\{,\d*\}|\[:\^?[a-z]+:\]",
    "polars": r"\{,\d*\}|\[(?:\\.|[^\]\\])*(?:\[|&&|--|~~)|\\[<>ZN\d]|\(\?[a-z]*[ax#]",
}
# RE2 refuses a larger count, and copies a repeated class: that of all letters is large.
_MAX_COPIES, _MAX_LETTER_CLASSES = 1000, 200


class _InexactError(Exception):
    """RE2 has no pattern that matches exactly the same texts."""


def escape(text: str, special: str = r"\.+*?()|[]{}^$") -> str:
    """Escape a text so that RE2 matches it literally."""

    def one(character: str) -> str:
        if character in special:
            return "\\" + character
        return character if character.isprintable() else rf"\x{{{ord(character):x}}}"

    return "".join(map(one, text))


def as_search(pattern: Any, flavour: str, *, from_start: bool) -> str | None:
    """Give the RE2 search that passes the texts that pandera passes, or None if there is none."""
    text, flags = getattr(pattern, "pattern", pattern), getattr(pattern, "flags", 0)
    if not isinstance(text, str) or re.search(_AMBIGUOUS[flavour], text):
        return None
    if flavour == "polars":
        # pandera drops the flags here, and anchors only the first of several alternatives.
        flags = 0
        if from_start and not text.startswith("^"):
            text = re.sub(r"^(\(\?[a-z]+\))*", r"\g<0>\\A", text)
        from_start = False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = _parser.parse(text, flags)
        body = _Writer(flavour).sequence(tree, tree.state.flags, is_last=True, copies=1)
    except (_InexactError, re.error, RecursionError):
        return None
    if _folds_only_ascii(tree.state.flags):
        return None
    anchor = "^" if from_start and not body.startswith("^") else ""
    return ("(?i)" if tree.state.flags & re.IGNORECASE else "") + anchor + body


def _folds_only_ascii(flags: int) -> bool:
    """Say whether the flags ignore the case of ASCII letters only, which RE2 can't do."""
    return bool(flags & re.IGNORECASE and flags & re.ASCII)


class _Writer:
    """Writes Python's parse tree of a pattern as RE2, or raises `_InexactError`.

    `is_last` says that nothing follows a node. `copies` is the product of the repeat counts around
    it.
    """

    def __init__(self, flavour: str) -> None:
        self._flavour = flavour
        self._letter_classes = 0

    def sequence(self, nodes: Any, flags: int, *, is_last: bool, copies: int) -> str:
        """Write several nodes one after another."""
        return "".join(
            self._node(str(kind), value, flags, is_last and index == len(nodes) - 1, copies)
            for index, (kind, value) in enumerate(nodes)
        )

    def _node(self, kind: str, value: Any, flags: int, is_last: bool, copies: int) -> str:
        """Write one node of the tree."""
        if kind == "LITERAL":
            return escape(chr(value))
        if kind == "NOT_LITERAL":
            return f"[^{_member(value)}]"
        if kind == "ANY":
            return "(?s:.)" if flags & re.DOTALL else "."
        if kind == "IN":
            return self._class(value, flags, copies)
        if kind == "AT":
            return self._anchor(str(value), flags, is_last)
        if kind == "SUBPATTERN":
            _, added, removed, nodes = value
            inner = (flags | added) & ~removed & ~(re.ASCII if added & re.UNICODE else 0)
            # DuckDB's RE2 misses "A" in `a|(?i:a)`, so case is all or nothing.
            if (inner ^ flags) & re.IGNORECASE or _folds_only_ascii(inner):
                raise _InexactError
            return self.sequence(nodes, inner, is_last=is_last, copies=copies)
        if kind == "BRANCH":
            ways = (self.sequence(n, flags, is_last=is_last, copies=copies) for n in value[1])
            return f"(?:{'|'.join(ways)})"
        if kind in ("MAX_REPEAT", "MIN_REPEAT"):  # whether there is a match ignores greed
            return self._repeat(value, flags, copies)
        raise _InexactError

    def _repeat(self, repeat: Any, flags: int, copies: int) -> str:
        """Write a repetition, unless it makes more copies than RE2 allows."""
        least, most, nodes = repeat
        most = "" if most == _parser.MAXREPEAT else most
        copies *= int(most or least or 1)
        if copies > _MAX_COPIES:
            raise _InexactError
        body = self.sequence(nodes, flags, is_last=False, copies=copies)
        if len(nodes) != 1 or str(nodes[0][0]) not in ("LITERAL", "NOT_LITERAL", "ANY", "IN"):
            body = f"(?:{body})"
        count = f"{{{least}}}" if least == most else f"{{{least},{most}}}"
        return body + {"{0,}": "*", "{1,}": "+", "{0,1}": "?"}.get(count, count)

    def _anchor(self, where: str, flags: int, is_last: bool) -> str:
        """Write an anchor, such as `^`, `$` or a word boundary."""
        if where in ("AT_BEGINNING", "AT_END") and flags & re.MULTILINE:
            return "(?m:$)" if where == "AT_END" else "(?m:^)"
        if where.startswith("AT_BEGINNING"):
            return "^"
        if where == "AT_END_STRING" or (where == "AT_END" and self._flavour == "polars"):
            return "$"
        if where == "AT_END" and is_last:
            return r"\n?$"
        if where == "AT_BOUNDARY" and flags & re.ASCII:
            return r"\b"
        raise _InexactError

    def _class(self, items: Any, flags: int, copies: int) -> str:
        """Write a class of characters."""
        classes = _CLASSES["ascii" if flags & re.ASCII else self._flavour]
        is_negated, members, complements = False, "", []
        for kind, value in items:
            if str(kind) == "NEGATE":
                is_negated = True
            elif str(kind) == "LITERAL":
                members += _member(value)
            elif str(kind) == "RANGE":
                members += f"{_member(value[0])}-{_member(value[1])}"
            else:
                named = classes[str(value).rpartition("_")[2]]
                if r"\p{L}" in named:
                    self._letter_classes += copies
                if "_NOT_" in str(value):
                    complements.append(f"[^{named}]")
                else:
                    members += named
        if (is_negated and complements) or self._letter_classes > _MAX_LETTER_CLASSES:
            raise _InexactError
        opening = "[^" if is_negated else "["
        ways = [f"{opening}{members}]", *complements] if members else complements
        return ways[0] if len(ways) == 1 else f"(?:{'|'.join(ways)})"


def _member(code: int) -> str:
    """Escape one character for use inside a class."""
    return escape(chr(code), r"\[]^-")
