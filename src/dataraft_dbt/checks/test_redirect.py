"""Pointing a compiled dbt test at the candidates.

Only names are edited, and they are found among the tokens: a parser would know less SQL than the
engine does.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import pairwise

from msgspec import Struct
from sqlglot import Dialect, TokenType, exp
from sqlglot.errors import SqlglotError

from dataraft_dbt.checks.subject import Subject
from dataraft_dbt.contracts.model import DbtTest
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import ContractError

_WORD = re.compile(r"[^\W\d][\w$]*")
_CATALOG = re.compile(
    r"information_schema|regclass|sqlite_master|(duckdb|pragma)_(table|column|constraint|index|view)\w*"
    r"|pg_(catalog|class|attribute|namespace|type|typeof|tables|views|matviews|index|indexes"
    r"|constraint|description|stats|stat_\w+)"
)
# Any other word after a table is its alias.
_AFTER_TABLE = frozenset(
    "anti asof cross except fetch for full group having inner intersect join left limit "  # noqa: SIM905
    "match_recognize natural offset on order pivot positional qualify right select semi "
    "tablesample union unpivot using where window".split()
)


class _Piece(Struct, frozen=True):
    """One token of a test's SQL.

    `word` is in lower case unless it is quoted. `name` is set if the token could be an identifier.
    """

    word: str
    name: str | None
    start: int
    end: int


class Redirected(Struct, frozen=True, kw_only=True):
    """A test's SQL as it runs on the copy, and on the live relations.

    Attributes:
        reads: The labels of the tables that `on_copy` reads.
        names: Every word that could be a column.
    """

    on_copy: str
    live: str
    reads: tuple[str, ...]
    names: tuple[str, ...]
    reads_catalog: bool


def redirect(subject: Subject, test: DbtTest) -> Redirected:
    """Rewrite a test's SQL to read the candidates in the place of their live tables."""
    engine, dialect = subject.engine, Dialect.get_or_raise(subject.dialect.name)
    sql = test.sql.rstrip().rstrip(";")
    pieces = list(_pieces(sql, dialect))
    if any(piece.word == ";" for piece in pieces):
        raise ContractError("the test is not one SELECT. Rewrite it, or waive it.")

    @cache
    def database_of(built: str | None) -> str | None:
        here = engine.locate(Relation("", "", built))
        return (here.database or engine.database) if here else None

    def key(database: str | None, *names: str) -> tuple[str, ...]:
        return (database or engine.database).lower(), *(_stored(n, True, dialect) for n in names)

    words = {piece.name.casefold() for piece in pieces if piece.name}
    frozen = {
        key(relation.database, relation.schema, relation.name): (relation, table)
        for relation, table in subject.frozen.items()
        if relation.name.casefold() in words  # a bundle can have hundreds
    }
    copies: list[tuple[int, int, str]] = []
    renames: list[tuple[int, int, str]] = []
    reads: dict[str, None] = {}
    for before, parts, after in _dotted_names(pieces):
        names = [part.name or "" for part in parts]
        if len(parts) == 2 and before in ("from", "join", ","):
            database, (schema, name) = database_of(test.tested[0]), names
        elif len(parts) > 2 and (database := database_of(names[0])):
            schema, name = names[1:3]
            if database.lower() != names[0].lower():
                renames.append((parts[0].start, parts[0].end, engine.dialect.quote(database)))
        elif len(parts) > 2 and key(None, *names[:2]) in frozen:  # schema.table.column
            copies.append((parts[0].start, parts[1].end, engine.dialect.quote(names[1])))
            continue
        else:
            continue
        relation, table = frozen.get(key(database, schema, name), (None, None))
        if len(parts) > 3:
            if table:
                copies.append((parts[0].start, parts[2].end, engine.dialect.quote(name)))
        elif relation and table:
            has_alias = before == ":" or (after.name is not None and after.word not in _AFTER_TABLE)
            text = subject.as_built(relation)
            if text != engine.qualified(relation):
                text += "" if has_alias else f" as {engine.dialect.quote(name)}"
            copies.append((parts[0].start, parts[-1].end, text))
            reads[table.label] = None
        elif after.word != "(" and (len(parts) == 3 or before != ","):
            elsewhere = None if database == engine.database else database
            reads[f"live relation {Relation(schema, name, elsewhere)}"] = None
    edited = {start for start, _, _ in copies}
    limit = "" if test.limit is None else f"\nlimit {int(test.limit)}"
    return Redirected(
        on_copy=_edited(sql, copies + [edit for edit in renames if edit[0] not in edited]) + limit,
        live=_edited(sql, renames) + limit,
        reads=tuple(reads),
        names=tuple(dict.fromkeys(piece.name for piece in pieces if piece.name)),
        reads_catalog=_reads_catalog(pieces),
    )


def _pieces(sql: str, dialect: Dialect) -> Iterator[_Piece]:
    """Split SQL into tokens, with their places in the text."""
    try:
        tokens = dialect.tokenize(f"({sql}\n)")  # as dbt wraps it, so that no word is a command
    except SqlglotError:
        # The message would quote the compiled SQL, which can hold secrets.
        raise ContractError("the test's quotes or comments are not closed. Correct it.") from None
    for token in tokens:
        start, end = token.start - 1, token.end
        if token.token_type == TokenType.IDENTIFIER:
            yield _Piece(sql[start:end], _stored(token.text, True, dialect), start, end)
        elif _WORD.fullmatch(text := sql[start:end]):
            yield _Piece(text.lower(), _stored(text, False, dialect), start, end)
        else:
            yield _Piece(text, None, start, end)


@lru_cache(maxsize=4096)
def _stored(name: str, is_quoted: bool, dialect: Dialect) -> str:
    """Give a name as the engine compares it."""
    return dialect.normalize_identifier(exp.Identifier(this=name, quoted=is_quoted)).name


def _dotted_names(pieces: Sequence[_Piece]) -> Iterator[tuple[str, Sequence[_Piece], _Piece]]:
    """Yield each dotted name in the tokens, with the word before it and the token after it."""
    start = 1
    while start < len(pieces) - 1:
        end = start + 1
        while pieces[start].name and pieces[end].word == "." and pieces[end + 1].name:
            end += 2
        if end > start + 1:
            yield pieces[start - 1].word, pieces[start:end:2], pieces[end]
        start = end


def _reads_catalog(pieces: Sequence[_Piece]) -> bool:
    """Say whether the SQL reads the database's catalog, which would describe the live table."""
    return any(
        _CATALOG.fullmatch(piece.name or "") or (before.word == "(" and piece.word == "describe")
        for before, piece in pairwise(pieces)
    )


def _edited(sql: str, edits: list[tuple[int, int, str]]) -> str:
    """Apply replacements, each given as a start, an end and a new text."""
    parts, position = [], 0
    for start, end, text in sorted(edits):
        parts += [sql[position:start], text]
        position = end
    return "".join(parts) + sql[position:]
