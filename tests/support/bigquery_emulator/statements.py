"""Each job and each of its statements goes through the strict layer's checks, and is recorded."""

import re
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import access
import analyser
import definitions
import duckdb
import reading
import sqlglot
import transactions
import versions
from common import JOB, ONE_AT_A_TIME, around, invalid, stored, target_of
from local_bigquery.catalog import names, tables
from local_bigquery.errors import BigQueryError, from_exception
from local_bigquery.jobs import query, runner
from local_bigquery.models import JobStatistics2
from local_bigquery.sql import script
from local_bigquery.sql.rules.ddl import normalise
from sqlglot import exp

HISTORY = []
FAILURES = []  # each has a text, a reason, a message, `times` and `after`
STALL, STALLED = {}, set()
_ASSIGNED = re.compile(r"(?is)declare\s.*?\sdefault\s(.*)|set\s[^=]*=(.*)")
runner._executor = ThreadPoolExecutor(64)


@around(runner, "submit")
def _submit(submit, project, job_id, configuration, upload=None):
    job, asked = JOB.get(), configuration.query
    job.id, job.project, job.dry_run = job_id, project, bool(configuration.dryRun)
    job.labels = configuration.labels or {}
    definitions.check_labels(job.labels)
    if asked:
        job.sql, job.location = asked.query, job.location or getattr(asked, "location", None)
        job.maximum_bytes_billed = asked.maximumBytesBilled and int(asked.maximumBytesBilled)
        job.parameters = asked.queryParameters or []
        if asked.useLegacySql is not False:
            raise invalid("Legacy SQL is the default, and this server has none.")
        if len(job.sql) > 2**20:
            raise BigQueryError("invalid", "The query is too large: over 1024.00K characters.")
    HISTORY.append(job)
    return submit(project, job_id, configuration, upload)


@around(runner, "_job")
def _in_its_location(new_job, *arguments):
    job = new_job(*arguments)
    job.jobReference.location, job.user_email = JOB.get().location or "US", _email()
    return job


def _email():
    return access.principal().partition(":")[2]


def _is_analysed(job):
    """The statements of dbt and of the fixtures are not."""
    return job.sql and "fixture" not in job.labels and '"app": "dbt"' not in job.sql


@around(query, "execute")
def _execute(execute, cursor, project, job_id, config, dry_run=False, session=None):
    job = JOB.get()
    job.cursor = cursor
    cursor.execute(f"set variable caller = {exp.Literal.string(_email()).sql()}")
    try:
        _stall(job)
        _fail(job, after=False)
        with ONE_AT_A_TIME:
            try:
                if _is_analysed(job) and ";" in job.sql:
                    analyser.check_syntax(job.sql)
                done, children, result = execute(cursor, project, job_id, config, dry_run, session)
            finally:
                if not session:
                    transactions.abandon(cursor)
        _fail(job, after=True)
    except Exception as error:
        if not isinstance(error, BigQueryError | duckdb.Error | sqlglot.errors.SqlglotError):
            traceback.print_exc()  # a gap in the emulator, which no test may pass over
        job.error = from_exception(error).message
        raise
    finally:
        job.cursor = None
    if done.statementType == "CREATE_TABLE_AS_SELECT":
        config.destinationTable = done.ddlTargetTable  # where dbt looks for the row count
    spent = {"totalBytesProcessed": job.bytes_processed, "totalBytesBilled": job.bytes_billed}
    return done.replace(**spent), children, result


def _stall(job):
    running = runner._running.get((job.project, job.id))
    while running and STALL.get("text") and STALL["text"] in job.sql:
        STALLED.add(job.id)
        if running.cancelled:
            STALLED.remove(job.id)
            raise duckdb.InterruptException
        time.sleep(0.01)
    STALLED.discard(job.id)


def _fail(job, after):
    for failure in FAILURES:
        if failure["times"] and failure["after"] == after and failure["text"] in job.sql:
            failure["times"] -= 1
            raise BigQueryError(failure["reason"], failure["message"])


@around(runner, "_handle")
def _load_or_copy(handle, job, kind, *more):
    config = getattr(job.configuration, runner.JOB_TYPES[kind])
    if kind != "load":
        raise NotImplementedError(f"The strict layer's check of a {kind} job")
    reference = tables.reference(config.destinationTable)
    with ONE_AT_A_TIME:
        _check_write(reference)
        with transactions.writing(None, reference, config.writeDisposition == "WRITE_TRUNCATE"):
            try:
                return handle(job, kind, *more)
            except Exception as error:
                JOB.get().error = from_exception(error).message
                raise


def _analyse(text, interpreter):
    job = JOB.get()
    if _is_analysed(job):
        analyser.check(text, interpreter.context, job.parameters)


@around(script.Interpreter, "sql")
def _sql(run, interpreter, statement):
    job, text = JOB.get(), statement.text
    job.statements.append(text)
    if transactions.OPEN:
        ONE_AT_A_TIME.wait(0.001)  # so that transactions overlap
    _analyse(text, interpreter)
    if access.GRANT.fullmatch(text):
        transactions.refuse_inside(interpreter.cursor)
        access.grant_or_revoke(text, interpreter.context, job.dry_run)
        return interpreter.report(JobStatistics2(statementType=text.split()[0].upper()))
    return run(interpreter, script.Statement(statement.kind, definitions.parsable(text)))


@around(script.Interpreter, "expression")
def _expression(parse, interpreter, text):
    JOB.get().statements.append(text)
    _analyse(f"select {text}", interpreter)
    return parse(interpreter, text)


@around(script.Interpreter, "declare")
@around(script.Interpreter, "set")
def _assignment(assign, interpreter, statement):
    JOB.get().statements.append(statement.text)
    if found := _ASSIGNED.fullmatch(statement.text):
        _analyse(f"select {found[1] or found[2]}", interpreter)
    return assign(interpreter, statement)


@around(script, "translate")
def _read_by_a_script(translate, tree, context):
    reading.check(tree, context)
    return translate(tree, context)


@around(query, "_statement")
def _statement(run, cursor, tree, context, destination, config, dry_run, isolated):
    if isinstance(tree, exp.Transaction | exp.Commit | exp.Rollback):
        transactions.control(cursor, tree)
        verb = "BEGIN" if isinstance(tree, exp.Transaction) else tree.key.upper()
        return JobStatistics2(statementType=f"{verb}_TRANSACTION")
    tree = normalise(tree)
    target, is_mutation = target_of(tree, context), transactions.mutates(tree)
    is_dml = isinstance(tree, names.DML)
    if isinstance(tree, exp.Command):  # on row access policies
        transactions.refuse_inside(cursor)
        access.require("rowAccessPolicies.create", context.project_id)
    elif isinstance(tree, query.DDL) and tree.args.get("kind") == "SCHEMA":
        transactions.refuse_inside(cursor)
        definitions.check_dataset(tree, context)
    elif target and not is_dml:
        transactions.refuse_inside(cursor)
        reading.check_location(target)
        definitions.check_table(tree, target, context)
    elif target:
        _check_write(target, is_mutation)
    elif destination and destination.datasetId != tables.RESULTS:
        target = tables.reference(destination)
        _check_write(target)
    is_searched = is_mutation and isinstance(tree, exp.Update | exp.Delete | exp.Merge)
    read = reading.check(tree, context, target if is_searched else None)
    JOB.get().is_cloning = bool(tree.args.get("clone"))
    is_kept = target and stored(target) and isinstance(tree, exp.Create)
    writes = target and not dry_run and not (is_kept and not tree.args.get("replace"))
    with transactions.writing(cursor, target, is_mutation) if writes else nullcontext():
        done = run(cursor, tree, context, destination, config, dry_run, isolated)
    keys = ("projectId", "datasetId", "tableId")
    return done.replace(referencedTables=[dict(zip(keys, one, strict=True)) for one in read])


def _check_write(reference, is_mutation=False):
    table, name = stored(reference), names.label(*reference)
    access.require("tables.updateData", *reference)
    access.require_all_rows(reference)
    reading.check_location(reference)
    if table and table.type == "SNAPSHOT":
        raise BigQueryError("invalid", f"Table {name} is a snapshot, and snapshots are immutable.")
    if is_mutation and reference in versions.BUFFERS:
        raise invalid(
            f"UPDATE or DELETE statement over table {name} would affect rows in the streaming "
            "buffer, which is not supported"
        )
