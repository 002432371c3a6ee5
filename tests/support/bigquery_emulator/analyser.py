"""Google's analyser judges each statement, with the tables as they are, before it runs."""

import re

from common import JOB, invalid, stored
from local_bigquery.catalog import tables
from local_bigquery.engine import types
from local_bigquery.models import TableFieldSchema
from local_bigquery.sql.rules.information_schema import VIEWS
from zetasql.wasi._pb2.zetasql.local_service import local_service_pb2 as api
from zetasql.wasi._pb2.zetasql.proto.options_pb2 import LanguageOptionsProto
from zetasql_module import Rejected, Service

SERVICE = Service()
LANGUAGE = LanguageOptionsProto.FromString(
    SERVICE.call("GetLanguageOptions", api.LanguageOptionsRequest(maximum_features=True))
)
LANGUAGE.product_mode = "PRODUCT_EXTERNAL"
# BigQuery has these too.
_FEATURES = ("CREATE_TABLE_CLONE", "CREATE_VIEWS_WITH_COLUMN_OPTIONS", "COLLATION_SUPPORT")
_FEATURES += ("ALTER_COLUMN_SET_DATA_TYPE", "INVERSE_TRIG_FUNCTIONS", "DISABLE_FLOAT32")
LANGUAGE.enabled_language_features.extend(f"FEATURE_{name}" for name in _FEATURES)
LANGUAGE.ClearField("supported_statement_kinds")  # none stands for all
_KINDS = {"INTEGER": "INT64", "FLOAT": "DOUBLE", "FLOAT64": "DOUBLE", "BOOLEAN": "BOOL"}
_SYSTEM = {"row_count": "INT64", "time_zone": "STRING", "project_id": "STRING"}
_SYSTEM |= {"error.message": "STRING", "script.job_id": "STRING", "current_job_id": "STRING"}
# Statements that differ only in their ids, small numbers and JSON documents have one shape.
_INCIDENTAL = re.compile(
    r"[0-9a-f]{8,}|(?<![a-z\d])\d{1,6}(?![\da-f])|'\{\"(?:[^'\\\n]|\\[\\'nr])*'"
)
_ACCEPTED = set()


def check_syntax(script):
    if (shape := _INCIDENTAL.sub("?", script)) not in _ACCEPTED:
        _judge("Parse", api.ParseRequest(sql_statement=script, options=LANGUAGE, allow_script=True))
        _ACCEPTED.add(shape)


def check(statement, context, parameters):
    """Raise what the analyser finds. A missing table is left for the emulator to report."""
    request = api.ExtractTableNamesFromStatementRequest(sql_statement=statement, options=LANGUAGE)
    named = api.ExtractTableNamesFromStatementResponse.FromString(
        _judge("ExtractTableNamesFromStatement", request)
    )
    paths = {tuple(name.table_name_segment) for name in named.table_name}
    columns = {path: _columns(".".join(path), context) for path in sorted(paths)}
    variables = {name: _temporary(table)[0] for name, table in context.variables.items()}
    typed = [[(one.name, _type(one)) for one in fields or ()] for fields in columns.values()]
    shape = (_INCIDENTAL.sub("?", statement), repr((typed, variables, parameters)))
    if shape in _ACCEPTED:
        return
    try:
        SERVICE.call("Analyze", _request(statement, columns, variables, parameters))
    except Rejected as error:
        if None not in columns.values() or "not found" not in str(error):
            raise _refusal(error) from None
    else:
        _ACCEPTED.add(shape)


def _judge(method, request):
    try:
        return SERVICE.call(method, request)
    except Rejected as error:
        raise _refusal(error) from None


def _refusal(error):
    JOB.get().rejected_by_analyser = True
    return invalid(str(error).partition("Message: ")[2])


def _request(statement, columns, variables, parameters):
    request = api.AnalyzeRequest(sql_statement=statement)
    options, root = request.options, request.simple_catalog
    options.language_options.CopyFrom(LANGUAGE)
    options.default_timezone = "UTC"
    root.name = "bigquery"
    root.builtin_function_options.language_options.CopyFrom(LANGUAGE)
    for alias in ("int", "smallint", "integer", "bigint", "tinyint", "byteint"):  # BigQuery's own
        root.named_type.add(name=alias, type={"type_kind": "TYPE_INT64"})
    for name, kind in _SYSTEM.items():
        options.system_variables.add(name_path=name.split("."), type={"type_kind": f"TYPE_{kind}"})
    for one in parameters:
        kind = _type(_field_of_parameter(one.name, one.parameterType))
        if one.name:
            options.query_parameters.add(name=one.name, type=kind)
        else:
            options.parameter_mode = "PARAMETER_POSITIONAL"
            options.positional_query_parameters.add(**kind)
    for name, field in variables.items():
        root.constant.add(name_path=[name], type=_type(field), value={})
    for (*folders, name), fields in columns.items():
        if fields is not None:
            table = _catalog_at(root, folders).table.add(name=name)
            for field in fields:
                column = table.column.add(name=field.name, type=_type(field))
                column.is_pseudo_column = field.name.startswith("_PARTITION")
                column.is_writable_column = True
    return request


def _catalog_at(catalog, folders):
    for name in folders:
        found = [inner for inner in catalog.catalog if inner.name == name]
        catalog = found[0] if found else catalog.catalog.add(name=name)
    return catalog


def _columns(path, context):
    *folders, name = path.split(".")
    if "INFORMATION_SCHEMA" in map(str.upper, folders) or name == "__TABLES__":
        if name.upper() not in VIEWS:
            return None
        listed, _ = VIEWS[name.upper()]("", None)  # no project, so no rows
        described = (column.partition(" ") for column in listed)
        return [TableFieldSchema(name=name, type=kind or "STRING") for name, _, kind in described]
    if name.casefold() in context.temporary and folders in ([], ["_SESSION"]):
        return _temporary(f'temp.main."{name}"')
    reference = (*[context.project_id, context.dataset_id][: 2 - len(folders)], *folders, name)
    if not (table := stored(reference)):
        return None
    fields = tables.columns(*reference)
    if table.timePartitioning and not table.timePartitioning.field:
        pseudo = {"_PARTITIONTIME": "TIMESTAMP", "_PARTITIONDATE": "DATE"}
        return fields + [TableFieldSchema(name=name, type=kind) for name, kind in pseudo.items()]
    return fields


def _temporary(table):
    relation = JOB.get().cursor.sql(f"from {table}")
    return [types.field(*one) for one in zip(relation.columns, relation.types, strict=True)]


def _field_of_parameter(name, kind):
    if kind.type == "ARRAY":
        return _field_of_parameter(name, kind.arrayType).replace(mode="REPEATED")
    fields = [_field_of_parameter(one.name, one.type) for one in kind.structTypes or []]
    return TableFieldSchema(name=name, type=kind.type, fields=fields)


def _type(field):
    if field.mode == "REPEATED":
        element = _type(field.replace(mode="NULLABLE"))
        return {"type_kind": "TYPE_ARRAY", "array_type": {"element_type": element}}
    if field.type in ("RECORD", "STRUCT"):
        members = [{"field_name": one.name, "field_type": _type(one)} for one in field.fields]
        return {"type_kind": "TYPE_STRUCT", "struct_type": {"field": members}}
    if field.type == "RANGE":
        element = {"type_kind": f"TYPE_{field.rangeElementType.type}"}
        return {"type_kind": "TYPE_RANGE", "range_type": {"element_type": element}}
    return {"type_kind": f"TYPE_{_KINDS.get(field.type, field.type)}"}
