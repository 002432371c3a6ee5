"""Releases store only the rows that changed, and still equal their tables exactly."""

import hashlib
import random
import shutil
import struct
from collections import Counter
from contextlib import closing
from itertools import pairwise, permutations

import duckdb
import pytest
import sqlglot
from sqlglot import TokenType
from support.ducklake import ON_DUCKLAKE
from support.warehouse import rows_of

import dataraft_dbt as dr
from dataraft_dbt.checks import carry_over, runner
from dataraft_dbt.checks.probe import OWN_FUNCTIONS
from dataraft_dbt.engines.duckdb import freezer as freezing, positional_match
from dataraft_dbt.engines.ducklake.connection import open_connection
from dataraft_dbt.engines.fingerprint import Fingerprint
from dataraft_dbt.engines.freezer import Freezer
from dataraft_dbt.engines.relations import Bookmark
from dataraft_dbt.releases import row_diff
from dataraft_dbt.store import row_matching, sharing

CONTRACT = """
columns: {id: {min: %d}, v: {pattern: '[a-z0-9]+'}, n: {nullable: true}}
key: [id]
rules: [{name: short, check: length(v) < 9}]
"""


ON_POSTGRES = pytest.param("postgres", marks=pytest.mark.xdist_group("postgres"))


@pytest.fixture(params=["duckdb", ON_DUCKLAKE, ON_POSTGRES])
def house(request, monkeypatch):
    """The engines that share rows, with thresholds that a small table reaches."""
    monkeypatch.setattr(sharing, "MIN_ROWS", 1)
    monkeypatch.setattr(row_matching, "WINDOW_ROWS", 30)
    monkeypatch.setattr(positional_match, "FIRST_ROWS", 4)
    found = request.getfixturevalue(f"{request.param}_warehouse")
    found.table = f"{found.schema}.orders"
    return found


def numbered(first, end, more=""):
    return (
        f"select cast(i as bigint) as id, 'v' || i % 7 as v, cast(i % 3 as int) as n {more} "
        f"from generate_series({first}, {end - 1}) as t(i)"
    )


def rebuild(house, select):
    house.sql(f"create table {house.table}_next as {select}")
    house.sql(f"drop table {house.table}")
    house.sql(f"alter table {house.table}_next rename to orders")


def assert_is_the_table(house):
    view = house.name("published", "orders")
    texts = (house.sql(f"select cast(t as text) from {one} as t") for one in (house.table, view))
    assert Counter(next(texts)) == Counter(next(texts))


def one_rule(house, check):
    rules, columns = [dr.Rule(name="r", check=check)], {"id": dr.Column()}
    return dr.Contract(columns=columns, extra_columns="allow", rules=rules, dialect=house.engine)


def stored(run):
    """The rows of each part, and how many of them the release lacks."""
    return [(piece.part.rows, piece.removed) for piece in run.record.slices]


@pytest.mark.parametrize(
    ("select", "parts"),
    [
        ("select * from {}", [(1000, 0)]),
        ("select * from {} order by v, id desc", [(1000, 0)]),
        ("select * from {} where id % 100 <> 63", [(1000, 10)]),
        ("select * from {0} union all select * from {0} where id < 5", [(1000, 0), (5, 0)]),
        ("select id, v, nullif(n, cast(id as int)) as n from {} order by v", [(1000, 3), (3, 0)]),
        ("select id, v, n + 1 as n from {}", [(1000, 0)]),
    ],
)
def test_only_the_rows_that_changed_are_stored(house, select, parts):
    first = house.put_as_written(numbered(0, 1000)).publish()
    rebuild(house, select.format(house.table))
    second = house.publish()
    assert stored(second) == parts
    assert (second.record.parts[0] == first.record.parts[0]) == ("n + 1" not in select)
    assert_is_the_table(house)
    assert len(house.read(release=first.id)) == 1000
    assert dr.verify(house.lake).ok


@pytest.mark.parametrize("kinds", [1, 5, 990])
def test_repeated_rows_are_kept_as_often_as_they_occur(house, kinds):
    rows = f"select i % {kinds} as id from generate_series(0, 999) as t(i)"
    house.put_as_written(rows).publish()
    run = house.put_as_written(f"{rows} where i <> 0 order by i desc").publish()
    assert stored(run) == [(1000, 1)]
    assert_is_the_table(house)
    assert stored(house.put_as_written(f"{rows} order by 1").publish()) == [(1000, 1), (1, 0)]
    assert_is_the_table(house)


def test_a_column_with_one_value_is_stored_once_and_not_in_the_ledger(house, tmp_path):
    for day in ("2031-01-01", "2032-01-02", "2032-01-02"):
        run = house.put_as_written(numbered(0, 500, f", timestamp '{day}' as at")).publish()
        assert stored(run) == [(500, 0)]
        assert_is_the_table(house)
    assert dr.verify(house.lake).parts == 2
    entries = house.name("_dataraft", "entries")
    assert house.sql(f"select 1 from {entries} where body like '%2032-01%'") == []
    dr.mirror(house.lake, tmp_path / "mirror")
    assert rows_of(dr.source_release(tmp_path / "mirror", "orders")) == house.read()
    # Nor can its digest be guessed: the same value gets another.
    for day in ("2033-01-03", "2032-01-02"):
        later = house.put_as_written(numbered(0, 500, f", timestamp '{day}' as at")).publish()
    assert later.record.snapshot.constants.digest != run.record.snapshot.constants.digest


def test_values_that_a_constant_hides_leave_the_mirror_with_their_release(house, tmp_path):
    rows = "select i as id, cast({} as text) as email from generate_series(1, 100) as t(i)"
    first = house.put_as_written(rows.format("'user' || i")).publish()
    assert house.put_as_written(rows.format("null")).publish().record.shared_rows == 100

    def mirrored_emails():
        dr.mirror(house.lake, tmp_path / "mirror")
        files = f"read_parquet('{tmp_path}/mirror/data/*/*', union_by_name = true)"
        return duckdb.sql(f"select count(email) from {files}").fetchall()[0][0]

    assert mirrored_emails() == 100
    assert dr.prune(house.lake, release=first.id, apply=True).hidden_rows == 100
    assert mirrored_emails() == 0
    house.put_as_written(rows.format("'user' || i")).publish()
    assert mirrored_emails() == 100
    assert rows_of(dr.source_release(tmp_path / "mirror", "orders")) == house.read()


def test_no_condition_meets_a_removed_row(house):
    rows = "select case when i = 5 then 'secret' else cast(i as text) end as id"
    house.put_as_written(f"{rows} from generate_series(1, 100) as t(i)").publish()
    house.sql(f"delete from {house.table} where id = 'secret'")
    negative = "select * from {} where cast(id as int) < 0"
    rule = dr.Rule(name="r", query=negative.format("{{ this }}"))
    run = house.publish(None, dr.Contract(columns={"id": dr.Column()}, rules=[rule]))
    assert (run.status, stored(run)) == ("published", [(100, 1)])
    assert house.sql(negative.format(house.name("published", "orders"))) == []
    assert rows_of(dr.source_release(house.lake, "orders").where("cast(id as int) < 0")) == []
    assert dr.verify(house.lake).ok


def test_a_very_wide_table_shares_its_rows(house):
    columns = "".join(f", cast(i % 2 as smallint) as c{n}" for n in range(900))
    house.put_as_written(numbered(0, 10, columns)).publish()
    house.sql(f"update {house.table} set c899 = 7 where id = 3")
    assert stored(house.publish()) == [(10, 1), (1, 0)]


def test_a_rule_on_the_whole_row_sees_a_constant_column(house):
    texts = {"duckdb": ["#4 > 0"], "postgres": ["cast(this.* as text) not like '%-7%'"]}
    contract = one_rule(house, *texts[house.engine])
    for top, faults in [(900, {}), (-7, {"r": 100})]:
        house.put_as_written(numbered(0, 100, f", {top} as top"))
        assert house.failures(None, contract) == faults


def test_a_check_is_carried_over_only_for_rows_that_passed_it(house):
    house.put_as_written(numbered(0, 1000)).publish(None, CONTRACT % 0)
    house.sql(f"insert into {house.table} {numbered(1000, 1010)}")
    run = house.publish(None, CONTRACT % 0)
    for name in ("id.min", "id.not_null", "v.pattern", "short", "key"):
        check = run.quality.check(name)
        assert (check.tested_rows, check.carried_rows) == (1010, 1000), name

    assert house.failures(None, CONTRACT % 10) == {"id.min": 10}
    house.sql(f"insert into {house.table} values (7, 'much too long', 1), (null, 'a', 1)")
    faults = {"v.pattern": 1, "short": 1, "id.not_null": 1, "key": 3}
    assert house.failures(None, CONTRACT % 0) == faults
    house.sql(f"delete from {house.table} where id is null")
    waived = house.publish(None, CONTRACT % 0, waive=dict.fromkeys(faults, "known"))
    assert waived.is_current
    assert house.failures(None, CONTRACT % 0) == {"v.pattern": 1, "short": 1, "key": 2}


def test_a_constant_column_is_checked_as_it_is_now(house):
    contract = one_rule(house, "id < top")
    for top, faults in [(500, {}), (900, {}), (490, {"r": 10})]:
        house.put_as_written(numbered(0, 500, f", {top} as top"))
        assert house.failures(None, contract) == faults
    # The stored rows say 10, but the release that passed said 900.
    house.put_as_written(numbered(0, 400, ", 10 as top")).publish(asset="other")
    house.put_as_written(numbered(0, 400, ", 900 as top")).publish(None, contract, asset="other")
    house.put_as_written(numbered(0, 400, ", 10 as top"))
    assert house.failures(None, contract, asset="other") == {"r": 390}


@pytest.mark.parametrize(
    ("rule", "is_carried"),
    [
        ("coalesce(n, 0) between 0 and 2 and lower(v) like 'v%'", True),
        ("day < date '2031-01-01'", True),
        ("day < current_date", False),
        ("day < now()", False),
        ("random() < 2", False),
        ("id in (select id from {{ this }})", False),
        ("id >= 0 -- so far\n and true", True),
        ("extract(year from day + interval '1' day) > 0 and cast(day as timestamp) >= day", True),
        ("case when v ~ '.*' then substring(v from 1 for 1) in ('v', 'w') end", True),
        ("cast(concat('2031', '-01-01') as date) > day", False),
    ],
)
def test_a_rule_that_reads_more_than_its_row_runs_afresh(house, rule, is_carried):
    house.put_as_written(numbered(0, 100, ", date '2020-01-01' + cast(i as int) as day"))
    contract = one_rule(house, rule)
    house.publish(None, contract)
    check = house.publish(None, contract).quality.check("r")
    assert (check.status, check.carried_rows) == ("passed", 100 * is_carried)


def test_a_users_function_or_another_engine_version_runs_afresh(house, monkeypatch):
    def define(result):
        body = f"function public.sign(x text) returns int return {result}"
        return f"create or replace {body if house.engine == 'postgres' else macro % result}"

    macro = "macro sign(x) as %d"
    contract = one_rule(house, "sign(v) = 1")
    house.sql(define(1))
    assert house.put_as_written(numbered(0, 100)).publish(None, contract).is_current
    house.sql(define(0))
    try:
        assert house.failures(None, contract) == {"r": 100}
    finally:
        house.sql("drop function sign" if house.engine == "duckdb" else "drop function public.sign")

    house.publish(None, CONTRACT % 0, waive={"breaking_change": "another contract"})
    with dr.Lake(house.lake) as lake:
        later = Fingerprint("the next version", frozenset())
        monkeypatch.setattr(lake.engine, "fingerprint", lambda: later)
        run = dr.publish(lake, house.result, "orders", house.contract(CONTRACT % 0))
    assert not any(check.carried_rows for check in run.quality.checks)


def verdicts(quality):
    return {c.name: (c.status, c.failed_rows) for c in quality.checks if c.kind == "check"}


def publish_and_compare(house, contract):
    """The checks of a publication, whose verdicts are those of checking the whole table."""
    with dr.Lake(house.lake) as lake:
        afresh = dr.check(lake, house.result, "orders", contract).quality
        quality = dr.publish(lake, house.result, "orders", contract, stop_on_failure=False).quality
    assert verdicts(quality) == verdicts(afresh)
    return [check for check in quality.checks if check.kind == "check"]


def warnings_of(house, checks):
    rules = [dr.Rule(name=f"r{n}", check=sql, severity="warn") for n, sql in enumerate(checks)]
    return dr.Contract(rules=rules, dialect=house.engine)


NAMES = "text date day year time timestamp double uuid bool binary escape lower list int4 C".split()  # noqa: SIM905


def test_a_column_counts_as_read_though_it_is_named_like_a_type_or_a_keyword(house):
    forms = ["{0} <> '#'", "this.{0} not like '#%'", "cast({0} as varchar) between 'a' and 'z'"]
    forms += ["{0}[1] <> '#'", "{0}[1:1] <> '#'"] if house.engine == "duckdb" else []
    contract = warnings_of(house, [form.format(name) for name in NAMES for form in forms])

    def put(constant):
        values = {name: "'#'" if name in constant else "'x' || i" for name in NAMES}
        columns = "".join(f', cast({sql} as text) as "{name}"' for name, sql in values.items())
        house.put_as_written(numbered(0, 50, columns))

    put([])
    assert house.publish(None, contract).is_current
    for constant in (NAMES[::2], NAMES[1::2]):
        put(constant)
        checks = publish_and_compare(house, contract)
        assert sum(check.failed_rows == 50 for check in checks) == len(constant) * len(forms)
        put([])
        checks = publish_and_compare(house, contract)
        carried = sum(check.carried_rows == 50 for check in checks)
        assert carried == (len(NAMES) - len(constant)) * len(forms)


# A rule; what defines a name in it, with the values under which it passes and fails; its removal.
DEFINITIONS = {
    "duckdb": [
        ("try_cast(n as day) is not null", "type day as {}", "int", "date", "type day"),
        ("try_cast(n as hours) is not null", "type hours as {}", "int", "date", "type hours"),
        ("btrim(v) = 1", "macro btrim(x) as {}", "1", "0", "macro btrim"),
        ("id + 1 = 1", 'macro "+"(a, b) as {}', "1", "0", 'macro "+"'),
        ("v like 'x'", 'macro "~~"(a, b) as {}', "true", "false", 'macro "~~"'),
    ],
    "postgres": [
        ("cast(n + 0.4 as day) = n", "domain day as {}", "int", "real", "domain day"),
        ("cast(n + 0.4 as double) = n", "domain double as {}", "int", "real", "domain double"),
        (
            "floor(v) = 1",
            "function floor(text) returns int return {}",
            1,
            0,
            "function floor(text)",
        ),
        (
            "n like 7",
            "operator ~~ (leftarg = int, rightarg = int, function = {})",
            *("int4lt", "int4gt", "operator ~~ (int, int)"),
        ),
    ],
}


def test_a_users_types_and_functions_may_change_between_releases(house):
    house.put_as_written(numbered(0, 50))
    for rule, definition, passing, failing, name in DEFINITIONS[house.engine]:
        if house.storage == "ducklake" and name.startswith("type"):
            continue  # it has none
        contract = warnings_of(house, [rule])
        for value, failed_rows in [(passing, 0), (failing, 50)]:
            house.sql(f"create {definition.format(value)}")
            try:
                [check] = publish_and_compare(house, contract)
            finally:
                house.sql(f"drop {name}")
            assert (check.failed_rows, check.carried_rows) == (failed_rows, 0), rule


@pytest.mark.parametrize("house", ["duckdb", ON_POSTGRES], indirect=True)  # DuckLake has none
def test_a_users_type_that_is_named_like_a_column_stops_no_carrying(house):
    contract = one_rule(house, "v <> ''")
    house.sql("create type v as enum ('a')")
    try:
        house.put_as_written(numbered(0, 50)).publish(None, contract)
        assert house.publish(None, contract).quality.check("r").carried_rows == 50
    finally:
        house.sql("drop type v")


def test_our_own_conditions_call_only_the_functions_that_they_declare(house, monkeypatch):
    seen, proof_of = [], runner.proof_of
    monkeypatch.setattr(
        runner, "proof_of", lambda *given: seen.append(given[1]) or proof_of(*given)
    )
    columns = """columns:
      id: {type: real, coerce: true, multiple_of: 1}
      f: {type: integer, coerce: true, multiple_of: 0.5, values: [1], unique: true}
      v: {length: {max: 9}, values: [a], search: a}
      l: {length: {max: 9}}
      at: {type: timestamp(0), coerce: true, min: 2020-01-01}
    """
    more = ", cast(i as double precision) as f, array[i] as l, timestamp '2020-01-01' as at"
    house.put_as_written(numbered(0, 50, more)).publish(None, columns)
    tokens = sqlglot.tokenize(" ".join(seen), read=house.engine)
    calls = [a for a, b in pairwise(tokens) if b.token_type == TokenType.L_PAREN]
    called = {token.text for token in calls if token.token_type == TokenType.VAR}
    assert {"round", "length"} < called - {"cast", "coalesce"} <= OWN_FUNCTIONS


def test_no_check_is_carried_over_from_proofs_of_another_method(house, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(carry_over, "_METHOD", 1)
        assert house.put_as_written(numbered(0, 50)).publish(None, CONTRACT % 0).record.proofs
    carried = [house.publish(None, CONTRACT % 0).quality.check("key").carried_rows for _ in "ab"]
    assert carried == [0, 50]


def test_a_part_that_is_altered_as_the_table_was_passes_no_check_for_it(house):
    first = house.put_as_written(numbered(1, 51)).publish(None, CONTRACT % 0)
    part = house.name("_dataraft_store", first.record.parts[0].table)
    change = "alter table {} alter id type bigint using -id"
    if house.engine == "postgres":  # which alters no column that a view reads
        for view in (first.record.view.schema, first.record.view.name), ("published", "orders"):
            house.sql(f"drop view {house.name(*view)}")
        house.sql(change.format(part))
    elif house.storage == "ducklake":  # which has no USING
        house.sql(f"update {part} set id = -id")
    elif duckdb.__version__ < "2":
        house.sql(change.format(part))
    else:
        with pytest.raises(duckdb.DependencyException):
            house.sql(change.format(part))
    house.sql(f"update {house.table} set id = -id")
    assert house.failures(None, CONTRACT % 0) == {"id.min": 50}


@pytest.mark.new_duckdb  # as DuckLake, and DuckDB before version 2, guard no table
@pytest.mark.parametrize("house", ["duckdb", ON_POSTGRES], indirect=True)
def test_a_guarded_part_is_not_measured_again(house, monkeypatch):
    freezer, measured = freezing.DuckDbFreezer, []
    if house.engine == "postgres":
        from dataraft_dbt.engines.postgres.freezer import PostgresFreezer as freezer
    is_intact = freezer.is_intact

    def watching(self, part):
        self._measure = measured.append
        return is_intact(self, part)

    monkeypatch.setattr(freezer, "is_intact", watching)
    house.put_as_written(numbered(0, 50)).publish()
    for first in (50, 60):
        house.sql(f"insert into {house.table} {numbered(first, first + 5)}")
        run = house.publish()
    assert (stored(run), measured) == ([(50, 0), (5, 0), (5, 0)], [])


# How a float is put into a column, and how it is read from there.
NESTINGS = {
    "duckdb": [
        ("{0}", "{}"),
        ("cast({0} as real)", "{}"),
        ("[null, [1, {0}]]", "{}[2][2]"),
        ("{{'s': 'a', 'f': {0}}}", "{}.f"),
        ("map([1], [{0}])", "{}[1]"),
        ("array_value({0})", "{}[1]"),
        ("cast(union_value(f := {0}) as union(f double, s text))", "{}.f"),
    ],
    "postgres": [("{0}", "{}"), ("array[{0}]", "{}[1]")],
}


def test_a_nan_with_other_bits_is_another_value(house):
    nans = [0x7FF8 << 48, 0x7FF9 << 48]
    if house.engine == "postgres":
        import psycopg

        house.put_as_written("select 0 as k, cast(0 as float8) as f where false", "customers")
        with psycopg.connect(house.server.url()) as connection:
            for k, bits in enumerate(nans):
                values = k, *struct.unpack("d", struct.pack("Q", bits))
                connection.execute(f"insert into {house.schema}.customers values (%s, %b)", values)
        one, other = (f"(select f from {house.schema}.customers where k = {k})" for k in (0, 1))
    else:
        one, other = (f"cast(cast(cast({bits} as bigint) as bit) as double)" for bits in nans)
    bits = "float8send({})" if house.engine == "postgres" else "cast(cast({} as bit) as text)"
    nestings = NESTINGS[house.engine][: 5 if house.storage == "ducklake" else None]
    columns = ", ".join(f"{wrap} as v{n}" for n, (wrap, _) in enumerate(nestings))
    floats = ", ".join(bits.format(read.format(f"v{n}")) for n, (_, read) in enumerate(nestings))

    def publish(rows, nan):
        value = f"(case when {rows} then {nan} else id end)"
        select = f"select id, {columns.format(value)} from generate_series(1, 100) as t(id)"
        run = house.put_as_written(select).publish()
        tables = house.table, house.name("published", "orders")
        table, release = (house.sql(f"select {floats} from {t} order by id") for t in tables)
        assert release == table
        return stored(run)

    publish("id < 10", one)
    assert publish("id < 11", one) == [(100, 1), (1, 0)]
    publish("id < 11", other)  # the new rows hold nothing but NaN
    publish("id < 11", one)
    assert len(publish("id < 10", other)) > 1
    publish("true", one)
    publish("true", other)
    for n, (wrap, read) in enumerate(nestings):
        columns, floats = f"{wrap} as v{n}", bits.format(read.format(f"v{n}"))
        publish("id < 10", one)
        publish("id < 10", other)


def test_new_rows_that_hold_both_zeros_keep_their_signs(house):
    rows = "select id, cast({} as double precision) as v from generate_series(1, 100) as t(id)"
    house.put_as_written(rows.format("id")).publish()
    zeros = "case id when 1 then '0' when 2 then '-0' else cast(id as text) end"
    house.put_as_written(rows.format(zeros)).publish()
    assert_is_the_table(house)


@pytest.mark.parametrize("key", [[], ["id"]])
def test_a_diff_reads_only_what_is_not_shared_and_counts_as_a_whole_one(house, key, monkeypatch):
    def add(first):
        return f"insert into {house.table} select *, 1 from ({numbered(first, first + 9)}) as t"

    house.put_as_written(numbered(0, 300, ", 0 as run"))
    runs = [house.publish()]
    for change in [
        f"update {house.table} set run = 1",
        f"delete from {house.table} where id in (3, 4)",
        add(300),
        add(400),
        f"update {house.table} set n = 9 where id = 301",
        add(500),
    ]:
        house.sql(change)
        runs.append(house.publish())
    snapshots = [run.record.snapshot for run in runs[:-1]]  # the last may have merged its parts
    assert snapshots[3].removed and snapshots[3].constants
    assert [row_diff._shared_slices(*pair) for pair in pairwise(snapshots)] == [0, 0, 1, 2, 0]

    def counts():
        with dr.Lake(house.lake, read_only=True) as lake:
            pairs = permutations([run.id for run in runs[1:]], 2)
            return [dr.diff(lake, "orders", *pair, key=key).rows for pair in pairs]

    found = counts()
    monkeypatch.setattr(row_diff, "_shared_slices", lambda one, other: 0)
    assert found == counts()


@pytest.fixture
def shortcuts(monkeypatch):
    """For each time that the engine was asked what changed, whether its answer was of use."""
    found = []

    def watch(owner, name):
        step = getattr(owner, name)

        def watched(*arguments):
            found.append(bool(result := step(*arguments)))
            return result

        monkeypatch.setattr(owner, name, watched)

    watch(row_matching.Matcher, "_around")
    watch(positional_match.Comparison, "by_rowid")
    return found


def publish_after(house, shortcuts, *statements, **options):
    """Publish after these changes, and say whether the engine's answer was of use."""
    shortcuts.clear()
    for statement in statements:
        house.sql(statement.format(house.table))
    assert house.publish(**options).is_current
    assert_is_the_table(house)
    return any(shortcuts)


def other_writer(house):
    if house.engine == "postgres":
        return house.server.connect()
    return open_connection(house.lake, write=True, timeout=30)


WITH_A_HISTORY = pytest.mark.parametrize("house", [ON_DUCKLAKE, ON_POSTGRES], indirect=True)
UPDATE = "update {} set n = n + 1 where id % 20 = 0"


def test_the_engine_says_what_changed_and_only_that_is_stored(house, shortcuts):
    house.put_as_written(numbered(0, 200)).publish()
    assert publish_after(house, shortcuts)
    assert publish_after(house, shortcuts, "update {} set n = n where id < 30")
    assert publish_after(house, shortcuts, UPDATE, "insert into {} values (7, 'twin', 0)")
    assert publish_after(house, shortcuts, "update {} set n = 5 where v = 'twin'")
    again = "insert into {} values (3, 'v3', 0), (4, 'new', 0)"
    is_used = publish_after(house, shortcuts, "delete from {} where id in (3, 4)", again)
    assert is_used or house.storage == "duckdb"  # which renumbers the rows of a small table
    # As many rows as before, but the one that is gone has another key.
    publish_after(
        house, shortcuts, "delete from {} where id = 9", "insert into {} values (-1, 'a', 0)"
    )
    publish_after(house, shortcuts, "delete from {} where id = 11")
    assert stored(house.publish())[0] == (200, 13)


@pytest.mark.parametrize("house", ["duckdb"], indirect=True)
def test_row_ids_still_pair_rows_after_a_trim(house, shortcuts):
    house.put_as_written(numbered(0, 200)).publish()
    assert publish_after(house, shortcuts, UPDATE)
    dr.prune(house.lake, keep=1, apply=True)
    assert publish_after(house, shortcuts, "update {} set n = 7 where id in (20, 21, 199)")
    assert stored(house.publish())[0] == (190, 12)


def test_duckdb_can_mark_as_many_row_ids_as_we_ask_it_to():
    most = positional_match.MOST_ROWIDS
    marked = duckdb.connect().sql(f"select bit_count(bitstring_agg(1, 0, {most}))")
    assert marked.fetchall() == [(1,)]


@WITH_A_HISTORY
@pytest.mark.parametrize(
    "statements",
    [
        ["drop table {}", "alter table {}_old rename to orders"],
        ["alter table {} drop column n", "alter table {} add column n int default 8"],
    ],
)
def test_values_that_changed_with_no_row_written_are_found(house, shortcuts, statements):
    house.put_as_written(numbered(0, 100), "orders_old")
    house.put_as_written(numbered(1, 101)).publish()
    assert not publish_after(house, shortcuts, *statements)


@WITH_A_HISTORY
def test_a_column_that_was_a_constant_is_not_taken_from_the_parts(house, shortcuts):
    house.put_as_written(numbered(0, 100, ", 1 as run")).publish()
    house.sql(f"update {house.table} set run = 2")
    assert house.publish().record.snapshot.constants
    assert publish_after(house, shortcuts, UPDATE)
    assert not publish_after(house, shortcuts, "update {} set run = 3 where id = 1")


@WITH_A_HISTORY
def test_rows_of_a_transaction_that_was_open_during_a_release_are_in_the_next(house, shortcuts):
    house.put_as_written(numbered(0, 100)).publish()
    with closing(other_writer(house)) as other:
        for ending in ("commit", "rollback"):
            other.execute("begin")
            other.execute(f"insert into {house.table} {numbered(100, 115)}")
            if house.engine == "postgres":  # in DuckLake it would conflict with the next insert
                other.execute(f"update {house.table} set n = n + 1 where id < 15")
            assert publish_after(house, shortcuts, "insert into {} values (-1, 'meanwhile', 0)")
            other.execute(ending)
            assert publish_after(house, shortcuts)


@WITH_A_HISTORY
def test_rows_that_are_committed_while_a_release_is_made_are_in_the_next(
    house, shortcuts, monkeypatch
):
    house.put_as_written(numbered(0, 100)).publish()
    changed = sharing._Sharing._changed

    def overtaken(*arguments):
        with closing(other_writer(house)) as other:
            other.execute(UPDATE.format(house.table))
        return changed(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(sharing._Sharing, "_changed", overtaken)
        assert stored(house.publish()) == [(100, 0)]
    assert publish_after(house, shortcuts)


@WITH_A_HISTORY
def test_changes_count_from_the_release_that_is_current(house, shortcuts, tmp_path):
    first = house.put_as_written(numbered(0, 200)).publish()
    assert publish_after(house, shortcuts, UPDATE)
    dr.rollback(house.lake, "orders", first.id)
    assert publish_after(house, shortcuts, waive={"rolled_back": "the table is right"})

    # The table keeps the row that the release loses, and loses another.
    dr.erase(house.lake, "orders", where={"id": 5}, reason="request", apply=True)
    gone = "delete from {} where id = 6"
    assert not publish_after(house, shortcuts, gone, waive={"erasure": "consent"})

    dr.mirror(house.lake, tmp_path / "mirror")
    for schema in ("published", "products", "_dataraft", "_dataraft_store"):
        house.sql(f"drop schema {house.name(schema, '')[:-3]} cascade")
    dr.restore(house.lake, tmp_path / "mirror")
    publish_after(house, shortcuts, UPDATE)
    assert publish_after(house, shortcuts, UPDATE)
    assert dr.verify(house.lake).ok


@pytest.mark.parametrize("house", [ON_POSTGRES], indirect=True)
def test_postgres_changes_values_in_other_ways_too(house, shortcuts):
    house.put_as_written(numbered(0, 100)).publish()
    assert publish_after(house, shortcuts, "vacuum freeze {}", UPDATE)
    nested = "begin; savepoint one; {0}; release one; savepoint two; {0}; rollback to two; commit"
    assert publish_after(house, shortcuts, nested.format("update {0} set n = 8 where id = 2"))
    assert not publish_after(house, shortcuts, "vacuum full {}")
    assert not publish_after(
        house, shortcuts, "truncate {}", f"insert into {{}} {numbered(0, 100)}"
    )
    child = "create table {0}_child () inherits ({0}); insert into {0}_child values (-1, 'a', 0)"
    assert not publish_after(house, shortcuts, child)
    assert not publish_after(house, shortcuts, "drop table {}_child")
    assert not publish_after(house, shortcuts, "alter table {} alter n type int using n % 3")
    house.sql(f"create type {house.schema}.mood as enum ('glad', 'sad')")
    moods = f", cast(case when i = 5 then 'sad' else 'glad' end as {house.schema}.mood) as mood"
    house.put_as_written(numbered(0, 100, moods)).publish()
    renaming = f"alter type {house.schema}.mood rename value 'sad' to 'blue'"
    assert not publish_after(house, shortcuts, renaming)


@pytest.mark.parametrize("house", [ON_POSTGRES], indirect=True)
def test_a_part_whose_trigger_was_off_for_a_while_is_compared_again(house, shortcuts):
    [part] = house.put_as_written(numbered(0, 100)).publish().record.parts
    table = house.name("_dataraft_store", part.table)
    house.sql(
        f"alter table {table} disable trigger immutable; update {table} set n = 9 where id = 1; "
        f"alter table {table} enable always trigger immutable"
    )
    assert not publish_after(house, shortcuts, UPDATE)


@pytest.mark.parametrize("house", [ON_POSTGRES], indirect=True)
def test_a_bookmark_from_before_transaction_ids_wrapped_is_not_used(house, shortcuts, monkeypatch):
    from dataraft_dbt.engines.postgres import changes

    bookmark = changes.bookmark

    def long_ago(*arguments):
        found = bookmark(*arguments)
        return Bookmark(found.identity, found.position + 1000 - 2**32)

    with monkeypatch.context() as patch:
        patch.setattr(changes, "bookmark", long_ago)
        house.put_as_written(numbered(0, 100)).publish()
    assert not publish_after(house, shortcuts, UPDATE)


@pytest.mark.parametrize("house", [ON_DUCKLAKE], indirect=True)
def test_ducklakes_upkeep_hides_no_change(house, shortcuts):
    merge = "call ducklake_merge_adjacent_files('shop')"
    flush = "call ducklake_flush_inlined_data('shop')"
    expire = "call ducklake_expire_snapshots('shop', older_than => now())"
    house.put_as_written(numbered(0, 300)).publish()
    assert not publish_after(house, shortcuts, f"insert into {{}} {numbered(300, 320)}", merge)
    assert publish_after(house, shortcuts, UPDATE, "update {} set n = 7 where id = 1")
    assert not publish_after(house, shortcuts, "update {} set n = 8 where id = 1", flush)
    assert publish_after(house, shortcuts, UPDATE)
    other_n = "alter table {} drop column n; alter table main.orders add column n int default 2"
    assert not publish_after(house, shortcuts, other_n, UPDATE, expire)
    assert publish_after(house, shortcuts, UPDATE)
    house.put_as_written(numbered(0, 100, ", -i as snapshot_id")).publish()
    assert not publish_after(house, shortcuts, UPDATE)


@pytest.mark.parametrize("house", [ON_DUCKLAKE], indirect=True)
def test_a_damaged_file_of_a_ducklake_is_not_shared(house):
    house.put_as_written("select i as id, md5(i::text) as v from range(200) t(i)").publish()
    [file] = house.project.folder.glob("lake_files/_dataraft_store/*/*.parquet")
    stored_bytes, text = file.read_bytes(), hashlib.md5(b"19").hexdigest().encode()[4:20]
    assert text in stored_bytes
    file.write_bytes(stored_bytes.replace(text, b"Z" + text[1:]))
    house.sql("set global enable_external_file_cache = false")
    assert house.publish().is_current
    assert_is_the_table(house)


@pytest.mark.parametrize("house", [ON_DUCKLAKE], indirect=True)
def test_a_file_that_another_table_merged_can_be_added_and_published(house, shortcuts, tmp_path):
    house.put_as_written(numbered(0, 50), "staged").sql(f"insert into staged {numbered(50, 100)}")
    house.sql("call ducklake_merge_adjacent_files('shop')")
    [(merged,)] = house.sql("select data_file from ducklake_list_files('shop', 'staged')")
    file = shutil.copy(house.project.folder / merged, tmp_path)
    house.put_as_written(numbered(100, 400)).publish()
    adding = (
        f"call ducklake_add_data_files('shop', 'orders', '{file}', ignore_extra_columns => true)"
    )
    assert not publish_after(house, shortcuts, adding)


COLUMNS = [
    "cast(id % 4 as double precision) / 3",
    "case when id % 2 = 0 then cast(id as numeric(12, 2)) end",
    "array[id % 2, null]",
    "cast(id % 3 as int) * interval '1 day'",
    "timestamptz '2020-01-01 00:00:00+00' + cast(id as int) * interval '1 hour'",
    "cast(cast(id % 2 as text) as json)",
    "cast(null as text)",
]


@pytest.mark.parametrize("seed", range(3))
def test_every_surviving_release_equals_its_table(house, seed, shortcuts, monkeypatch, tmp_path):
    monkeypatch.setattr(freezing, "_LARGE_ROWS", seed % 2 * 1000)
    monkeypatch.setattr(Freezer, "max_parts", 4)
    pick, table, mirror = random.Random(seed), house.table, tmp_path / "mirror"
    extra = ", ".join(f"{sql} as c{n}" for n, sql in enumerate(pick.sample(COLUMNS, 3)))

    def new_rows(first, count):
        return f"select *, 0 as run, {extra} from ({numbered(first, first + count)}) as t"

    upkeep = {
        "duckdb": ["checkpoint"],
        "ducklake": ["checkpoint", "call ducklake_expire_snapshots('shop', older_than => now())"],
        "postgres": [f"vacuum freeze {table}", f"vacuum full {table}"],
    }[house.storage]
    house.put_as_written(new_rows(0, 200))
    texts, views, shared = {}, {}, 0
    for step in range(30):
        for _ in range(pick.randrange(3)):
            some = f"id % {pick.choice([17, 40, 90])} = {pick.randrange(17)}"
            change = pick.choice(
                [f"insert into {table} {new_rows(200 + step * 9, pick.randrange(9))}"] * 3
                + [f"update {table} set n = {pick.choice(['null', '1', '2'])} where {some}"] * 3
                + [
                    f"insert into {table} select * from {table} where {some}",
                    f"delete from {table} where {some}",
                    f"create temp table t as select * from {table} where {some}; "
                    f"update t set n = 0 where id % 2 = 0; delete from {table} where {some}; "
                    f"insert into {table} select * from t; drop table t",
                    f"begin; update {table} set n = 7 where {some}; rollback",
                    pick.choice(upkeep),
                    f"update {table} set run = {step}",
                    f"update {table} set v = upper(v) where id % {pick.choice([2, 9])} = 0",
                    f"select * from {table} order by md5(cast(id + {step} as text))",
                    f"select * from {table} where not {some}",
                ]
            )
            rebuild(house, change) if change.startswith("select") else house.sql(change)
        run = house.publish(waive={"rolled_back": "the table has changed"})
        texts[run.id] = Counter(house.sql(f"select cast(t as text) from {table} as t"))
        views[run.id] = house.name(run.record.view.schema, run.record.view.name)
        shared += len(run.record.parts) > 1
        if step and pick.random() < 0.1:
            dr.rollback(house.lake, "orders", pick.choice(list(texts)[:-1] or [run.id]))
        if pick.random() < 0.15:
            for entry in dr.prune(house.lake, keep=pick.randrange(2, 9), apply=True).releases:
                del texts[entry.run]
            dr.mirror(house.lake, mirror)
        for release in texts if step % 10 == 9 else [run.id] * (run.id in texts):
            found = house.sql(f"select cast(t as text) from {views[release]} as t")
            assert Counter(found) == texts[release]
    dr.mirror(house.lake, mirror)
    for release in texts:
        lakes, files = (
            Counter(map(str, dr.source_release(place, "orders", release).to_arrow().to_pylist()))
            for place in (house.lake, mirror)
        )
        assert lakes == files
    assert shared > 15
    assert sum(shortcuts) > 8
    assert (dr.verify(house.lake).problems, dr.verify(mirror).problems) == ((), ())
