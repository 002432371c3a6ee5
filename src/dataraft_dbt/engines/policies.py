"""What engines share to refuse a model that shows different readers different values."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import PublicationRefused

CANT_TELL = "so there is no telling whether it differs by reader"
_NEED_NO_PARENTHESES = ("current_user", "session_user")


def require_no_faults(faults: Iterable[str]) -> None:
    """Refuse the models that the `faults` describe, if there are any."""
    if listed := "; ".join(dict.fromkeys(faults)):
        raise PublicationRefused(
            "access_policy",
            f"{listed}. A release would show all of its readers what the publisher sees. Publish "
            "a table for each audience instead, or leave this model unpublished. If it has earlier "
            "releases, the policy doesn't cover them: retire and prune those that must not be "
            "read.",
        )


def subject(model: Relation | str, read: Relation | str) -> str:
    """Begin a sentence about a model, or about a relation that it reads."""
    return str(model) if read == model else f"{model} reads {read}, which"


def faults_beneath(
    model: Relation, inspect: Callable[[Relation], tuple[list[str], set[Relation]]]
) -> list[str]:
    """Describe the faults of a model, and of all that it reads through any number of views.

    `inspect` gives one relation's faults, each as the end of a sentence, and what that one reads.
    """
    faults, waiting, seen = [], [model], {model}
    while waiting:
        own, reads = inspect(relation := waiting.pop())
        faults += [f"{subject(model, relation)} {fault}" for fault in own]
        waiting += sorted(reads - seen, key=str)
        seen |= reads
    return faults


def calls_in(query: str, dialect: str, functions: Collection[str]) -> list[str]:
    """Describe a view's calls of these functions, each as the end of a sentence about the view."""
    if not any(name in query.lower() for name in functions):
        return []
    from sqlglot import TokenType, tokenize
    from sqlglot.errors import TokenError

    try:
        tokens = tokenize(query, read=dialect)
    except TokenError:
        return [f"has SQL that dataraft can't read, {CANT_TELL}"]
    calls = []
    for token, after in zip(tokens, [*tokens[1:], None], strict=False):
        name, is_quoted = token.text.lower(), query[token.start] in "'\""
        is_bare = name in _NEED_NO_PARENTHESES and not is_quoted
        if name in functions and (is_bare or (after and after.token_type == TokenType.L_PAREN)):
            calls.append(f"calls {name}()")
    return calls
