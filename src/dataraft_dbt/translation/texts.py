"""The constructs on text that take more than a template, on any engine."""

from __future__ import annotations

import re
from collections.abc import Callable

from dataraft_dbt.sql.patterns import whole_match
from dataraft_dbt.sql.scratch_duckdb import ask_duckdb
from dataraft_dbt.sql.standard import literal
from dataraft_dbt.sql.types import DataType
from dataraft_dbt.translation.values import Call, Means, Unlisted, Value, kind_of

LEFT_BY_SUBSTR = Means("substr(a, 1, if(b < 0, greatest(length(a) + b, 0), b))")
RIGHT_BY_SUBSTR = Means("substr(a, if(b < 0, 1 - b, greatest(length(a) - b + 1, 1)) + 0 * b)")
_SPACES = " \xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_DIGITS = {"Y": ("year", 4), "m": ("month", 2), "d": ("day", 2), "j": ("dayofyear", 3)}
_DIGITS |= {"H": ("hour", 2), "M": ("minute", 2), "S": ("second", 2)}
_DIGITS |= {"u": ("isodow", 1), "w": ("dayofweek", 1)}
_FORMATS = {
    **{f"%{k}": f"lpad(cast({part}(a) as text), {n}, '0')" for k, (part, n) in _DIGITS.items()},
    "%Y": "if(year(a) > 9999, '' || year(a), lpad(cast(year(a) as text), 4, '0'))",
    "%y": "right('0' || year(a), 2)",
    "%A": "dayname(a)",
    "%a": "left(dayname(a), 3)",
    "%B": "monthname(a)",
    "%b": "left(monthname(a), 3)",
    "%-d": "cast(day(a) as text)",
    "%-m": "cast(month(a) as text)",
    "%f": "lpad(cast(microsecond(a) % 1000000 as text), 6, '0')",
    "%%": "'%'",
}


def trimmed(call: Call) -> str:
    """Spell a trim with no characters given, which removes the spaces that DuckDB removes."""
    return call.means(f"{call.name}(a, '{_SPACES}')")


def recased(call: Call) -> str:
    """Spell `lower` or `upper` so that each letter maps to one letter, as in DuckDB."""
    text = call.sql[0]
    single = "'ß', 'ẞ'" if call.name == "upper" else "'Σİ', 'σi'"  # noqa: RUF001
    value = f"{call.name}(translate({text}, {single}))"
    failure = call.failure(text, f"{call.name} of a ligature has no sure value")
    return f"case when length({value}) <> length({text}) then {failure} else {value} end"


def unless_empty(template: str) -> Callable[[Call], str]:
    """Make a spelling that fills the template, but refuses an empty text as its literal."""

    def spelled(call: Call) -> str:
        if call.arguments[call.parameters.index("'")].constant == "":
            raise Unlisted(f"`{call.name}` with an empty text")
        return call.filled(template)

    return spelled


def joined(template: str) -> Callable[[Call], str]:
    """Make a spelling that fills the template, for a list of texts or integers only."""

    def spelled(call: Call) -> str:
        if [kind_of(kind) for _, kind in call.arguments[0].type.members] not in (["text"], ["int"]):
            raise Unlisted("joining a list of other than texts or integers")
        return call.filled(template)

    return spelled


def reversed_(call: Call) -> str:
    """Spell `reverse`, which raises an error on text with combining marks or other scripts.

    DuckDB keeps a character together with the marks on it, which start at U+0300.
    """
    failure = call.failure(call.sql[0], "reverse of a text beyond Latin letters has no sure value")
    is_unsure = call.dialect.search(call.sql[0], r"[^\x00-\x{2ff}]|\r\n")
    return f"case when {is_unsure} then {failure} else reverse({call.sql[0]}) end"


def like_with_escape(call: Call) -> str:
    """Spell `like` with an escape of the user's, where that must be a plain literal."""
    return f"{call.sql[0]} like {call.sql[1]} escape {call.dialect.literal(call.text(2))}"


def like_in_any_case(call: Call) -> str:
    """Spell `ilike` with a literal pattern and an escape."""
    if call.text(2).lower() != call.text(2).upper():
        raise Unlisted("`ilike` with a letter as its escape")
    [(pattern,)] = ask_duckdb(f"select lower({literal(call.text(1))})")
    return call.means(f"lower(a) like {literal(pattern)} escape {literal(call.text(2))}")


def substring(call: Call) -> str:
    """Spell `substring`, with a negative start or length counted backwards as in DuckDB."""
    text, start, *rest = call.arguments
    length = rest[0] if rest else Value("1000000000", DataType("int"), 10**9)
    if not all(isinstance(n.constant, int) and n.constant > 0 for n in (start, length)):
        at = "(if(b < 0, length(a) + b + 1, b) + (c - abs(c)) // 2)"
        first = f"greatest({at}, 1)"
        count = f"if(c is not null and b is not null, greatest({at} + abs(c) - {first}, 0), null)"
        start, length = (call.value(sql, text, start, length) for sql in (first, count))
    return call.other("text from", text, start, length)


def formatted(call: Call) -> str:
    """Spell `strftime`, as the joined pieces of its format."""
    pieces = re.findall(r"(?s)%-?.?|[^%]+", call.text(1))
    if unknown := [piece for piece in pieces if piece[0] == "%" and piece not in _FORMATS]:
        raise Unlisted(f"`strftime` with {unknown[0]}")
    joined = " || ".join(_FORMATS.get(piece) or literal(piece) for piece in pieces) or "''"
    return call.means(f"if(a is not null, {joined}, null)")


def time_forms(form: str) -> tuple[str, str]:
    """Give two patterns for a time format: texts all engines read, and all that DuckDB might."""
    pieces = re.findall("%?.", form)
    short = r"(\d\d)" if re.search("%.%", form) else r"(\d\d?)"
    usual = (r"(\d{4})" if p == "%Y" else short if p[1:] else f"[{p}]" for p in pieces)
    loose = (r"\d+" if p[1:] else r"[\s\v]*" if p == " " else f"[{p}]" for p in pieces)
    return f"^{''.join(usual)}$", rf"(?i)^[\s\v]*({''.join(loose)}|-?infinity|epoch)[\s\v]*$"


def read_time(call: Call) -> str:
    """Spell `strptime`. A text that only DuckDB might read, such as a short year, raises."""
    form, is_try = call.text(1), call.name.startswith("try")
    fields = re.findall("%.", form)
    is_plain = re.fullmatch(r"%[YmdHMS]([-/.: T]?%[YmdHMS])*", form)
    if not is_plain or len(set(fields)) < len(fields) or "%Y" not in fields:
        raise Unlisted(f"`{call.name}` with the format {form[:40]!r}")
    usual, loose = time_forms(form)
    parts = {"%m": "1", "%d": "1"} | {field: rf"\{n}" for n, field in enumerate(fields, 1)}
    iso = re.sub("%.", lambda field: parts.get(field[0], "0"), "%Y-%m-%d %H:%M:%S")
    text = rf"regexp_replace(regexp_replace(a, '{usual}', '{iso}'), '\b(\d)\b', '0\1', 'g')"
    value = f"cast({text} as timestamp)"
    if is_try:
        value = f"if(regexp_matches({text}, ' (2[4-9]|[3-9])|:[6-9]'), null, try_{value})"
    is_usual, is_odd = (
        call.dialect.search(call.sql[0], p) for p in (usual, loose if is_try else "")
    )
    failure = call.failure(call.sql[0], "a text is not in the usual form of its format")
    return f"case when {is_usual} then {call.means(value)} when {is_odd} then {failure} end"


def matches(call: Call) -> str:
    """Spell `regexp_matches` and `regexp_full_match`."""
    pattern = re2_pattern(call, options=2)
    is_whole = call.name == "regexp_full_match"
    return call.dialect.search(call.sql[0], whole_match(pattern) if is_whole else pattern)


def re2_pattern(call: Call, options: int | None = None) -> str:
    """Give a regexp function's pattern, with the flags of its argument `options` put inside it."""
    text, given = call.text(1), call.text(options) if options else ""
    known = "cilmnpsg" if call.name == "regexp_replace" else "cilmnps"
    if not set(given) <= set(known):
        raise Unlisted(f"a pattern with the options {given!r}")
    if "l" in given:
        text = "".join(rf"\x{{{ord(letter):x}}}" for letter in text)
    flags = "i" if given.rfind("i") > given.rfind("c") else ""
    if given.rfind("s") > max(map(given.rfind, "mnp")):
        flags += "s"
    return f"(?{flags}:{text})"
