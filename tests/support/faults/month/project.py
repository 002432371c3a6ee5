"""The team's dbt project and its sources, and in plain Python the rows that dbt must build."""

import json

from support.dbt_project import DbtProject
from support.faults.month.model import ASSETS, RETAINED, WITH_THE_LAKES_GRANTS, Build, Table

BAD_DATA = ("contract", "dbt test", "staging test")
_PEOPLE = 130  # enough rows for releases to share them
_SOURCE_COLUMNS = {"id": "integer", "person": "text", "amount": "integer", "night": "integer"}
_FILES = {
    "models/stg_customers.sql": "select * from {{ source('raw', 'customers') }}",
    "models/properties.yml": """
sources: [{name: raw, tables: [{name: customers}, {name: orders}, {name: payroll}]}]
models:
  - {name: stg_customers, columns: [{name: person, data_tests: [not_null]}]}
  - {name: customers, columns: [{name: id, data_tests: [unique]}]}
  - {name: orders, columns: [{name: id, data_tests: [not_null]}]}
  - {name: payroll, columns: [{name: id, data_tests: [unique]}]}
""",
    "all_marts.yml": "{columns: {amount: {min: 0}}, extra_columns: allow}",
}
_READING = {
    "customers": "{{ ref('stg_customers') }} where person is not null",
    "orders": "{{ source('raw', 'orders') }}",
    "payroll": "{{ source('raw', 'payroll') }}",
}
_INCREMENTAL = {
    "materialized": "incremental",
    "unique_key": "id",
    "on_schema_change": "sync_all_columns",
}


class Project:
    """`orders` is incremental, and its source has only one night's rows, so its history matters.

    A column `extra_<n>` is the night plus n.
    """

    def __init__(self, folder, database, pick):
        self.database, self.pick, self.night = database, pick, 0
        self.dbt = DbtProject.create(folder / "shop", _FILES, {"prod": database.output})
        self.mirror, self.is_governed = folder / "mirror", False
        self.people = [f"person-{number:03}" for number in range(_PEOPLE)]
        self.readers = {"customers": {"analyst"}, "orders": {"analyst", "hr"}, "payroll": {"hr"}}
        self.extras = {name: [0] for name in ASSETS}
        self._rows = {name: {} for name in ASSETS}
        self._is_history_lost = True
        for name in ASSETS:
            for id, person in enumerate(self.people):
                self._put(name, id, person)

    def forget(self, person):
        """Delete someone's rows from dbt's tables, and from the next loads."""
        for rows in self._rows.values():
            for id in [id for id, row in rows.items() if row["person"] == person]:
                del rows[id]
        for name in () if self._is_history_lost else ASSETS:
            self.database.sql(f"delete from analytics_build.{name} where person = '{person}'")

    def lose_history(self):
        """The next load has all the orders again."""
        self._is_history_lost = True

    def change_columns(self, name, is_adding):
        if is_adding or not self.extras[name]:
            self.extras[name].append(self.night + 1)
        else:
            self.extras[name].pop(0)

    def load(self, bad_data=None):
        """Write the project's files and load a night's rows. Gives the build that must follow."""
        self.night += 1
        self._write_files()
        for name in ASSETS:
            self._change_rows(name)
        among = {"contract": ASSETS, "dbt test": ("customers", "payroll")}
        failing = self.pick.choice(among.get(bad_data, ["customers"]))
        if bad_data == "contract":  # so that the samples have the next person to be erased
            self._put(failing, len(self.people) - 1, amount=-1)
        loads = {name: list(rows.values()) for name, rows in self._rows.items()}
        if not self._is_history_lost:
            loads["orders"] = [row for row in loads["orders"] if row["night"] == self.night]
        if bad_data == "dbt test":
            loads[failing].append(loads[failing][0])
        if bad_data == "staging test":
            loads[failing].append(loads[failing][0] | {"id": -1, "person": None})
        self._fill_sources(loads)
        self._is_history_lost = False
        return Build(
            {name: self._table(name, loads[name]) for name in ASSETS},
            {name: frozenset(roles) for name, roles in self.readers.items()},
            failing_dbt=frozenset([failing] if bad_data in BAD_DATA[1:] else []),
            failing_contract=frozenset([failing] if bad_data == "contract" else []),
        )

    def _put(self, name, id, person=None, amount=None):
        person = person or self._rows[name][id]["person"]
        amount = amount or self.pick.randrange(1000)
        self._rows[name][id] = {"id": id, "person": person, "amount": amount, "night": self.night}

    def _change_rows(self, name):
        rows = self._rows[name]
        spoiled = [id for id, row in rows.items() if row["amount"] < 0]
        for id in [*spoiled, *self.pick.sample(list(rows), self.pick.choice([1, 3, 10, 100]))]:
            self._put(name, id)
        if name != "orders":
            rows.pop(self.pick.choice([id for id in rows if id >= _PEOPLE] or [None]), None)
        for number in range(2):
            self._put(name, _PEOPLE + self.night * 2 + number, self.pick.choice(self.people))

    def _table(self, name, loaded):
        """A row that an incremental model doesn't get again has NULL in a new column."""
        for row in loaded:
            row["extras"] = {n: row["night"] + n for n in self.extras[name]}
        return Table.of(
            {column: row[column] for column in _SOURCE_COLUMNS}
            | {f"extra_{n}": row["extras"].get(n) for n in self.extras[name]}
            for row in self._rows[name].values()
        )

    def _fill_sources(self, loads):
        columns = ", ".join(" ".join(column) for column in _SOURCE_COLUMNS.items())
        statements = ["create schema if not exists raw"]
        for name, rows in loads.items():
            values = ", ".join(repr(tuple(row[key] for key in _SOURCE_COLUMNS)) for row in rows)
            statements += [
                f"create table if not exists raw.{name} ({columns})",
                f"delete from raw.{name}",
                f"insert into raw.{name} values {values.replace('None', 'null')}",
            ]
        self.database.sql(*statements)

    def _write_files(self):
        marts = {"orders": dict(_INCREMENTAL), "payroll": {}}
        settings = {"mirror": str(self.mirror), "retention": {"keep": RETAINED}}
        settings |= {"build_suffix": "_build", "lock_timeout": 120}
        if self.database.roles:
            settings["grants"] = sorted(self.readers[WITH_THE_LAKES_GRANTS])
            for name, config in marts.items():
                config["+grants"] = {"select": sorted(self.readers[name])}
        if self.is_governed:
            marking = {"dataraft": {"contract": ["dbt", "all_marts.yml"]}}
            marts |= {"+schema": "build", "+meta": marking}
            self.dbt.write({"dataraft.yml": json.dumps(settings)})
        models = {"shop": {"+materialized": "table", "marts": marts}}
        project = {"name": "shop", "profile": "shop", "models": models}
        self.dbt.write({"dbt_project.yml": json.dumps(project)})
        for name in ASSETS:
            columns = [*_SOURCE_COLUMNS, *(f"night + {n} as extra_{n}" for n in self.extras[name])]
            select = f"select {', '.join(columns)} from {_READING[name]}"
            self.dbt.write({f"models/marts/{name}.sql": select})
