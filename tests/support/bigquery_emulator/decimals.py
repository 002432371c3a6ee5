"""BIGNUMERIC has 76 digits, and DuckDB's decimals have 38, of which the emulator keeps 18 after
the point. Here a cast puts the point where its values need it, and NUMERIC alone has 9 after it.
"""

import functools
import json
import re
from pathlib import Path

from common import around
from local_bigquery.engine import types
from local_bigquery.jobs import runner
from local_bigquery.sql import rules
from local_bigquery.sql.rules.typing import kind
from sqlglot import exp

Type = exp.DataType.Type
_NUMBER = re.compile(r"-?(\d{1,38})(?:\.(\d+))?")


def _decimal(scale):
    """The parameter keeps the emulator from choosing its own."""
    return exp.DataType.build(f"decimal(38, {scale})", dialect="duckdb")


def _scale_for(texts):
    """The nearest to 18 that holds the numbers among them, or else their whole digits."""
    found = list(filter(None, map(_NUMBER.fullmatch, texts)))
    places = max([18, *(len((one[2] or "").rstrip("0")) for one in found)])
    return min([places, *(38 - len(one[1]) for one in found)])


def _place_the_point(tree, context):
    for cast in tree.find_all(exp.Cast):
        if cast.to.this != Type.BIGDECIMAL or cast.to.expressions:
            continue
        rounding = cast.parent.args.get("decimals") if isinstance(cast.parent, exp.Round) else None
        if kind(cast.this) == Type.BIGDECIMAL and not rounding:
            cast.meta["is_needless"] = True
            continue
        written = cast if isinstance(cast.this, exp.Literal) else tree
        texts = (one.name for one in written.find_all(exp.Literal))
        scale = int(rounding.name) if rounding else _scale_for(texts)
        if kind(cast.this) in (Type.DECIMAL, Type.BIGINT) and not rounding:
            scale = 10
        cast.to.set("expressions", _decimal(10 if scale == 9 else scale).expressions)
        cast.to.meta["is_placed"] = True
    return tree


def _keep_the_type(node, context):
    if isinstance(node, exp.DataType) and node.meta.get("is_placed"):
        node.set("this", Type.DECIMAL)
    if isinstance(node, exp.Cast) and node.meta.get("is_needless"):
        return node.this
    is_rescaled = isinstance(node, exp.Round | exp.Floor | exp.Ceil | exp.Trunc)
    if is_rescaled and node.this.type and node.this.type.this == Type.DECIMAL:
        return exp.Cast(this=node.copy(), to=_decimal(9))
    return node


@around(types, "_scalar")
def _by_its_scale(scalar, duckdb_type):
    if duckdb_type.id == "decimal":
        precision, scale = (value for _, value in duckdb_type.children)
        if precision == 38 and scale < 9:
            return "BIGNUMERIC", str(duckdb_type)
    return scalar(duckdb_type)


@around(types, "duckdb_type")
def _as_declared(duckdb_type, field):
    if field.type == "BIGNUMERIC" and field.precision and field.mode != "REPEATED":
        return f"DECIMAL(38, {10 if field.scale == '9' else field.scale or 0})"
    return duckdb_type(field)


def _load(load, cursor, config, upload):
    """A load of JSON does the same for each column."""
    if upload and config.sourceFormat == "NEWLINE_DELIMITED_JSON" and config.schema_:
        rows = list(map(json.loads, Path(upload).read_bytes().splitlines()))
        for field in config.schema_.fields:
            if field.type == "BIGNUMERIC" and not field.precision:
                scale = _scale_for(str(row.get(field.name)) for row in rows)
                field.precision, field.scale = "38", str(scale)
    return load(cursor, config, upload)


runner.HANDLERS["load"] = functools.partial(_load, runner.HANDLERS["load"])
rules.STATEMENT_RULES.append(_place_the_point)
rules.NODE_RULES.append(_keep_the_type)
