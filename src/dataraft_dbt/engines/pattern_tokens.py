r"""An RE2 pattern as a small tree, for engines whose regular expressions mean something else.

Flags, `.`, `\d`, POSIX names, `\p{..}` and case folding are all resolved into ranges of code
points, so an engine needs to spell only ranges, anchors, groups and repeats.
"""

from __future__ import annotations

import functools
import re
import secrets
from typing import Any, Literal

from msgspec import Struct

from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.patterns import to_re2
from dataraft_dbt.sql.scratch_duckdb import ask_duckdb
from dataraft_dbt.sql.standard import literal

Ranges = tuple[tuple[int, int], ...]
Place = Literal["start", "end", "line_start", "line_end", "boundary", "no_boundary"]
LAST_CODE_POINT = 0x10FFFF
MAX_NESTING = 100
_LAST_FOLDED_TO_LATIN = 0x212B  # the angstrom sign


class Chars(Struct, frozen=True):
    """One character out of sorted, inclusive ranges with no surrogates. There may be none."""

    ranges: Ranges

    @property
    def others(self) -> Ranges:
        """The ranges that it doesn't match, which are often fewer."""
        edges = [(-1, -1), *sorted([*self.ranges, (0xD800, 0xDFFF)]), (LAST_CODE_POINT + 1, 0)]
        gaps = [(edges[i][1] + 1, edges[i + 1][0] - 1) for i in range(len(edges) - 1)]
        return tuple((low, high) for low, high in gaps if low <= high)


class Anchor(Struct, frozen=True):
    r"""A pattern's anchor or word boundary. Lines end at `\n` alone, and words are of
    `[0-9A-Za-z_]`.
    """

    place: Place


class Repeat(Struct, frozen=True):
    """An item that is matched from `least` to `most` times. None is no limit."""

    item: Node
    least: int
    most: int | None
    is_greedy: bool


class Group(Struct, frozen=True):
    """Alternatives, each a sequence. The whole pattern is a group that doesn't capture."""

    branches: tuple[tuple[Node, ...], ...]
    captures: bool = False


Node = Chars | Anchor | Repeat | Group

_ESCAPE = r"\\(?:[pPx]\{[^}]*\}|[pP].|x..|[0-7]{1,3}|.)"
_COUNT = r"(?:0|[1-9][0-9]{0,8})"
_CLASS = rf"\[\^?\]?(?:\[:\^?[a-z]+:\]|{_ESCAPE}|[^\]])*\]"
OPAQUE_TOKEN = rf"\\Q.*?(?:\\E|$)|{_CLASS}|{_ESCAPE}"
"""In RE2, the parts of a pattern in which a `|` is only a character."""
BRANCH = r"(?:\C{0})|"
_TOKEN = re.compile(
    rf"""(?P<quoted>\\Q.*?(?:\\E|\Z))
    |(?P<flags>\(\?[imsU-]*[:)])
    |(?P<open>\((?:\?P?<[^>]*>)?)
    |(?P<repeat>(?:[*+?]|\{{{_COUNT}(?:,{_COUNT}?)?\}})\??)
    |{_CLASS}|{_ESCAPE}|.""",
    re.S | re.X,
)
_ANCHORS: dict[str, Place] = {
    "^": "start",
    "$": "end",
    r"\A": "start",
    r"\z": "end",
    r"\b": "boundary",
    r"\B": "no_boundary",
}
_LINE_ANCHORS: dict[str, Place] = {**_ANCHORS, "^": "line_start", "$": "line_end"}
_WORD = "[0-9A-Z_a-z]"
_EDGES = ("start", "end", "line_start", "line_end")
_BOUNDARIES = {
    "boundary": f"(?:(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD}))",
    "no_boundary": f"(?:(?<={_WORD})(?={_WORD})|(?<!{_WORD})(?!{_WORD}))",
}
_REPEATS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


class Flavour:
    """Prints a pattern in another syntax, with nothing left to a locale or to flags.

    A subclass gives `anchors` for the start and end of the text and of a line, and the `escape`
    of a character by its code.
    """

    anchors: tuple[str, str, str, str]
    escape: str

    def spell(self, node: Node, *, captures: bool = True) -> str:
        """Write a node of the tree as a pattern in this flavour."""
        if isinstance(node, Anchor):
            return (dict(zip(_EDGES, self.anchors, strict=True)) | _BOUNDARIES)[node.place]
        if isinstance(node, Chars):
            return self._class(node)
        if isinstance(node, Repeat):
            item = self.spell(node.item, captures=captures)
            return self.repeat(item if isinstance(node.item, Chars) else f"(?:{item})", node)
        body = "|".join("".join(self.spell(n, captures=captures) for n in b) for b in node.branches)
        return f"({body})" if captures and node.captures else f"(?:{body})"

    def repeat(self, item: str, node: Repeat) -> str:
        """Write the repetition of an item that is already spelled."""
        lazy = "" if node.is_greedy or node.most == node.least else "?"
        return f"{item}{{{node.least},{'' if node.most is None else node.most}}}{lazy}"

    def _class(self, chars: Chars) -> str:
        """Write a character class, as its opposite where that is shorter and so cheaper."""
        if not chars.others:
            return "[\\s\\S]"
        is_negated = not chars.ranges or chars.ranges[-1][1] > chars.others[-1][1]
        spans = "".join(
            self._character(low) + (f"-{self._character(high)}" if high > low else "")
            for low, high in (chars.others if is_negated else chars.ranges)
        )
        return f"[^{spans}]" if is_negated else f"[{spans}]"

    def _character(self, code: int) -> str:
        """Spell one character, escaped unless it is an ASCII letter or digit."""
        return chr(code) if code < 128 and chr(code).isalnum() else self.escape.format(code)


def with_branches_apart(pattern: str) -> str:
    """Rewrite a pattern's alternatives so that it avoids a fault in DuckDB's RE2.

    It merges alternatives of one character into a class, and loses the `A` of `a|[aA]` on the way.
    An alternative that ends in an empty repeat is not merged.
    """
    return _TOKEN.sub(lambda token: BRANCH if token[0] == "|" else token[0], pattern)


@functools.lru_cache(maxsize=1024)
def parse_pattern(pattern: str) -> Group:
    """Parse an RE2 pattern into a tree. Raises `ContractError` for whatever RE2 rejects."""
    _ask_re2("select regexp_matches('', $pattern)", pattern)
    tokens = list(_TOKEN.finditer(pattern))[::-1]
    return _group(tokens, frozenset(), 0, captures=False)


def can_be_empty(node: Node) -> bool:
    """Say whether the node can match without taking a character."""
    if isinstance(node, Group):
        return any(all(map(can_be_empty, branch)) for branch in node.branches)
    if isinstance(node, Repeat):
        return not node.least or can_be_empty(node.item)
    return isinstance(node, Anchor)


def _group(tokens: list[re.Match[str]], flags: frozenset[str], depth: int, captures: bool) -> Group:
    """Parse tokens up to the end of the current group. `tokens` is a stack, which loses them."""
    if depth > MAX_NESTING:
        raise ContractError(f"a pattern is nested over {MAX_NESTING} levels deep. Flatten it.")
    branches: list[list[Node]] = [[]]
    while tokens and (text := (token := tokens.pop())[0]) != ")":
        branch, anchors = branches[-1], _LINE_ANCHORS if "m" in flags else _ANCHORS
        if text == "|":
            branches.append([])
        elif token["quoted"]:
            letters = text[2:].removesuffix(r"\E")
            branch += [_chars(rf"\x{{{ord(letter):x}}}", flags) for letter in letters]
        elif token["flags"]:
            added, _, removed = text[2:-1].partition("-")
            changed = flags.union(added).difference(removed)
            if text.endswith(":"):
                branch.append(_group(tokens, changed, depth + 1, captures=False))
            else:
                flags = changed
        elif token["open"]:
            branch.append(_group(tokens, flags, depth + 1, captures=True))
        elif token["repeat"]:
            branch.append(_repeat(branch.pop(), text, flags))
        else:
            branch.append(Anchor(anchors[text]) if text in anchors else _chars(text, flags))
    return Group(tuple(map(tuple, branches)), captures)


def _repeat(item: Node, text: str, flags: frozenset[str]) -> Repeat:
    """Parse a repetition operator, such as `*` or `{2,3}?`, that follows the item."""
    is_greedy = (len(text) > 1 and text.endswith("?")) == ("U" in flags)
    if text[0] in _REPEATS:
        return Repeat(item, *_REPEATS[text[0]], is_greedy)
    bounds = text.strip("{}?").split(",")
    return Repeat(item, int(bounds[0]), int(bounds[-1]) if bounds[-1] else None, is_greedy)


@functools.lru_cache(maxsize=4096)
def _chars(text: str, flags: frozenset[str]) -> Chars:
    """Find the code points that one character, escape or class matches, by asking RE2 itself."""
    if text == r"\C":
        raise ContractError(r"a pattern uses \C, one byte, which only DuckDB has. Use a dot.")
    if len(text) == 1 and text != "." and "i" not in flags:
        return Chars(((ord(text), ord(text)),))
    # Most classes treat all characters past some point alike, and are far quicker to ask about.
    is_small = text.isascii() and not re.search(r"\\[pP]|\\x\{[^}]{3}", text)
    last = _LAST_FOLDED_TO_LATIN + 1 if is_small else LAST_CODE_POINT
    runs = _ask_re2(
        "select unicode(run), unicode(right(run, 1)) from (select "
        f"unnest(regexp_extract_all(letters, $pattern)) as run from {_alphabet(last)}) order by 1",
        f"(?{''.join(flags & {'i', 's'})}:{text})+",
    )
    if is_small and runs and runs[-1][1] == last:
        runs[-1:] = [(runs[-1][0], 0xD7FF), (0xE000, LAST_CODE_POINT)]
    return Chars(tuple(runs))


def _ask_re2(sql: str, pattern: str) -> list[Any]:
    """Run a query about the pattern on DuckDB. A rejected pattern raises `ContractError`."""
    import duckdb

    try:
        return ask_duckdb(sql.replace("$pattern", literal(pattern)))
    except duckdb.Error as error:
        cause = str(error).partition("Error: ")[2].splitlines()[0]
        raise ContractError(f"{pattern[:200]!r} is not an RE2 pattern: {cause}. Fix it.") from None


@functools.cache
def _alphabet(last: int) -> str:
    """Create a table of all characters up to `last`, less the surrogates, and give its name."""
    name = f"alphabet_{secrets.token_hex(4)}"  # two threads may get here at once
    ask_duckdb(
        f"create table {name} as select string_agg(chr(range::int), '') as letters "
        f"from range({last + 1}) where range not between {0xD800} and {0xDFFF} "
        f"group by range < {0xD800}"
    )
    return name


class _Java(Flavour):
    """Spells a parsed pattern in Java's syntax."""

    anchors = (r"\A", r"\z", r"(?:\A|(?<=\n))", r"(?=\n|\z)")
    escape = r"\x{{{:x}}}"


def to_java(pattern: str) -> str:
    """Convert an RE2 pattern to one in Java's syntax that matches the same texts."""
    return _Java().spell(parse_pattern(to_re2(pattern)))
