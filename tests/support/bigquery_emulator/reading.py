"""What a statement may read, and what it is billed for that."""

import math

import access
from common import JOB, around, invalid, reads_of, stored
from local_bigquery.catalog import metadata, names, tables
from local_bigquery.errors import BigQueryError
from local_bigquery.models import Dataset
from local_bigquery.sql.rules import tables as table_rules
from local_bigquery.sql.rules.information_schema import _view as catalog_view
from memory import row_count
from sqlglot import exp

_MEGABYTE = 2**20
_LEAST_FOR_A_TABLE = 10 * _MEGABYTE


def check(tree, context, changed=None):
    """Gives the tables that are read, also beneath views.

    `changed` is the table whose rows an UPDATE, a DELETE or a MERGE looks through.
    """
    is_scanned = tree.args.get("kind") != "VIEW" and not tree.args.get("clone")
    reads = list(reads_of(tree, context))
    reads += [(changed, names.target(tree), ())] if changed else []
    sizes = {}
    for reference, node, path in reads:
        access.require_reading(reference, path[-1][0] if path else None)
        check_location(reference)
        if not (table := stored(reference)):
            raise table_rules._not_found(*reference)
        if is_scanned and not table.view:
            _check_partition_filter(reference, table, [node, *(outer for _, outer in path)])
            sizes[reference] = max(sizes.get(reference, 0), _bytes_of(reference, node))
    if is_scanned and any(map(catalog_view, tree.find_all(exp.Table))):
        sizes["catalog"] = _LEAST_FOR_A_TABLE
    _bill({} if _is_limited_to_nothing(tree) else sizes)
    return sorted({one for one, _, _ in reads if not stored(one).view})


def check_location(reference):
    """A job runs in one location, which is that of its first dataset unless it names one."""
    job, dataset = JOB.get(), metadata.load(Dataset, *reference[:2])
    if dataset:
        job.location = job.location or dataset.location
        if job.location.lower() != dataset.location.lower():
            name = names.label(*reference[:2])
            raise BigQueryError(
                "notFound", f"Not found: Dataset {name} was not found in location {job.location}"
            )


def _is_limited_to_nothing(tree):
    query = tree.expression if isinstance(tree, exp.Create) else tree
    limit = query and query.args.get("limit")
    return limit and limit.expression.name == "0"


def _check_partition_filter(reference, table, nodes):
    """Some condition above the table must be on the partition's column alone."""
    if not table.requirePartitionFilter:
        return
    partitioning = table.timePartitioning or table.rangePartitioning
    column = (partitioning and partitioning.field) or "_PARTITIONTIME"
    for node in nodes:
        # A filter outside a CTE reaches into it.
        above = node.root().find_all(exp.Where) if node.find_ancestor(exp.CTE) else _wheres(node)
        for where in above:
            whole = where.this.unnest()
            for condition in whole.flatten() if isinstance(whole, exp.And) else [whole]:
                used = {one.name.lower() for one in condition.find_all(exp.Column)}
                is_constant = not condition.find(exp.Select)
                if is_constant and used in ({column.lower()}, {"_partitiondate"}):
                    return
    raise invalid(
        f"Cannot query over table '{'.'.join(reference)}' without a filter over column(s) "
        f"'{column}' that can be used for partition elimination"
    )


def _wheres(node):
    while node := node.parent:
        if where := node.args.get("where"):
            yield where


@around(table_rules, "_check")
def _without_its_partition_check(check_table, *arguments):
    """The emulator's takes any mention of the column, and refuses clones and views."""
    try:
        check_table(*arguments)
    except BigQueryError as error:
        if "partition elimination" not in error.message:
            raise


def _bytes_of(reference, node):
    """Eight bytes for each value of the columns that the statement names, in every partition."""
    columns = {field.name.lower() for field in tables.columns(*reference)}
    named = {one.name.lower() for one in node.root().find_all(exp.Identifier)}
    stars = [star for star in node.root().find_all(exp.Star) if type(star.parent) is not exp.Count]
    whole_row = any(one.name == node.alias_or_name for one in node.root().find_all(exp.Column))
    read = columns if stars or whole_row else columns & named
    return tables.logical_bytes(row_count(reference), len(read))


def _bill(sizes):
    job, processed = JOB.get(), sum(sizes.values())
    job.bytes_processed += processed
    if job.dry_run or not processed:
        return
    billed = max(math.ceil(processed / _MEGABYTE) * _MEGABYTE, len(sizes) * _LEAST_FOR_A_TABLE)
    if job.maximum_bytes_billed and job.bytes_billed + billed > job.maximum_bytes_billed:
        raise BigQueryError(
            "bytesBilledLimitExceeded",
            f"Query exceeded limit for bytes billed: {job.maximum_bytes_billed}. "
            f"{job.bytes_billed + billed} or higher required.",
        )
    job.bytes_billed += billed
