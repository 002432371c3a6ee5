"""A user's SQL for DuckDB, with each pattern made safe from a fault in its regular expressions.

`with_branches_apart` describes the fault. The rest of the SQL must stay as it was written, so the
patterns are found among its tokens.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from sqlglot import Parser, TokenType, tokenize

from dataraft_dbt.engines.pattern_tokens import BRANCH, OPAQUE_TOKEN, with_branches_apart
from dataraft_dbt.errors import ContractError
from dataraft_dbt.sql.standard import literal

# Each takes a text and then a pattern. The number is the place of its options, from 0.
_FUNCTIONS = {
    **dict.fromkeys(("regexp_matches", "regexp_full_match", "regexp_split_to_array"), 2),
    **dict.fromkeys(("regexp_split_to_table", "str_split_regex", "string_split_regex"), 2),
    **dict.fromkeys(("regexp_extract", "regexp_extract_all", "regexp_replace"), 3),
}
_OPERATORS = ("~", "~*", "!~", "!~*")
_SCHEMAS = ("main", "system", "pg_catalog")
_QUOTED = (TokenType.STRING, TokenType.IDENTIFIER, TokenType.BYTE_STRING, TokenType.HEREDOC_STRING)
_OPENING = (TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE, TokenType.CASE)
_CLOSING = (TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE, TokenType.END)
_JOINING = (TokenType.DOT, TokenType.DCOLON, TokenType.DPIPE, TokenType.ARROW, TokenType.DARROW)
_ENDS_A_VALUE = {*_QUOTED, *_CLOSING, *Parser.ID_VAR_TOKENS, TokenType.NULL} - {TokenType.CASE}
_NAMING = (TokenType.COLON_EQ, TokenType.FARROW)


class _Pattern(NamedTuple):
    """The indexes of the tokens of a pattern, and of its options if it has any."""

    tokens: range
    options: range = range(0)


def with_safe_patterns(sql: str) -> str:
    """Rewrite each regular expression in some SQL so that DuckDB's fault can't affect it."""
    text = _Text(sql)
    pieces, done = [], 0
    for pattern in sorted(text.patterns(), key=lambda found: found.tokens.start):
        start, end = text.span(pattern.tokens)
        if start >= done:  # else it is inside another, and was made safe with that
            pieces += [sql[done:start], text.safe(pattern)]
            done = end
    return "".join(pieces) + sql[done:]


class _Text:
    """A user's SQL as tokens, in which the patterns are found."""

    def __init__(self, sql: str) -> None:
        self._sql, self._tokens = sql, tokenize(sql, read="duckdb")

    def patterns(self) -> Iterator[_Pattern]:
        """Yield the pattern of each regexp function and matching operator."""
        for at, token in enumerate(self._tokens):
            if token.text.lower() in _FUNCTIONS and self._kind(at + 1) == TokenType.L_PAREN:
                yield from self._in_call(at)
            elif token.token_type == TokenType.SIMILAR_TO or self._is_match_operator(at):
                yield _Pattern(self._operand(at + 1))

    def span(self, tokens: range) -> tuple[int, int]:
        """Give where in the SQL some tokens start and end."""
        return self._tokens[tokens[0]].start, self._tokens[tokens[-1]].end + 1

    def safe(self, pattern: _Pattern) -> str:
        """Give the SQL of a pattern in its safe form. One with the option `l` is left as plain
        text.
        """
        written = with_safe_patterns(self._written(pattern.tokens))
        text = self._constant(pattern.tokens)
        options = self._constant(pattern.options) if pattern.options else ""
        if (text is not None and "|" not in text) or "l" in (options or ""):
            return written
        if text is not None and options is not None:
            return literal(with_branches_apart(text))
        tokens = f"regexp_extract_all({written}, {literal(f'(?s){OPAQUE_TOKEN}|.')})"
        apart = f"list_transform({tokens}, lambda t: if(t = '|', {literal(BRANCH)}, t))"
        has_branches = f"contains({written}, '|')"
        if options is None:
            has_branches += f" and not contains({self._written(pattern.options)}, 'l')"
        joined = f"list_aggregate({apart}, 'string_agg', '')"
        return f"(case when {has_branches} then {joined} else {written} end)"

    def _in_call(self, at: int) -> Iterator[_Pattern]:
        """Yield the pattern among the arguments of the function that is named at this index."""
        name = self._tokens[at].text.lower()
        is_method = self._kind(at - 1) == TokenType.DOT and not (
            self._kind(at - 2) == TokenType.VAR and self._tokens[at - 2].text.lower() in _SCHEMAS
        )
        arguments = [range(0)] if is_method else []
        start = place = at + 2
        end = self._after(at + 1)
        while place < end:
            if self._kind(place) in _NAMING:
                raise ContractError(f"the SQL names an argument of {name}(). Give them in order.")
            if self._kind(place) == TokenType.COMMA or place == end - 1:
                arguments.append(range(start, place))
                start = place + 1
            place = self._after(place)
        if len(arguments) > 1 and arguments[1]:
            options = arguments[_FUNCTIONS[name] :]
            if name == "regexp_extract" and len(arguments) == 3 and self._constant(arguments[2]):
                options = arguments[2:]  # in the place of the group's number
            yield _Pattern(arguments[1], *options[:1])

    def _is_match_operator(self, at: int) -> bool:
        """Say whether a token matches a pattern. With no value before it, `~` inverts bits."""
        token = self._tokens[at]
        if token.text not in _OPERATORS or token.token_type in _QUOTED or not at:
            return False
        return self._tokens[at - 1].text == "!" or self._kind(at - 1) in _ENDS_A_VALUE

    def _operand(self, start: int) -> range:
        """Give the indexes of the tokens of the operand that starts here."""
        if self._kind(start) in (TokenType.ANY, TokenType.ALL, TokenType.SOME):
            raise ContractError("the SQL matches a list of patterns. Join the matches with `or`.")
        end = self._after(start)
        while True:
            is_continued = self._kind(end) == self._kind(end - 1) == TokenType.STRING
            if self._kind(end) in _JOINING:
                end = self._after(end + 1)
            elif is_continued or self._kind(end) in (TokenType.L_PAREN, TokenType.L_BRACKET):
                end = self._after(end)
            else:
                return range(start, end)

    def _after(self, at: int) -> int:
        """Give the index after a token, or after the bracket that closes it."""
        depth = 0
        for place in range(at, len(self._tokens)):
            if self._kind(place - 1) != TokenType.DOT:  # a member may be called `end`
                depth += (self._kind(place) in _OPENING) - (self._kind(place) in _CLOSING)
            if depth <= 0:
                return place + 1
        return len(self._tokens)

    def _constant(self, tokens: range) -> str | None:
        """Give the text that the tokens spell if they are one string literal, or else None."""
        is_text = len(tokens) == 1 and self._kind(tokens[0]) == TokenType.STRING
        return self._tokens[tokens[0]].text if is_text else None

    def _written(self, tokens: range) -> str:
        """Give the SQL of some tokens as it was written."""
        start, end = self.span(tokens)
        return self._sql[start:end]

    def _kind(self, at: int) -> TokenType | None:
        """Give the type of the token at this index, or None outside the SQL."""
        return self._tokens[at].token_type if 0 <= at < len(self._tokens) else None
