"""What Snowflake's manual says that it refuses, though fakesnow would take it."""

import re
from itertools import pairwise

from sqlglot import TokenType, exp, tokenize

NAME = r'(?:"(?:[^"]|"")*"|[\w$.])+'
TEXT = r"'(?:[^'\\]|\\.|'')*'"
RESERVED = set(
    """all alter and any as between by check column connect create current delete distinct drop
    else exists following for from grant group having ilike in increment insert intersect into is
    like minus not null of on or order qualify regexp revoke rlike row rows sample select set some
    start table tablesample then to trigger union unique update values whenever where
    window with""".split()  # noqa: SIM905
)
# Each has a page in the manual. A function that we start to send must be looked up and added.
FUNCTIONS = set(
    """abs atan2 avg booland_agg boolor_agg cast ceil chr coalesce collate collation concat
    convert_timezone count cume_dist current_account current_database current_region
    current_timestamp date_part date_trunc dateadd datediff dayofweekiso dayofyear dense_rank
    endswith exp extract floor get greatest_ignore_nulls hash_agg hex_encode iff
    is_role_in_session lag lead least
    least_ignore_nulls left length ln log lower lpad ltrim max md5 median min ntile nullif
    octet_length parse_json percent_rank pi position pow power query_history rank regexp_like
    regexp_substr repeat replace reverse round row_number rpad rtrim second sha2 sign split_part
    sqrt startswith stddev stddev_pop stddev_samp substr sum sysdate to_binary to_json to_number
    to_timestamp_ltz to_varchar translate trim trunc try_cast try_parse_json try_to_date
    try_to_double unicode upper var_pop var_samp variance weekiso yearofweekiso""".split()  # noqa: SIM905
)
_BEFORE_PARENTHESIS = set(
    """decimal number numeric time timestamp_ltz timestamp_ntz timestamp_tz varchar exists in
    values table""".split()  # noqa: SIM905
)
_RANKING = (exp.RowNumber, exp.Rank, exp.DenseRank, exp.PercentRank, exp.CumeDist, exp.Ntile)
_RANKING += (exp.Lag, exp.Lead)
_BRACKET = r"\[\^?\]?[^\]]*\]"


class Refusal(Exception):
    def __init__(self, code, message, state="42000"):
        super().__init__(message)
        self.code, self.state = code, state


def text_of(literal):
    return tokenize(literal, read="snowflake")[0].text


def not_compiled(cause, code=1003):
    return Refusal(code, f"SQL compilation error:\n{cause}")


def missing(kind, *names):
    return not_compiled(f"{kind} '{'.'.join(names)}' does not exist or not authorized.", 2003)


def require_snowflakes_sql(sql, tree):
    """For the statements that the product itself writes, or passes on."""
    tokens = tokenize(sql, read="snowflake")
    aliases = {alias.name.lower() for alias in tree.find_all(exp.TableAlias)}
    for word, after in pairwise(tokens):
        name = word.text.lower()
        is_word = word.token_type not in (TokenType.STRING, TokenType.IDENTIFIER)
        is_call = is_word and word.end + 1 == after.start and re.fullmatch(r"\w+", name)
        if is_call and after.token_type == TokenType.L_BRACKET:
            raise not_compiled(f"invalid identifier '{name.upper()}'", 904)
        known = FUNCTIONS | _BEFORE_PARENTHESIS | aliases
        if is_call and after.token_type == TokenType.L_PAREN and name not in known:
            raise not_compiled(f"Unknown function {name.upper()}", 2140)
    for name in tree.find_all(exp.Identifier):
        if not name.quoted and name.name.lower() in RESERVED:
            raise not_compiled(f"syntax error: unexpected '{name.name}'.")
    if found := tree.find(exp.Filter, exp.WithDataProperty, exp.Unnest):
        raise not_compiled(f"syntax error: unexpected '{found.key}'.")
    kinds = [token.token_type for token in tokens]
    for place, kind in enumerate(kinds):
        if kind == TokenType.OFFSET and kinds[place - 2] != TokenType.LIMIT:
            raise not_compiled("syntax error: unexpected 'offset'.")
    if any(not one.args.get("distinct") for one in tree.find_all(exp.Except, exp.Intersect)):
        raise not_compiled("Unsupported feature 'EXCEPT ALL or INTERSECT ALL'.", 2)
    for window in tree.find_all(exp.Window):
        if isinstance(window.this, _RANKING) and not window.args.get("order"):
            raise not_compiled("Window function requires ORDER BY in window specification.", 2061)
    if tree.find(exp.CopyGrantsProperty) and not tree.args.get("replace"):
        raise not_compiled("Invalid operation COPY GRANTS without specifying source object.", 2008)


def require_posix(pattern):
    """No lazy repeat, flag or lookaround, no empty branch, and no escape of another syntax."""
    outline = re.sub(rf"\\[\^bB]|{_BRACKET}", "c", pattern)
    if re.search(r"[*+?}]\?|\(\?|\\|[(|][|)]|\x00", outline):
        raise Refusal(100048, f"Invalid regular expression: '{pattern}'", "2201B")
