"""Snowflake's functions and types where fakesnow lacks them, or gives another value."""

import re
from itertools import pairwise

from sqlglot import TokenType, exp, parse_one, tokenize
from strictness import require_posix

_CLOCK = "strftime({0}, '%H:%M:%S.%f') || '000'"
# In DuckDB's SQL. A key with a format is for the call that has that text as its last argument.
_MEANINGS = {
    # A float's usual text has ten digits.
    "to_varchar": (
        "case when typeof({0}) = 'DOUBLE' then replace(printf('%.10g', "
        "try_cast({0}::varchar as double)), 'nan', 'NaN') else {0}::varchar end"
    ),
    "to_varchar TME": "upper(printf('%.16e', {0}))",
    "to_varchar YYYY-MM-DD": "strftime({0}, '%Y-%m-%d')",
    "to_varchar YYYY-MM-DD HH24:MI:SS.FF9": f"strftime({{0}}, '%Y-%m-%d ') || {_CLOCK}",
    "to_varchar HH24:MI:SS.FF9": _CLOCK.format("date '2000-01-01' + {0}"),
    f"to_number {'X' * 15}": "('0x' || {0})::bigint",
    "to_binary HEX": "unhex({0})",
    "try_to_date YYYY-MM-DD": "try_cast({0} as date)",
    "try_to_double": "try_cast({0} as double)",
    "to_timestamp_ltz": "to_timestamp({0} / 1000)",
    "to_varchar TZH:TZM": "case when {0} is not null then '+00:00' end",
    "collate": "{0}",
    "collation": "null::varchar",
    "hash_agg": "(coalesce(sum(hash({0})), 0) % 9223372036854775807)::bigint",
    "regexp_like s": "regexp_full_match({0}, {1}, 's')",
    "regexp_substr": "nullif(regexp_extract({0}, {1}), '')",
    "octet_length": "strlen({0})",
    "try_timestamp": "try_cast({0} as timestamp)",
    "hex_encode": "hex({0})",
    "to_json": "json({0})::varchar",
    "get": "json_extract_string({0}, '/' || {1})",
    "sysdate": "(now() at time zone 'UTC')",
    "convert_timezone": "({1} at time zone {0})",
    "current_region": "'LOOPBACK'",
    "current_account": "'FAKE'",
    "is_role_in_session": "{0} in (getvariable('role'), 'PUBLIC')",
    "greatest_ignore_nulls": "greatest({0}, {1})",
    "least_ignore_nulls": "least({0}, {1})",
    "dateadd": "cast_to_type({2} + ({1})::bigint * interval 1 {0}, {2})",
    "datediff": "date_diff('{0}', {1}, {2})",
    "date_trunc": "date_trunc('{0}', {1})",
    "date_part epoch_microsecond": "epoch_us({1})",
    "date_part epoch_millisecond": "epoch_ms({1})",
    "substr": "substr({0}, ({1})::bigint, ({2})::bigint)",
    **{name: f"{name}({{0}}, {{1}})" for name in ("trim", "ltrim", "rtrim")},
    "split_part": "split_part({0}, {1}, ({2})::bigint)",
    "divided": "case when {1} = 0 then error('Division by zero') else {0} / {1} end",
}
_NAMES = {key.split()[0] for key in _MEANINGS}
_CODED = re.compile("Q__([0-9A-F]*)_")


def coded(name):
    """DuckDB ignores case, so any name that needs its quotes gets a plain one of its own."""
    return name if re.fullmatch(r"[A-Z_][A-Z0-9_]*", name) else f"Q__{name.encode().hex().upper()}_"


def decoded(text):
    return _CODED.sub(lambda found: bytes.fromhex(found[1]).decode(), text)


def marked(sql):
    """With our functions under names that sqlglot leaves alone."""
    tokens, pieces, done = tokenize(sql, read="snowflake"), [], 0
    for word, after in pairwise(tokens):
        is_word = word.token_type not in (TokenType.STRING, TokenType.IDENTIFIER)
        if is_word and word.text.lower() in _NAMES and after.token_type == TokenType.L_PAREN:
            pieces += [sql[done : word.start], "sf_"]
            done = word.start
    return "".join(pieces) + sql[done:]


class Meanings:
    """Each call becomes one of a DuckDB macro, which is made when it is first needed."""

    def __init__(self, duck):
        self._duck, self._macros = duck, {}

    def applied(self, tree):
        for node in reversed(list(tree.walk(bfs=False))):
            if isinstance(node, exp.Identifier):
                node.set("this", coded(node.name if node.quoted else node.name.upper()))
            elif isinstance(node, exp.TryCast) and node.to.is_type("timestampntz"):
                node.replace(self._call("try_timestamp", [node.this]))
            elif isinstance(node, exp.Div):
                node.replace(self._call("divided", [node.this, node.expression]))
            elif isinstance(node, exp.Anonymous) and node.name.lower().startswith("sf_"):
                node.replace(self._call(node.name.lower()[3:], node.expressions))
            elif isinstance(node, exp.DataType) and node.sql() == "DECIMAL(38, 0)":
                node.replace(exp.DataType.build("int128"))  # which fakesnow would cut to 64 bits
        return tree

    def _call(self, name, given):
        unit = ""
        if name.startswith("date"):
            unit, given[0] = given[0].name.lower(), exp.null()
        if name == "regexp_like":
            require_posix(given[1].name)
        if name == "substr" and len(given) == 2:
            given = [*given, exp.Literal.number(10**9)]
        if name.endswith("trim") and len(given) == 1:
            given = [*given, exp.Literal.string(" ")]
        detail = unit or (given[-1].name if given and given[-1].is_string else "")
        meaning = _MEANINGS.get(f"{name} {detail}") or _MEANINGS[name]
        parameters = [f"a{place}" for place in range(len(given))]
        body = meaning.format(*([unit, *parameters[1:]] if unit else parameters))
        key = body, len(given)
        if key not in self._macros:
            macro = f"memory.main.meaning_{len(self._macros)}"
            self._duck.execute(f"create macro {macro}({', '.join(parameters)}) as ({body})")
            self._macros[key] = macro
        return exp.Anonymous(this=self._macros[key], expressions=list(given))


def parsed(sql):
    return parse_one(marked(sql), read="snowflake")
