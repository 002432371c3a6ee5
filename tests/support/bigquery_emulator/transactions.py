"""BigQuery's conflicts are between tables' mutations, where DuckDB's are between rows'."""

import itertools
from contextlib import contextmanager
from dataclasses import dataclass, field

import versions
from common import ONE_AT_A_TIME, PROJECT, invalid
from functions import store_null_arrays_as_empty
from local_bigquery.catalog import names
from sqlglot import exp

OPEN = {}  # by the id of the cursor, which is a job's or a session's
_LAST_MUTATION = {}
_CLOCK = itertools.count()


@dataclass
class Transaction:
    began: int
    written: set = field(default_factory=set)
    mutated: set = field(default_factory=set)


def mutates(tree):
    """An INSERT doesn't, nor a MERGE that only inserts."""
    if isinstance(tree, exp.Merge):
        whens = tree.args["whens"].expressions
        return any(not isinstance(when.args["then"], exp.Insert) for when in whens)
    return not isinstance(tree, exp.Insert)


def control(cursor, tree):
    """Run BEGIN, COMMIT or ROLLBACK."""
    own = OPEN.get(id(cursor))
    if isinstance(tree, exp.Transaction):
        if own:
            raise invalid("Nested transactions are not supported.")
        OPEN[id(cursor)] = Transaction(next(_CLOCK))
        # DuckDB takes its snapshot at the first read.
        cursor.execute(f"begin; show tables from {PROJECT}.main")
    elif not own:
        raise invalid("There is no open transaction.")
    elif isinstance(tree, exp.Commit):
        with versions.changing(*own.written):
            cursor.execute("commit")
        _LAST_MUTATION.update(dict.fromkeys(own.mutated, next(_CLOCK)))
        del OPEN[id(cursor)]
    else:
        abandon(cursor)
    ONE_AT_A_TIME.notify_all()


def abandon(cursor):
    if OPEN.pop(id(cursor), None):
        cursor.execute("rollback")
        ONE_AT_A_TIME.notify_all()


def refuse_inside(cursor):
    if id(cursor) in OPEN:
        raise invalid("DDL and DCL on permanent entities are not supported in a transaction.")


@contextmanager
def writing(cursor, reference, is_mutation):
    """A transaction that meets another's mutation is aborted. A lone statement waits its turn."""
    own = OPEN.get(id(cursor))

    def is_free():
        return not any(reference in one.mutated for one in OPEN.values() if one is not own)

    if own:
        if is_mutation and (not is_free() or _LAST_MUTATION.get(reference, -1) > own.began):
            raise invalid(
                "Transaction is aborted due to concurrent update against table "
                f"{names.label(*reference)}. Transaction ID: {own.began}."
            )
        own.written.add(reference)
        own.mutated.update([reference] if is_mutation else [])
        yield
        return
    if is_mutation:
        ONE_AT_A_TIME.wait_for(is_free)
    with versions.changing(reference):
        yield
        store_null_arrays_as_empty(reference)
    if is_mutation:
        _LAST_MUTATION[reference] = next(_CLOCK)
