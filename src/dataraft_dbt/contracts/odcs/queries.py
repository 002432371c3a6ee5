"""The SQL of a quality rule, between the standard's placeholders and the model's."""

from __future__ import annotations

import re

from sqlglot import TokenType, exp, tokenize
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.scope import traverse_scope

from dataraft_dbt.contracts.model import ITEMS, KEYS, VALUES, GeneratedSql
from dataraft_dbt.contracts.odcs.draft import Draft, Place
from dataraft_dbt.contracts.rule_sql import MAX_CHARACTERS, THIS, parse_rule, parse_sql
from dataraft_dbt.errors import ContractError

_PLACEHOLDER = r"\$?\{(object|table|model|property|column|field|schema)\}"
_PIECE = re.compile(
    rf"""(?s)(["'`]){_PLACEHOLDER}\1|{_PLACEHOLDER}|--[^\n]*|/\*.*?\*/|'(?:[^']|'')*'"""
)
_SCHEMA = "dataraft_schema"


def rule_query(draft: Draft, query: str, place: Place | None) -> str:
    """Convert an entry's query to the model's SQL, and refuse one that reads anything else."""
    if len(query) <= MAX_CHARACTERS:
        query = _aim_at_assets(draft, _fill(draft, query, place)).strip().rstrip(";").rstrip()
    parse_rule(query, draft.dialect, "either")
    return query


def row_condition(query: str, dialect: str) -> str | None:
    """Turn `select count(*) from <this> where ...` into the condition that each row must meet.

    In that form the rule joins the one scan, and its failing rows can be shown.
    """
    rule = parse_rule(query, dialect, "either")
    tree, where = rule.tree, rule.tree.args.get("where")
    if where is None or not isinstance(tree, exp.Select) or len(tree.expressions) != 1:
        return None
    clauses = {key.rstrip("_") for key, value in tree.args.items() if value}
    sources = list(tree.find_all(exp.Table))
    if (
        clauses != {"expressions", "from", "where"}
        or tree.expressions[0].unalias().sql().lower() not in ("count(*)", "count(1)")
        or len(list(tree.find_all(exp.Select))) != 1
        or [rule.tables.get(table.name) for table in sources] != [THIS]
        or not isinstance(sources[0].parent, exp.From)
        or sources[0].alias
        or sources[0].args.get("pivots")
    ):
        return None
    tokens = tokenize(query, read=dialect)
    start = next(token.end + 1 for token in tokens if token.token_type == TokenType.WHERE)
    last = [token for token in tokens if token.token_type != TokenType.SEMICOLON][-1]
    failing = query[start : last.end + 1].strip()
    negated = re.fullmatch(r"(?s)not coalesce\(\((.*)\), false\)", failing)
    inner = where.this.this if isinstance(where.this, exp.Not) else None
    if negated and isinstance(inner, exp.Coalesce) and isinstance(inner.this, exp.Paren):
        return negated[1].strip()
    return f"not coalesce(({failing}), false)"


def generated(sql: str, draft: Draft) -> str:
    """Respell SQL that we wrote for DuckDB in the contract's dialect, and keep the original."""
    if draft.dialect == "duckdb":
        return sql
    rule = parse_rule(sql, "duckdb", "either")
    text = rule.tree.sql(draft.dialect)
    for stand_in, table in rule.tables.items():
        text = re.sub(rf"\b{stand_in}\b", lambda _: placeholder(table), text)  # noqa: B023
    draft.generated[text] = GeneratedSql(sql)
    return text


def placeholder(table: str) -> str:
    """Give the model's placeholder for this table or for another asset."""
    if table == THIS:
        return "{{ this }}"
    return f'{{{{ asset("{table}") }}}}' if "'" in table else f"{{{{ asset('{table}') }}}}"


def values_at(place: Place, *, numbered: bool = False) -> str:
    """Give DuckDB SQL for a table of a property's values as `v`, with row numbers as `r`."""
    number = ", row_number() over () as r" if numbered else ""
    source = f"(select {identifier(place.column)} as v{number} from {{{{ this }}}}) as t"
    each = {ITEMS: "unnest(t.v)", KEYS: "unnest(map_keys(t.v))", VALUES: "unnest(map_values(t.v))"}
    for step in place.path:
        value = each.get(step) or f"(t.v).{identifier(step)}"
        listed = f"{value} as v, r" if numbered else f"{value} as v"
        source = f"(select {listed} from {source} where t.v is not null) as t"
    return source


def identifier(name: str, dialect: str = "duckdb") -> str:
    """Quote a name for a dialect."""
    return exp.to_identifier(name, quoted=True).sql(dialect)


def _fill(draft: Draft, query: str, place: Place | None) -> str:
    """Replace the standard's placeholders in a query, such as `{object}`, with names."""

    def names(word: str) -> list[str]:
        if word in ("object", "table", "model"):
            return [draft.table.stored_name]
        if word == "schema":
            return [_SCHEMA]
        if place is None:
            raise ContractError(f"{{{word}}} means nothing in a table's rule. Name the column.")
        if {ITEMS, KEYS, VALUES} & set(place.path):
            raise ContractError(f"{{{word}}} can't stand for many items. Unnest the column.")
        return [place.column, *place.path]

    def in_text(found: re.Match[str]) -> str:
        return ".".join(names(found[1])).replace("'", "''")

    def fill(found: re.Match[str]) -> str:
        if word := found[2] or found[3]:
            return ".".join(identifier(name, draft.dialect) for name in names(word))
        return re.sub(_PLACEHOLDER, in_text, found[0]) if found[0][0] == "'" else found[0]

    return _PIECE.sub(fill, query)


def _aim_at_assets(draft: Draft, query: str) -> str:
    """Replace the names of tables in a query with the model's placeholders."""
    tree = parse_sql(query, draft.dialect)
    servers = draft.odcs.servers
    here = {str(s[k]).lower() for s in servers for k in ("schema", "dataset") if s.get(k)}
    try:
        scopes = traverse_scope(tree)
    except SqlglotError:
        return query
    edits = {}
    for scope in scopes:
        qualifiers = {name.lower() for c in tree.find_all(exp.Column) for name in (c.table, c.name)}
        for node in scope.tables:
            is_cte = not node.db and node.name.lower() in map(str.lower, scope.cte_sources)
            if is_cte or not all(isinstance(part, exp.Identifier) for part in node.parts):
                continue
            dotted = ".".join(part.name for part in node.parts)
            table = draft.table_named(dotted)
            # In another schema the same name is another table.
            if table is None and node.db.lower() in {"", _SCHEMA, *here}:
                table = draft.table_named(node.name)
                if table is None and not re.fullmatch(r"[\w -]+", node.name):
                    continue
            elif table is None:
                continue
            text = placeholder(
                THIS if table is draft.table else table.stored_name if table else node.name
            )
            if not node.alias and node.name.lower() in qualifiers:
                text += f" as {identifier(node.name, draft.dialect)}"
            if "start" in node.parts[0].meta:
                edits[node.parts[0].meta["start"], node.parts[-1].meta["end"] + 1] = text
    for (start, end), text in sorted(edits.items(), reverse=True):
        query = query[:start] + text + query[end:]
    return query
