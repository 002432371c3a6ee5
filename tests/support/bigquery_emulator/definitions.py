"""DDL: who may run it, on which kind of object, and what the new object keeps."""

import dataclasses
import re

import access
import versions
from common import JOB, NAME, around, invalid, sources_of, stored
from local_bigquery.catalog import ddl, metadata, names, options, row_access, tables
from local_bigquery.errors import BigQueryError
from local_bigquery.models import Dataset, RowAccessPolicy, Table
from local_bigquery.sql.script import Tokenizer
from sqlglot import exp
from sqlglot.tokens import TokenType

_CLONE_WITH_OPTIONS = re.compile(
    rf"(?is)(create\s[a-z\s]*?table\s+(?:if\s+not\s+exists\s+)?{NAME})"
    r"(\s+(?:clone|copy)\s.*?)(\s+options\s*\(.*\))"
)
_KEPT_BY_A_CLONE = ("schema", *tables.LAYOUT, "requirePartitionFilter", "tableConstraints")
_LABEL_KEY, _LABEL_VALUE = re.compile(r"[a-z][a-z0-9_-]{0,62}"), re.compile(r"[a-z0-9_-]{0,63}")


def parsable(statement):
    """The statement in a form that the emulator's parser knows."""
    if found := _CLONE_WITH_OPTIONS.fullmatch(statement):
        return found[1] + found[3] + found[2]
    return re.sub(r"(?i)^alter\s+snapshot\s+table", "alter table", statement)


def check_dataset(tree, context):
    node = tree.find(exp.Table)
    if node.db and node.name:  # ALTER SCHEMA is parsed as if it named a table
        node = node.replace(exp.Table(catalog=node.args["db"], db=node.this))
    dataset = (node.catalog or context.project_id, node.db or node.name)
    if isinstance(tree, exp.Create):
        access.require("datasets.create", dataset[0])
    else:
        access.require(f"datasets.{'delete' if isinstance(tree, exp.Drop) else 'update'}", *dataset)
    if isinstance(tree, exp.Drop) and tree.args.get("cascade"):
        versions.forget(*dataset)


def check_table(tree, reference, context):
    table, is_replaced = stored(reference), tree.args.get("replace")
    kind = "SNAPSHOT" if tree.meta.get("snapshot") else tree.args["kind"]
    if isinstance(tree, exp.Create):
        access.require("tables.create", *reference[:2])
        if not metadata.load(Dataset, *reference[:2]):
            raise tables.not_found("Dataset", names.label(*reference[:2]))
        if kind == "SNAPSHOT" and is_replaced:
            raise invalid("CREATE OR REPLACE is not supported for snapshots.")
        if tree.args.get("clone"):
            _check_clone(tree, kind, reference, context)
        if not (table and is_replaced):
            return
    if isinstance(tree, exp.Drop):
        access.require(f"tables.delete{'Snapshot' if kind == 'SNAPSHOT' else ''}", *reference)
    else:
        access.require("tables.update", *reference)
    actual = table and kind_of(table)
    if rename := tree.find(exp.AlterRename):
        if kind == "VIEW" or rename.this.db or reference in versions.BUFFERS:
            raise invalid("Only a table with no streaming buffer is renamed, and to a bare name.")
        versions.forget(*reference)
    sets_options = all(isinstance(one, exp.AlterSet) for one in tree.args.get("actions") or [None])
    if table and actual != kind and (actual, sets_options) != ("SNAPSHOT", True):
        raise BigQueryError(
            "invalid",
            f"{names.label(*reference)} is not allowed for this operation because it currently "
            f"has type {actual}.",
        )


def kind_of(table):
    if table.view or table.materializedView:
        return "VIEW"
    return "SNAPSHOT" if table.type == "SNAPSHOT" else "TABLE"


def _check_clone(tree, kind, reference, context):
    source, _ = next(sources_of(tree, context))
    if not (table := stored(source)):
        return
    if kind_of(table) == "VIEW" or kind_of(table) == kind == "SNAPSHOT":
        raise BigQueryError(
            "invalid",
            f"{names.label(*source)} is not allowed for this operation because it currently has "
            f"type {kind_of(table)}.",
        )
    access.require_all_rows(source)
    if kind == "SNAPSHOT":
        access.require("tables.createSnapshot", *source)
        if any(one.name.lower() == "expiration_timestamp" for one in tree.find_all(exp.Property)):
            access.require("tables.deleteSnapshot", *reference[:2])


@around(ddl, "apply")
def _apply(apply, tree, project, dataset, evaluate):
    if location := tree.find(exp.LocationProperty):  # which the emulator passes over
        location.replace(exp.Property(this=exp.var("location"), value=location.this))
    if tree.args.get("kind") not in ("TABLE", "VIEW") or tree.find(exp.TemporaryProperty):
        return apply(tree, project, dataset, evaluate) if tree.args["kind"] == "SCHEMA" else None
    reference = names.reference(names.target(tree), project, dataset)
    if isinstance(tree, exp.Drop):
        versions.forget(*reference)
    if not isinstance(tree, exp.Create):
        apply(tree, project, dataset, evaluate)
        return _expire_partitions(tree, reference, evaluate)
    tables.forget(*reference)
    versions.BUFFERS.pop(reference, None)
    apply(tree, project, dataset, evaluate)
    if stored(reference).view:
        view = {"query": _text_of_view(JOB.get().statements[-1]), "useLegacySql": False}
        tables.annotate(reference, Table(view=view))
    if clone := tree.args.get("clone"):
        source = names.reference(clone.this, project, dataset)
        tables.annotate(reference, stored(source).only(*_KEPT_BY_A_CLONE))
        for policy in metadata.list_(RowAccessPolicy, *source):
            row_access.save(*reference, policy)
    return _expire_partitions(tree, reference, evaluate)


def _expire_partitions(tree, reference, evaluate):
    """The option, or a new table's default, is kept in its metadata. No partition is deleted."""
    table = stored(reference)
    if not (table and table.timePartitioning):
        return
    given = options.options(tree, {"partition_expiration_days": _PARTITION_EXPIRY}, evaluate)
    if isinstance(tree, exp.Create) and not table.timePartitioning.expirationMs:
        default = metadata.load(Dataset, *reference[:2]).defaultPartitionExpirationMs
        given = {"expirationMs": given.get("expirationMs") or default}
    tables.annotate(reference, Table(timePartitioning=table.timePartitioning.replace(**given)))


@around(ddl, "_table")
def _with_the_default_expiry(options_of, *arguments):
    """No document says that a null at creation escapes the dataset's default, so it doesn't."""
    return {key: value for key, value in options_of(*arguments).items() if value is not None}


def _text_of_view(statement):
    """BigQuery keeps the query as it was written."""
    depth = 0
    for token in Tokenizer().tokenize(statement):
        depth += {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}.get(token.token_type, 0)
        if token.token_type == TokenType.ALIAS and not depth:
            return statement[token.end + 1 :].strip()
    raise AssertionError(statement)


def check_labels(labels):
    for key, value in (labels or {}).items():
        if not (_LABEL_KEY.fullmatch(key) and _LABEL_VALUE.fullmatch(value or "")):
            raise BigQueryError("invalid", f'Label "{key}: {value}" has invalid characters.')


@around(tables, "record")
def _record(record, project, dataset, name, table):
    check_labels(table.labels)
    lengths = [(table.description, 16384), (table.view and table.view.query, 256 * 1024)]
    lengths += [(field.description, 1024) for field in tables.fields(table)]
    for text, most in lengths:
        if len(text or "") > most:
            raise BigQueryError("invalid", f"A description or view is over {most} characters.")
    return record(project, dataset, name, table)


def _nullable(option):
    def parse(node, evaluate):
        return None if isinstance(node, exp.Null) else option.parse(node, evaluate)

    return dataclasses.replace(option, parse=parse)


_DAYS = options.OPTIONS["default_table_expiration_days"]
_PARTITION_EXPIRY = _nullable(dataclasses.replace(_DAYS, key="expirationMs"))
options.DATASET_OPTIONS["default_partition_expiration_days"] = dataclasses.replace(
    _DAYS, key="defaultPartitionExpirationMs"
)
options.DATASET_OPTIONS["max_time_travel_hours"] = options.Option("maxTimeTravelHours", "INT64")
for known in (options.TABLE_OPTIONS, options.DATASET_OPTIONS, options.COLUMN_OPTIONS):
    known.update({name: _nullable(option) for name, option in known.items()})
