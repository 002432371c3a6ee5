"""What a publication costs on Snowflake's emulator: a project of alike models, and the counts."""

import re
from collections import Counter
from typing import NamedTuple

_MODEL = """
select id, id as parent_id, iff(id = 1, 'paid', 'open') as status, {{ var('day', 1) }} as day
from (values (1), (2), (3)) as t(id)
"""
_CONTRACT = """
columns:
  id: {{type: integer}}
  parent_id: {{type: integer, references: {parent}.id}}
  status: {{type: string, values: [paid, open]}}
key: [id]
extra_columns: allow
"""
_TESTS = """
  - name: {name}
    columns:
      - {{name: id, data_tests: [not_null, unique]}}
      - {{name: status, data_tests: [{{accepted_values: {{arguments: {{values: [paid, open]}}}}}}]}}
      - name: parent_id
        data_tests: [{{relationships: {{arguments: {{to: "ref('{parent}')", field: id}}}}}}]
"""
_STORED = re.compile(r'(?i)\bfrom "[^"]+"\."[^"]+"\."((?:candidate|part)_\w+)"( limit 0)?')


def alike_models(count):
    """The files of a project whose models each have four tests, and a contract of the same four.

    Each model refers to the one before it, and the first to the last.
    """
    names = [f"m{number:02}" for number in range(count)]
    parents = dict(zip(names, [names[-1], *names], strict=False))
    tests = "".join(_TESTS.format(name=name, parent=parents[name]) for name in names)
    return {
        "dbt_project.yml": "name: shop\nprofile: shop\nmodels: {+materialized: table}\n",
        "models/properties.yml": f"models:{tests}",
        **{f"models/{name}.sql": _MODEL for name in names},
        **{f"contracts/{name}.yml": _CONTRACT.format(parent=parents[name]) for name in names},
    }


class Costs(NamedTuple):
    """Attributes:
    sent: The statements that the client sent, each a round trip.
    run: The same with each block of Snowflake Scripting unpacked.
    scans: The statements that read a model's rows, to check, hash or copy them.
    lookups: The reads of a model's column by the check of a model that refers to it.
    copies: The scans that write the rows again.
    """

    sent: int
    run: int
    scans: int
    lookups: int
    copies: int


def costs_of(statements):
    """Count what the emulator recorded. A plain `count(*)` reads no rows on Snowflake."""
    ran = [sql for one in statements for sql in one["inner"] or [one["text"]]]
    counts = Counter()
    for sql in ran:
        if re.match(r"(?i)create (or replace )?view", sql):
            continue
        rows_read = re.sub(r"count\(\*\) as ROWS_\w+ from", "", sql)
        if read := {table for table, no_rows in _STORED.findall(rows_read) if not no_rows}:
            counts.update(scans=1, lookups=len(read) - 1, copies=sql.startswith("create"))
    return Costs(len(statements), len(ran), counts["scans"], counts["lookups"], counts["copies"])
