"""Snowflake's rules for objects, grants and transactions, around fakesnow, which runs the SQL."""

import re
import threading
import time
from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass, field

import duckdb
import snowflake.connector.errors
from functions import Meanings, coded, decoded, parsed
from governance import DONE, Governance
from roles import OWNER, Roles
from sqlglot import exp, parse_one
from sqlglot.errors import SqlglotError
from strictness import NAME, TEXT, Refusal, missing, not_compiled, require_snowflakes_sql, text_of

WAREHOUSES = ("SMALL", "LARGE")  # those that our roles may use. dbt's has all


@dataclass
class Object:
    kind: str
    text: str
    created: float = field(default_factory=time.time)
    query: exp.Expression | None = None
    readers: set = field(default_factory=set)
    comments: dict = field(default_factory=dict)
    columns: dict = field(default_factory=dict)
    policies: dict = field(default_factory=dict)
    tags: dict = field(default_factory=dict)
    is_secure: bool = False
    clustering: str = ""
    has_past: bool = True
    watched: bool = False
    past: str | None = None


@dataclass
class Session:
    """`fake` is fakesnow's connection."""

    fake: object
    role: str
    parameters: dict
    warehouse: str | None = None
    in_transaction: bool = False
    has_begun: bool = False
    locks: list = field(default_factory=list)
    row_count: int = 0
    zone: str = ""


class Account(Governance, Roles):
    def __init__(self, duck):
        Roles.__init__(self)
        self._duck, self._meanings = duck, Meanings(duck)
        self.objects, self.history = {}, []
        self._one_at_a_time, self._locks = threading.RLock(), defaultdict(threading.Lock)

    def run(self, session, sql, parameters):
        """An Arrow table with DuckDB's types, or rows as dicts."""
        entry = {"text": sql, "tag": parameters.get("QUERY_TAG", ""), "ended": None, "inner": []}
        entry["warehouse"] = session.warehouse
        self.history.append(entry)
        try:
            if found := re.fullmatch(rf"(?is)execute immediate ({TEXT})", sql):
                return self._script(session, text_of(found[1]), parameters, entry["inner"])
            return self._statement(session, sql, parameters)
        finally:
            entry["ended"] = time.time()

    def _script(self, session, script, parameters, ran):
        """The little of Snowflake Scripting that the product uses. Other sessions run meanwhile."""
        form = r"(?s)begin\n(.*?)(exception when other then rollback; raise;\n)?end;"
        if not (block := re.fullmatch(form, script)):
            raise not_compiled("syntax error: unexpected '<EOF>'.")
        body, handler = block.groups()
        counting = r"if \(coalesce\(sqlrowcount, 0\) <> (\d+)\) then rollback"
        statements = iter(re.findall(rf"""(?s)\s*((?:{TEXT}|"[^"]*"|[^;'"])+);""", body))
        try:
            for sql in statements:
                if test := re.fullmatch(counting, sql):
                    outcome, _ = next(statements), next(statements)
                    if session.row_count == int(test[1]):
                        continue
                    self._statement(session, "rollback", parameters)
                    sql = outcome
                if sql.startswith("return "):
                    return [{"anonymous block": text_of(sql[7:])}]
                ran.append(sql)
                self._statement(session, sql, parameters)
                time.sleep(0.002 * session.in_transaction)
        except Refusal as error:
            if handler:
                self._statement(session, "rollback", parameters)
            said = f"Uncaught exception of type 'STATEMENT_ERROR' on line 1 at position 0 : {error}"
            raise Refusal(error.code, said, error.state) from None
        return [{"anonymous block": None}]

    def _statement(self, session, sql, parameters):
        sql = re.sub(r'/\* \{"app": "dbt".*?\*/', "", sql)
        sql = re.sub(r"\A(\s*--.*)+", "", sql).strip("; \n")
        word = sql.split(None, 1)[0].lower()
        if word in ("update", "delete", "merge"):  # an insert takes no lock
            name = re.match(rf"(?i)\w+\s+(?:from |into )?({NAME})", sql)[1]
            self._lock(session, self._key(session, name), parameters)
        try:
            with self._one_at_a_time:
                if word in ("create", "alter", "drop", "grant", "revoke", "commit", "rollback"):
                    self._end(session, "rollback" if word == "rollback" else "commit")
                if word in ("create", "alter", "drop", "insert") and session.role != OWNER:
                    outer = "database" if sql.startswith("create schema") else "schema"
                    said = f"Insufficient privileges to operate on {outer}"
                    raise Refusal(3001, f"SQL access control error:\n{said}", "42501")
                for pattern, handle in self._handlers():
                    if found := re.fullmatch(f"(?is){pattern}", sql):
                        return handle(session, *found.groups()) or []
                return self._parsed(session, sql, parameters)
        finally:
            while session.locks and not session.in_transaction:
                session.locks.pop().release()

    def _lock(self, session, key, parameters):
        if (lock := self._locks[key]) not in session.locks:
            if not lock.acquire(timeout=parameters.get("LOCK_TIMEOUT", 60)):
                raise Refusal(625, "Your statement was aborted while it waited for a lock", "57014")
            session.locks.append(lock)

    def _end(self, session, how):
        if session.has_begun:
            session.fake._duck_conn.execute(how)
        session.in_transaction = session.has_begun = False

    def _handlers(self):
        listing = rf"(?: like ({TEXT}))? in schema ({NAME})(?: limit (\d+)(?: from ({TEXT}))?)?"
        return [
            ("begin(?: transaction)?", self._begin),
            ("commit|rollback", lambda session: DONE),
            (r"select current_transaction\(\)", self._transaction),
            (r"select current_warehouse\(\) as warehouse", lambda s: [{"WAREHOUSE": s.warehouse}]),
            (rf"use warehouse ({NAME})", self._use_warehouse),
            ("show parameters like 'AUTOCOMMIT'", self._autocommit),
            (rf"show (views|terse objects){listing}", self._show),
            (rf"show (?:terse )?schemas in database ({NAME})", self._schemas),
            (rf"show comments on view ({NAME})", self._comments),  # for tests alone
            *self._role_handlers(),
            (rf"alter (table|view) ({NAME}) rename to ({NAME})", self._rename),
            *self._governance_handlers(),
            (rf"alter table ({NAME}) add column (\w+ \w+ as .*)", self._computed),
            (rf"alter table ({NAME}) set data_retention_time_in_days = 0", self._no_past),
        ]

    def _begin(self, session):
        session.in_transaction = True
        return DONE

    def _transaction(self, session):
        return [{"CURRENT_TRANSACTION()": "1" if session.in_transaction else None}]

    def _use_warehouse(self, session, name):
        [name] = self._key(session, name, 1)
        if name not in WAREHOUSES and "dataraft" in session.parameters.get("QUERY_TAG", ""):
            raise not_compiled("Object does not exist, or operation cannot be performed.", 2043)
        session.warehouse = name
        return DONE

    def _autocommit(self, session):
        return [{"key": "AUTOCOMMIT", "value": str(session.parameters.get("AUTOCOMMIT", True))}]

    def _show(self, session, what, like, schema, limit, after):
        key = self._key(session, schema, 2)
        self._require_schema(key)
        pattern = re.escape(text_of(like) if like else "%").replace("%", ".*").replace("_", ".")
        rows = [
            {"name": name[2], "kind": one.kind.split()[-1].upper(), "text": one.text}
            for name, one in sorted(self.objects.items())
            if name[:2] == key and re.fullmatch(f"(?is){pattern}", name[2])
            if (what != "views" or one.kind == "view") and self._may_read(session, name)
            if not after or name[2] > text_of(after)
        ]
        return rows[: int(limit or 10_000)]

    def _schemas(self, session, database):
        [name] = self._key(session, database, 1)
        listed = f"select schema_name from duckdb_schemas() where database_name = '{name}'"
        found = [schema for (schema,) in self._duck.execute(listed).fetchall()]
        names = [decoded(s) for s in found if s != "main" and not s.startswith("_fs")]
        managed = {schema: "MANAGED ACCESS" for _, schema in self._managed}
        owners = {schema: role for (_, schema), role in self._owners.items()}
        return [
            {"name": one, "options": managed.get(one, ""), "owner": owners.get(one, OWNER)}
            for one in names
        ]

    def _comments(self, session, name):
        comments = self._find(session, self._key(session, name)).comments
        return [{"column": column, "comment": text} for column, text in comments.items()]

    def _moment(self, read):
        """From now on, tables keep their past if several are to be read."""
        for one in self.objects.values() if len(read) > 1 else ():
            one.watched, one.past = True, None
        time.sleep(0.002)  # so that the millisecond lies after all that was made so far
        return int(time.time() * 1000)

    def _rename(self, session, kind, old, new):
        """A bare new name is in the session's schema, and not in the object's."""
        old, new = self._key(session, old), self._key(session, new)
        one = self._find(session, old, kind)
        self._require_schema(new[:2])
        if new in self.objects:
            raise not_compiled(f"Object '{new[2]}' already exists.", 2002)
        made = self._duck_sql(session, one.query) if one.query else f"from {_duck_name(old)}"
        try:
            self._duck.execute(f"create {kind} {_duck_name(new)} as {made}")
        except duckdb.CatalogException:  # a broken view can be renamed too
            self._duck.execute(f"create view {_duck_name(new)} as select 1")
        self._duck.execute(f"drop {kind} {_duck_name(old)}")
        self.objects[new] = self.objects.pop(old)
        return DONE

    def _computed(self, session, name, column):
        """Only its definition shows it."""
        self._find(session, self._key(session, name)).text += f", {column.upper()}"
        return DONE

    def _no_past(self, session, name):
        self._find(session, self._key(session, name)).has_past = False
        return DONE

    def _parsed(self, session, sql, parameters):
        try:
            tree = parsed(sql.replace(" copy grants copy tags", " copy grants"))
        except SqlglotError as error:
            raise not_compiled(f"syntax error: {error}") from None
        if isinstance(tree, exp.Create) and tree.kind == "SCHEMA":
            tree.set("properties", None)  # there are no collations here
        if "dataraft" in parameters.get("QUERY_TAG", ""):
            require_snowflakes_sql(sql, tree)
        if parameters.get("TIMESTAMP_INPUT_FORMAT", "AUTO") != "AUTO" and "as timestamp" in sql:
            raise Refusal(100035, "Timestamp is not recognized", "22007")
        zone = parameters.get("TIMEZONE", "America/Los_Angeles")
        if zone != session.zone:
            session.fake._duck_conn.execute(f"set session TimeZone = '{zone}'")
            session.zone = zone
            session.fake._duck_conn.execute(f"set variable role = '{session.role}'")
        if "query_history(" in sql:
            self._put_history(tree, int(re.search(r"second, (-?\d+)", sql)[1]))
        kind = str(tree.args.get("kind")).lower()
        is_ddl = isinstance(tree, exp.Create | exp.Drop)
        if is_ddl and kind in ("table", "view"):
            work = self._create if isinstance(tree, exp.Create) else self._drop
            return work(session, sql, tree, kind, self._key(session, tree.find(exp.Table)))
        if isinstance(tree, exp.Drop) and kind == "schema":
            schema = self._key(session, tree.find(exp.Table), 2)
            self.objects = {key: one for key, one in self.objects.items() if key[:2] != schema}
        if is_ddl or isinstance(tree, exp.Use | exp.Command | exp.TruncateTable):
            return self._fake(session, tree)
        self._resolve(session, tree)
        if isinstance(tree, exp.Query):
            return self._fake(session, tree)
        return self._change(session, tree)

    def _change(self, session, tree):
        key = self._key(session, tree.this.find(exp.Table))
        if (one := self.objects[key]).watched and not one.past:
            one.past = f"memory.main.past_{len(self.history)}"
            self._duck.execute(f"create or replace table {one.past} as from {_duck_name(key)}")
        # Each statement sees what was committed before it, so DuckDB's snapshot begins late.
        if session.in_transaction and not session.has_begun:
            session.fake._duck_conn.execute("begin")
            session.has_begun = True
        if tree.args.get("overwrite"):
            tree.set("overwrite", None)
            session.fake._duck_conn.execute(f"delete from {_duck_name(key)}")
        if isinstance(tree, exp.Merge):  # fakesnow's own fails inside a transaction
            merge = self._meanings.applied(tree).sql("duckdb")
            [(session.row_count,)] = session.fake._duck_conn.execute(merge).fetchall()
        else:
            session.row_count = self._fake(session, tree)[0].column(0)[0].as_py()
        return [{"number of rows": session.row_count}]

    def _create(self, session, sql, tree, kind, key):
        self._require_schema(key[:2])
        old = self.objects.get(key)
        if old and tree.args.get("exists"):
            return DONE
        if old and not (tree.args.get("replace") and old.kind.endswith(kind)):
            raise not_compiled(f"Object '{key[2]}' already exists.", 2002)
        is_transient = bool(tree.find(exp.TransientProperty))
        one, query = Object("transient " * is_transient + kind, ""), tree.expression
        if clone := tree.args.get("clone"):
            source = self._find(session, self._key(session, clone.this), "table")
            if source.kind == "transient table" and not is_transient:
                raise not_compiled("Transient object cannot be cloned to a permanent object.", 2120)
            query = exp.select("*").from_(clone.this)
            one.text, one.policies, one.tags = deepcopy((source.text, source.policies, source.tags))
        keeps_grants = old and tree.find(exp.CopyGrantsProperty)
        one.readers = old.readers if keeps_grants else self._future_readers(key, kind)
        if kind == "view":
            one.text, one.query = f"{sql};", query.copy()  # it may keep the statement's end
            one.is_secure = bool(tree.find(exp.SecureProperty))
            for note in tree.find_all(exp.CommentColumnConstraint, exp.SchemaCommentProperty):
                column = note.find_ancestor(exp.ColumnDef)
                one.comments[column.name if column else ""] = note.this.name
        if query:
            self._resolve(session, query)
        for constraint in list(tree.find_all(exp.PrimaryKey, exp.ColumnConstraint)):
            constraint.pop()  # no key is enforced
        name = tree.find(exp.Table) if query else tree.this
        self._fake(
            session, exp.Create(this=name, kind=kind.upper(), expression=query, replace=True)
        )
        one.columns = self._types(key)
        if old and " copy tags" in sql:  # a column that changes its type loses its own
            same = {"", *(name for name, _ in old.columns.items() & one.columns.items())}
            one.tags = {name: tags for name, tags in old.tags.items() if name in same}
        self.objects[key] = one
        return DONE

    def _types(self, key):
        described = self._duck.execute(f"describe {_duck_name(key)}").fetchall()
        return {decoded(name): kind for name, kind, *_ in described}

    def _drop(self, session, sql, tree, kind, key):
        if key in self.objects or not tree.args.get("exists"):
            self._find(session, key, kind)
            self._duck.execute(f"drop {kind} {_duck_name(key)}")
            del self.objects[key]
        return DONE

    def _resolve(self, session, tree, moment=None):
        """Refuse a table that is not there for this role, and put its past in where AT asks."""
        own = {cte.alias.upper() for cte in tree.find_all(exp.CTE)}
        for table in list(tree.find_all(exp.Table)):
            if table.db.lower() == "information_schema":
                continue
            if table.catalog == "memory" or not table.name or table.name.upper() in own:
                continue
            one = self._find(session, key := self._key(session, table))
            try:
                self._duck.sql(f"from {_duck_name(key)}" if one.query else "select 1")
            except duckdb.Error:
                raise not_compiled(f"Failure during expansion of view '{key[2]}'", 2037) from None
            if when := table.args.get("when"):
                moment = int(when.find(exp.Literal).name) / 1000
                table.set("when", None)
            if moment and (one.created > moment or not one.has_past):
                said = f"Time travel data is not available for table {table.name}."
                raise Refusal(707, said, "02000")
            if moment and one.query:
                past = exp.select("*").from_(one.query.copy().subquery())
                self._resolve(session, past, moment)
                table.replace(past.subquery(table.alias_or_name))
            elif moment and one.past:
                table.replace(exp.to_table(one.past))

    def _put_history(self, tree, seconds):
        recent = (e for e in self.history if not e["ended"] or e["ended"] > time.time() + seconds)
        texts = [entry["text"] for entry in recent]
        made = "create or replace table memory.main.history as select unnest(?) as query_text"
        self._duck.execute(made, [texts])
        tree.find(exp.From).set("this", exp.to_table("memory.main.history"))

    def _duck_sql(self, session, query):
        tree = self._meanings.applied(query.copy())
        return session.fake.cursor()._transform(tree, None).sql("duckdb")

    def _fake(self, session, tree):
        cursor = session.fake.cursor()
        try:
            cursor._execute(cursor._transform(self._meanings.applied(tree), None))
        except (duckdb.Error, snowflake.connector.errors.Error) as error:
            cause = error.__cause__ or error
            said = decoded(str(cause))
            if isinstance(
                cause, duckdb.BinderException | duckdb.ParserException | duckdb.CatalogException
            ):
                raise not_compiled(f"invalid identifier: {said}", 904) from None
            raise Refusal(100038, said, "22018") from None
        return cursor._arrow_table, [str(c[1]) for c in session.fake._duck_conn.description]

    def _find(self, session, key, kind=""):
        if key not in self.objects or not self._may_read(session, key):
            raise missing("Object", *key)
        if not (one := self.objects[key]).kind.endswith(kind):
            raise not_compiled(f"Object found is of type '{one.kind}', not {kind}.", 2203)
        return one

    def _require_schema(self, key):
        listed = "from duckdb_schemas() where database_name = ? and schema_name = ?"
        if not self._duck.execute(listed, list(map(coded, key))).fetchall():
            raise missing("Schema", *key)

    def _key(self, session, name, length=3):
        """The parts of a name as they are stored, filled in from the session."""
        table = parse_one(name, into=exp.Table, read="snowflake") if isinstance(name, str) else name
        parts = [part.name if part.quoted else part.name.upper() for part in table.parts]
        around = [session.fake.database, decoded(session.fake.schema or "")]
        return (*around[: length - len(parts)], *parts)


def _duck_name(key):
    return ".".join(f'"{coded(part)}"' for part in key)
