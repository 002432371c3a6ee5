"""GoogleSQL's values and functions, where the emulator has DuckDB's."""

from local_bigquery.engine import database
from local_bigquery.sql import rules
from local_bigquery.sql.dialect import macro
from local_bigquery.sql.rules.typing import COMPARISONS, FLOATS, kind
from sqlglot import exp

database.execute("""
create macro bq.main._unless_nan(compared, a, b, otherwise) as case
    when compared is null then null
    when isnan(a::double) or isnan(b::double) then otherwise
    else compared end;
""")


def _compared(node):
    a, b = node.this.copy(), node.expression.copy()
    return macro("_unless_nan", node.copy(), a, b, exp.Boolean(this=isinstance(node, exp.NEQ)))


def _nan_is_unordered(node, context):
    """NaN equals nothing, and is neither more nor less than anything. MIN and MAX both give it."""
    if type(node) in COMPARISONS and not isinstance(node.parent, exp.Update):
        return _compared(node) if {kind(node.this), kind(node.expression)} & FLOATS else node
    if not isinstance(node, exp.Between | exp.In | exp.Min) or kind(node.this) not in FLOATS:
        return node
    if not isinstance(node, exp.Min):
        return exp.paren(exp.and_(node.copy(), exp.not_(exp.func("isnan", node.this.copy()))))
    if isinstance(node.parent, exp.Window):
        return node
    greatest = exp.Max(this=node.this.copy())
    return exp.case().when(exp.func("isnan", greatest), greatest).else_(node.copy())


rules.NODE_RULES.append(_nan_is_unordered)
rules.NODE_RULES.remove(rules.strings.string_escapes)  # sqlglot has decoded them already
