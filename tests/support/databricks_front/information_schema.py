"""The relations of `information_schema`, as queries that hold what the session's user may see."""

import re
from contextlib import suppress

from errors import Refusal
from session import CATALOG
from sql_text import query_of, quoted
from unity import PRIVILEGES, principals_of

_TABLE = "table_catalog table_schema table_name"
_CONSTRAINT = "constraint_catalog constraint_schema constraint_name"
_TIMES = "created:timestamp last_altered:timestamp"
_GRANT = "grantee privilege_type is_grantable inherited_from"
# The columns of filters and masks are those that dbt-databricks reads.
COLUMNS = {
    "schemata": f"catalog_name schema_name schema_owner comment {_TIMES}",
    "tables": f"{_TABLE} table_type data_source_format table_owner comment {_TIMES}",
    "views": f"{_TABLE} view_definition",
    "columns": f"{_TABLE} column_name ordinal_position:int is_nullable full_data_type data_type "
    "comment",
    "row_filters": f"{_TABLE} filter_name target_columns",
    "column_masks": f"{_TABLE} column_name mask_name using_columns",
    "catalog_tags": "catalog_name tag_name tag_value",
    "schema_tags": "catalog_name schema_name tag_name tag_value",
    "table_tags": "catalog_name schema_name table_name tag_name tag_value",
    "column_tags": "catalog_name schema_name table_name column_name tag_name tag_value",
    "catalog_privileges": f"catalog_name {_GRANT}",
    "schema_privileges": f"catalog_name schema_name {_GRANT}",
    "table_privileges": f"{_TABLE} {_GRANT}",
}
# dbt asks for these. The front has no constraints.
EMPTY = {
    "table_constraints": f"{_CONSTRAINT} {_TABLE} constraint_type",
    "key_column_usage": f"{_CONSTRAINT} {_TABLE} column_name ordinal_position:int",
    "referential_constraints": f"{_CONSTRAINT} {_CONSTRAINT.replace('con', 'unique_con')}",
}
_TYPE_NAMES = {"bigint": "LONG", "smallint": "SHORT", "tinyint": "BYTE"}


class InformationSchema:
    def __init__(self, unity, session, sql):
        self._unity, self._session, self._sql = unity, session, sql

    def query(self, relation):
        if relation in EMPTY:
            return query_of(EMPTY[relation], [])
        if relation not in COLUMNS:
            self._unity.find(("information_schema", relation))
        level, _, topic = relation.partition("_")
        length = {"catalog": 0, "schema": 1, "schemata": 1}.get(level, 2)
        rows_of = getattr(
            self, f"_{topic if level in ('catalog', 'schema', 'table') else relation}"
        )
        rows = [
            (CATALOG, *key, *row)
            for key, found in list(self._unity.objects.items())
            if len(key) == length and self._unity.sees(self._session.user, key)
            for row in rows_of(key, found)
        ]
        return query_of(COLUMNS[relation], rows)

    def _schemata(self, key, schema):
        yield schema.owner, schema.comment, schema.created, schema.altered

    def _tables(self, key, table):
        kind = (
            ("VIEW", "UNKNOWN_DATA_SOURCE_FORMAT") if table.kind == "VIEW" else ("MANAGED", "DELTA")
        )
        yield *kind, table.owner, table.comment, table.created, table.altered

    def _views(self, key, view):
        if view.kind == "VIEW":
            yield (view.definition,)

    def _row_filters(self, key, table):
        if table.row_filter:
            yield table.row_filter

    def _column_masks(self, key, table):
        for column, (function, others) in table.masks.items():
            yield column, function, others or None

    def _tags(self, key, found):
        return [(tag, value) for (column, tag), value in found.tags.items() if not column]

    def _column_tags(self, key, table):
        return [(column, tag, value) for (column, tag), value in table.tags.items() if column]

    def _privileges(self, key, found):
        user = self._session.user
        for on, holder in self._unity.lineage(key):
            for grantee, privilege in sorted(holder.grants):
                is_shown = grantee in principals_of(user) or self._unity.manages(user, key)
                if is_shown and privilege in PRIVILEGES[found.kind]:
                    source = "NONE" if on == key else holder.kind
                    yield grantee, privilege.replace(" ", "_"), "NO", source

    def _columns(self, key, table):
        if not (self._may_want("table_schema", key[0]) and self._may_want("table_name", key[1])):
            return
        with suppress(Refusal):  # it was dropped meanwhile, or a view's source was
            fields = self._session.run(f"select * from {quoted(key)} limit 0").schema
            described = self._session.run(f"describe table {quoted(key)}").to_pylist()
            for position, (each, row) in enumerate(zip(fields, described, strict=False)):
                word = re.match(r"\w+", row["data_type"])[0]
                types = row["data_type"], _TYPE_NAMES.get(word, word.upper())
                comment = table.column_comments.get(each.name.lower(), row["comment"])
                yield each.name, position, "YES" if each.nullable else "NO", *types, comment

    def _may_want(self, column, value):
        """Describing each table would be slow, so a query that names some gets only those."""
        compared = self._sql.find(rf"\b{column}`?\)?\s*(?:=|(?<!not\s)in\b)\s*(?:\w*\()?\s*'")
        is_narrow = compared and not self._sql.find(r"\bor\b")
        return not is_narrow or f"'{value}'" in self._sql.text.lower()
