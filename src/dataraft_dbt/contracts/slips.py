"""Valid YAML that doesn't say what its writer meant, and so would weaken a check unnoticed."""

from __future__ import annotations

from dataraft_dbt.documents.yaml_text import CURLY_QUOTES, INVISIBLE, Document, Scalar

# The keys of every format, by what they hold.
_SQL = {"check", "query", "measure"}
_FORBIDDEN = {"excluded", "missingValues", "notin", "forbidden_values"}
_LISTS = {*_FORBIDDEN, "values", "validValues", "enum", "isin", "allowed_values"}
_COMPARED = {
    *_LISTS,
    *("min", "max", "above", "below", "minimum", "maximum", "pattern", "search"),
    *("value", "eq", "ne", "equal_to", "not_equal_to", "unique_values_eq", "string"),
    *("str_matches", "str_contains", "str_startswith", "str_endswith"),
}
_FOLDED_AT = 80
_FREE_FORM = {"customProperties", "metadata", "implementation", "servers"}


def refuse_slips(document: Document) -> None:
    for at, scalar in document.scalars.items():
        key = next((step for step in reversed(at) if isinstance(step, str)), "")
        if key == "value" and not _FREE_FORM.isdisjoint(at):
            continue
        if slip := _slip(key, scalar, is_item=bool(at) and at[-1] != key):
            raise document.error(at, slip)


def _slip(key: str, scalar: Scalar, *, is_item: bool) -> str | None:
    text = scalar.text
    if key in _SQL and (comment := _swallowing_comment(scalar)):
        return (
            f"YAML joins these lines, so the comment {comment[:60]!r} hides the SQL after it. "
            f"Write `{key}: |`, which keeps the lines apart."
        )
    if key not in _COMPARED or not scalar.is_plain:
        return None
    if text.startswith(CURLY_QUOTES) or (is_item and text.endswith(CURLY_QUOTES)):
        return (
            f"{text[:60]} has a curly quote, which YAML takes as part of the value. "
            "Use straight quotes, around the curly ones if those are meant."
        )
    if INVISIBLE.search(text):
        return f"{text[:60]!r} has a no-break or invisible space. Retype it, or quote the value."
    if key in _LISTS and is_item and not text:
        return f"an item of {key!r} is blank. Remove it, or quote a value that starts with #."
    if key in _FORBIDDEN and not is_item and len(text.split()) > 1:
        return f"{text[:60]!r} reads as one value. Write a list as [a, b], or quote the one value."
    # Programs fold a line that is too long. Where a value is forbidden, we can't rely on that.
    first, *more = scalar.typed.splitlines() or [""]
    if more and (key in _FORBIDDEN or scalar.column + len(first) < _FOLDED_AT):
        return (
            f"YAML joins these lines into the one value {text[:60]!r}. Put a comma between "
            "values in [ ], line up the dashes of a list, or quote the one value."
        )
    return None


def _swallowing_comment(scalar: Scalar) -> str | None:
    """A comment in the SQL that runs on past the line on which it was typed."""
    spells_its_breaks = scalar.typed.startswith('"') and "\\n" in scalar.typed
    if "--" not in scalar.text or "\n" not in scalar.typed or spells_its_breaks:
        return None
    from sqlglot import tokenize
    from sqlglot.errors import SqlglotError

    try:
        comments = [comment for token in tokenize(scalar.text) for comment in token.comments]
    except SqlglotError:
        return None  # parsing reports it
    unquoted = str.maketrans("", "", "'\"\\")  # YAML's own quoting changes these
    typed = scalar.typed.translate(unquoted)
    for comment in (f"--{comment}".rstrip() for comment in comments):
        if comment in scalar.text and comment.translate(unquoted) not in typed:
            return comment
    return None
