"""A SQL warehouse: checks a statement's rights, has Spark run it, and keeps Unity up to date."""

import threading
import uuid
from collections import defaultdict
from dataclasses import replace

import pyarrow
from delta import DeltaTable
from errors import Refusal
from governance import Governance
from information_schema import InformationSchema
from session import CATALOG
from sql_text import NAME, PART, TEXT, Sql, parts_of, quoted, unquoted
from unity import OWNER, Securable, Unity, key_of, now

_HISTORY = rf"desc(?:ribe)? history ({NAME})(?: limit (\d+))?"
_DETAIL = rf"desc(?:ribe)? detail ({NAME})"
_INFORMATION = rf"(?<![\w.`])(?:`?(?:system|{CATALOG})`?\.)?`?information_schema`?\.({PART})"
_SPELLINGS = {
    r"\busing delta\b": "using iceberg",
    r"\bcollate `?utf8_binary\b`?": "",  # which is how Spark 3.5 always compares
    r"\bwith schema (?:binding|compensation)\b": "",
    r"\bsession_user\s*\(\s*\)": "current_user()",
    r"\bis_account_group_member\s*\(": "front_is_member(current_user(), ",
    r"\bcurrent_metastore\s*\(\s*\)": f"'aws:us-west-2:{uuid.uuid4()}'",
    r"\bcluster by\s*(?:\([^()]*\)|auto\b|none\b)": "",
}


class Warehouse:
    """A handler takes the session and its pattern's groups, and gives an Arrow table or None."""

    def __init__(self):
        self._unity = Unity()
        self._changing = defaultdict(threading.Lock)  # so that Spark and Unity agree on a name
        schema = "(?:schema|database)"
        self._handlers = [
            *Governance(self._unity).handlers,
            (rf"set (?!time zone)({NAME})(?:\s*=\s*(.+))?", self._set),
            (rf"use catalog ({PART}|{TEXT})", self._use_catalog),
            (rf"use (?:{schema} )?({NAME})", self._use),
            (rf"(create {schema} (?:if not exists )?({NAME}).*)", self._create_schema),
            (rf"(drop {schema} (?:if exists )?({NAME}).*)", self._drop_schema),
            (rf"(create (or replace )?(table|view) (?:if not exists )?({NAME})(.*))", self._create),
            (rf"(drop (table|view) (?:if exists )?({NAME}).*)", self._drop),
            (rf"alter (table|view) ({NAME}) rename to ({NAME})", self._rename),
            (rf"(alter view ({NAME}) as\b\s*(.*))", self._redefine),
            (rf"(alter (?:table|view) ({NAME}) .*)", self._alter),
            (rf"comment on (table|view) ({NAME}) is (.*)", self._comment),
            (rf"comment on column ({NAME})\.({PART}) is (.*)", self._comment_on_column),
            (rf"(show (?:tables|views) (?:in|from) ({NAME}).*)", self._list),
            (
                r"((?:insert (?:into|overwrite)|merge into|update|delete from|truncate) "
                rf"(?:table )?({NAME}).*)",
                self._write,
            ),
            (rf"(desc(?:ribe)? (?:table )?(?:extended |formatted )?({NAME}))", self._describe),
            ("(.*)", self._run),
        ]

    def execute(self, session, statement):
        sql = Sql(statement)
        for pattern, handler in self._handlers:
            if (groups := sql.match(pattern)) is not None:
                return handler(session, *groups)
        raise AssertionError("the last pattern matches anything")

    def _run(self, session, text, target=None):
        """Runs it in Spark's words, if the user may read all that it names besides its target."""
        sql = Sql(text)
        for key in self._named_in(session, sql):
            if key != target:
                self._unity.require_reading(session.user, key)

        def table(name):
            return DeltaTable(self._unity, session, name)

        information = InformationSchema(self._unity, session, sql)
        answers = {
            **_SPELLINGS,
            rf"({NAME}) version as of (\d+)": lambda name, version: table(name).as_of(version),
            rf"\b{_HISTORY}": lambda name, limit: table(name).history(limit),
            rf"\b{_DETAIL}": lambda name: table(name).detail(),
            _INFORMATION: lambda name: f"({information.query(unquoted(name).lower())})",
        }
        for pattern, new in answers.items():
            sql = sql.replace(rf"(?<!\w){pattern}", new)
        return session.run(sql.text)

    def _named_in(self, session, sql):
        """The keys of the known tables and views that a statement names."""
        keys = []
        for keyword, name in sql.find(rf"(?:\b(from|join|using|table) )?({NAME})"):
            parts = [part.lower() for part in parts_of(name)]
            if not parts:  # it is inside a literal
                continue
            if keyword and len(parts) == 1:
                parts.insert(0, session.schema)
            key = tuple(parts[1:3] if parts[0] == CATALOG else parts[:2])
            if len(key) == 2 and key in self._unity.objects:
                if keyword:
                    key_of(session, name)  # refuses Iceberg's metadata tables, which Delta lacks
                keys.append(key)
        return tuple(dict.fromkeys(keys))

    def _set(self, session, parameter, value):
        if value is not None:
            session.set(unquoted(parameter), unquoted(value))
        return session.get(unquoted(parameter))

    def _use_catalog(self, session, name):
        key_of(session, quoted([unquoted(name)]), 0)

    def _use(self, session, name):
        key = key_of(session, name, 1)
        session.run(f"use {quoted(key)}")
        (session.schema,) = key

    def _list(self, session, text, name):
        self._unity.require(session.user, "USE SCHEMA", key_of(session, name, 1))
        return session.run(text)

    def _describe(self, session, text, name):
        key = key_of(session, name)
        self._unity.require_reading(session.user, key)
        described = session.run(text)
        rows, comments = described.to_pylist(), self._unity.find(key).column_comments
        for row in rows:
            row["comment"] = comments.get(row["col_name"].lower(), row["comment"])
            if (row["col_name"], row["data_type"]) == ("Provider", "iceberg"):
                row["data_type"] = "delta"
        return pyarrow.Table.from_pylist(rows, described.schema)

    def _create_schema(self, session, text, name):
        key = key_of(session, name, 1)
        self._unity.require(session.user, "CREATE SCHEMA", ())
        with self._changing[key]:
            session.run(text)
            made = Securable("SCHEMA", session.user, comment=_comment_in(session, Sql(text)))
            self._unity.objects.setdefault(key, made)

    def _drop_schema(self, session, text, name):
        key = key_of(session, name, 1)
        self._unity.require_managing(session.user, key)
        session.run(text)
        for held in list(self._unity.objects):
            if held[:1] == key:
                self._unity.objects.pop(held, None)

    def _create(self, session, text, replaces, kind, name, rest):
        """A replaced table keeps its grants and policies, and a replaced view loses them."""
        key, objects = key_of(session, name), self._unity.objects
        self._unity.require(session.user, "CREATE TABLE", key[:1])
        head, query = Sql(rest).match(r"(.*?)(?:\bas\b\s*(.*))?")
        made = Securable(kind.upper(), session.user, comment=_comment_in(session, Sql(head)))
        if made.kind == "VIEW":
            made = self._defined(session, made, query or "")
        with self._changing[key]:
            if (old := objects.get(key)) and replaces:
                self._unity.require_managing(session.user, key)
            self._run(session, text, key)
            objects.setdefault(key[:1], Securable("SCHEMA", OWNER))
            if not old or (replaces and made.kind == "VIEW"):
                objects[key] = made
            elif replaces:
                old.altered, old.comment = now(), made.comment

    def _defined(self, session, view, query):
        sources = self._named_in(session, Sql(query))
        return replace(view, definition=query, sources=sources, altered=now(), column_comments={})

    def _redefine(self, session, text, name, query):
        key = key_of(session, name)
        self._unity.require_owning(session.user, key)
        with self._changing[key]:
            view = self._unity.find(key)
            self._run(session, text, key)
            vars(view).update(vars(self._defined(session, view, query)))

    def _drop(self, session, text, kind, name):
        key = key_of(session, name)
        self._unity.require_managing(session.user, key)
        with self._changing[key]:
            if (found := self._unity.objects.get(key)) and found.kind != kind.upper():
                message = f"{quoted(key)} is a {found.kind}. Use DROP {found.kind} instead."
                raise Refusal("WRONG_COMMAND_FOR_OBJECT_TYPE", message, "42809")
            session.run(text)
            self._unity.objects.pop(key, None)

    def _rename(self, session, kind, name, new_name):
        key, new_key = key_of(session, name), key_of(session, new_name)
        self._unity.require_managing(session.user, key)
        with self._changing[key]:
            self._unity.find(key)
            session.run(f"alter {kind} {quoted(key)} rename to {quoted(new_key)}")
            self._unity.objects[new_key] = self._unity.objects.pop(key)

    def _alter(self, session, text, name):
        key = key_of(session, name)
        self._unity.require_managing(session.user, key)
        self._run(session, text, key)

    def _comment(self, session, kind, name, comment):
        text = "''" if comment.lower() == "null" else comment
        self._alter(session, f"alter {kind} {name} set tblproperties ('comment' = {text})", name)
        self._unity.find(key_of(session, name)).comment = _value_of(session, comment)

    def _comment_on_column(self, session, name, column, comment):
        found = self._unity.find(key_of(session, name))
        if found.kind == "VIEW":
            self._unity.require_owning(session.user, key_of(session, name))
            session.run(f"select {column} from {name} limit 0")  # fails if there is no such column
            found.column_comments[unquoted(column).lower()] = _value_of(session, comment)
        else:
            self._alter(session, f"alter table {name} alter {column} comment {comment}", name)

    def _write(self, session, text, name):
        key = key_of(session, name)
        self._unity.require(session.user, "MODIFY", key)
        self._run(session, text)
        if table := self._unity.objects.get(key):
            table.altered = now()


def _comment_in(session, head):
    """The comment of the object itself, which stands outside the brackets of its columns."""
    found = head.replace(r"\((?:[^()]|\([^()]*\))*\)", " ").find(rf"\bcomment ({TEXT})")
    return _value_of(session, found[0][0]) if found else None


def _value_of(session, literal):
    return session.run(f"select {literal}")[0][0].as_py()
