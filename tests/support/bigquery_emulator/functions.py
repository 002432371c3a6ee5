"""GoogleSQL's values and functions, where the emulator has DuckDB's."""

from common import stored
from local_bigquery.catalog import tables
from local_bigquery.engine import database
from local_bigquery.sql import rules
from local_bigquery.sql.dialect import macro
from local_bigquery.sql.rules.typing import COMPARISONS, DECIMALS, FLOATS, TEXT, TO_JSON, kind
from sqlglot import exp

database.execute("""
create macro bq.main._unless_nan(compared, a, b, otherwise) as case
    when compared is null then null
    when isnan(a::double) or isnan(b::double) then otherwise
    else compared end;
create or replace macro bq.main.ieee_divide(a, b) as a::double / b::double;
create macro bq.main._text(x) as case
    when typeof(x) = 'DOUBLE' or typeof(x) like 'DECIMAL%'
    then regexp_replace(x::varchar, '\\.0*$|(\\.\\d*[1-9])0+$', '\\1')
    else x::varchar end;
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


def store_null_arrays_as_empty(reference):
    """A query can have a NULL array, and a table can't."""
    table = stored(reference)
    for field in tables.columns(*reference) if table and not table.view else ():
        column = database.quote(field.name)
        if (filled := _without_null_arrays(column, field)) != column:
            database.execute(f"update {tables.name(*reference)} set {column} = {filled}")


def _without_null_arrays(value, field):
    if field.mode == "REPEATED":
        return f"coalesce({value}, [])"
    members = {database.quote(one.name): one for one in field.fields or ()}
    filled = [f"{n} := {_without_null_arrays(f'{value}.{n}', one)}" for n, one in members.items()]
    if filled == [f"{name} := {value}.{name}" for name in members]:
        return value
    return f"if({value} is null, null, struct_pack({', '.join(filled)}))"


def _with_known_types(tree, context):
    """The emulator's macros have no type that other rules could ask for."""
    for call in reversed(list(tree.find_all(exp.Anonymous))):
        if call.name == "bq.main.ieee_divide":
            call.replace(exp.cast(call.copy(), "double"))
    return tree


def _number_as_text(node, context):
    """It has no trailing zeros."""
    is_to_text = type(node) is exp.Cast and node.to.this in TEXT
    if is_to_text and kind(node.this) in (None, exp.DataType.Type.UNKNOWN, *DECIMALS):
        return exp.cast(macro("_text", node.this), "varchar")
    return node


def _decimals_in_json(tree, context):
    """Their JSON has every digit, whatever scale DuckDB keeps them at."""
    for member in list(tree.find_all(exp.PropertyEQ)):
        is_in_json = getattr(member.parent.parent, "name", "") in TO_JSON
        if is_in_json and kind(member.expression) in DECIMALS:
            member.set("expression", macro("_text", member.expression))
    return tree


def _no_place_from_the_end(tree, context):
    """SAFE_ORDINAL of a negative number is NULL. DuckDB would count from the end."""
    for bracket in reversed(list(tree.find_all(exp.Bracket))):
        if bracket.args.get("safe") and bracket.args.get("offset") == 1:
            bracket.set("expressions", [exp.func("greatest", *bracket.expressions, exp.convert(0))])
    return tree


rules.STATEMENT_RULES.append(_no_place_from_the_end)
rules.STATEMENT_RULES.append(_decimals_in_json)
rules.STATEMENT_RULES.insert(0, _with_known_types)
rules.NODE_RULES.append(_number_as_text)
rules.NODE_RULES.append(_nan_is_unordered)
rules.NODE_RULES.remove(rules.strings.string_escapes)  # sqlglot has decoded them already
