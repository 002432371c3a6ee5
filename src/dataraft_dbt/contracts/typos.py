"""Valid YAML that isn't what its writer meant: another tool's format, or a slip in a check."""

from __future__ import annotations

from dataraft_dbt.documents.yaml_text import CURLY_QUOTES, INVISIBLE, Document, Scalar

_DRAFT = "Start a contract with `dataraft contract draft MODEL`, and write its checks there."


def refuse_foreign(document: Document) -> None:
    """Refuse a file of another tool's format, and say how to convert it."""
    keys = set(document.data) if isinstance(document.data, dict) else set()
    if found := _recognised(keys):
        name, remedy = found
        raise document.error((), f"this is {name}, which can't be read as a contract. {remedy}")
    dtypes = [at for at in document.lines if at[:1] == ("columns",) and at[2:] == ("dtype",)]
    if dtypes and not keys & {"schema_type", "api"}:
        advice = "Write `type`, or for a pandera schema add the line `schema_type: dataframe`."
        raise document.error(dtypes[0], f"`dtype` is pandera's key. {advice}")


def _recognised(keys: set[str]) -> tuple[str, str] | None:
    """Name the foreign format that has these top-level keys, with a remedy, or give None."""
    if "apiVersion" in keys:
        return None
    if "dataContractSpecification" in keys or keys >= {"info", "models"}:
        return (
            "a Data Contract Specification file",
            "Convert it to ODCS with datacontract-cli 1.x: "
            "`datacontract export odcs FILE --output contract.odcs.yaml`.",
        )
    if any(key.startswith(("checks for ", "for each ")) for key in keys):
        return "a file of Soda checks (SodaCL)", _DRAFT
    if "dataset" in keys and keys & {"columns", "checks"} and "template_version" not in keys:
        return "a Soda data contract", _DRAFT
    if keys & {"models", "seeds", "snapshots", "sources"} and "columns" not in keys:
        return (
            "a dbt properties file",
            "Give `dbt` as the contract, or convert it: `dataraft contract convert dbt:MODEL`.",
        )
    if "expectations" in keys:
        return "a Great Expectations suite", _DRAFT
    if "$schema" in keys or keys >= {"type", "properties"}:
        return "a JSON Schema", _DRAFT
    return None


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
    """Refuse the first value in the file that YAML reads otherwise than its writer meant."""
    for at, scalar in document.scalars.items():
        key = next((step for step in reversed(at) if isinstance(step, str)), "")
        if key == "value" and not _FREE_FORM.isdisjoint(at):
            continue
        if slip := _slip(key, scalar, is_item=bool(at) and at[-1] != key):
            raise document.error(at, slip)


def _slip(key: str, scalar: Scalar, *, is_item: bool) -> str | None:
    """Word the likely slip in one value, or give None."""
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
    """Find a SQL comment that hides the next line, because YAML has joined the lines."""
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
