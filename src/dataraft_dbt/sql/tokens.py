"""Parsing a user's SQL from sqlglot's tokens, mended where sqlglot would overlook a column."""

from __future__ import annotations

from typing import Any

from sqlglot import TokenType, exp, tokenize
from sqlglot.errors import TokenError

BEFORE_A_TYPE = (TokenType.DCOLON, TokenType.ALIAS)
_MASK = "\0"  # ends a name while it is parsed
_ENDS_A_FACTOR = (TokenType.R_PAREN, TokenType.NUMBER, TokenType.IDENTIFIER, TokenType.VAR)


def has_wildcard(sql: str, dialect: str) -> bool:
    """Say whether the SQL has a `*` that is neither plainly a product's nor that of `count(*)`."""
    try:
        tokens = tokenize(sql, read=dialect)
    except TokenError:
        return True
    return any(
        token.token_type == TokenType.STAR
        and tokens[place - 1].token_type not in _ENDS_A_FACTOR
        and [near.text.lower() for near in tokens[place - 2 : place + 2]] != ["count", *"(*)"]
        for place, token in enumerate(tokens)
    )


def parse_tokens(parser: Any, tokens: list[Any], text: str) -> list[Any]:
    """Parse tokens into statements, with `text[1]` and `list[1]` read as columns' items.

    Left alone, sqlglot takes the first for a type, and the second for a list.
    """
    kinds = [None, *(token.token_type for token in tokens), None, None]
    is_masked = False
    for token, before, after, inside in zip(tokens, kinds, kinds[2:], kinds[3:], strict=False):
        is_subscripted = after == TokenType.L_BRACKET and inside != TokenType.R_BRACKET
        if not is_subscripted or before in BEFORE_A_TYPE:
            continue
        if token.token_type == TokenType.ARRAY and before != TokenType.DOT:
            continue
        if token.token_type in parser.TYPE_TOKENS:
            token.token_type = TokenType.VAR
        is_name = token.token_type in (TokenType.VAR, TokenType.IDENTIFIER)
        if is_name and token.text.lower() in ("array", "list", "map"):
            token.text, is_masked = token.text + _MASK, True
    trees = list(filter(None, parser.parse(tokens, text)))
    for tree in trees if is_masked else ():
        for name in tree.find_all(exp.Identifier):
            name.set("this", name.name.removesuffix(_MASK))
    return trees
