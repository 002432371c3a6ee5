"""`ignore` and `tolerance`, on every engine and on a mirror, beside a model in Python."""

import json
import math
import random
from collections import Counter
from fractions import Fraction

import msgspec
import pytest
from msgspec.structs import replace

import dataraft_dbt as dr
from dataraft_dbt.cli.main import main

LARGEST = 1.7976931348623157e308
FLOATS = [None, math.nan, math.inf, -math.inf, 0.0, 5e-324, 1e-310, 1.001e-310, LARGEST, -LARGEST]
FLOATS += [1.797e308, 1.0, 1.004, 1.02, -1.0, -1.004, 1e-9]
COLUMNS = ("id", "x", "note", "loaded")


def select(rows):
    def cell(value, kind):
        text = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}.get(str(value), value)
        return f"cast({'null' if value is None else repr(str(text))} as {kind})"

    kinds = ("int", "double", "varchar", "int")
    values = ", ".join(f"({', '.join(map(cell, row, kinds))})" for row in rows)
    return f"select * from (values {values}) t({', '.join(COLUMNS)})"


def is_close(one, other, share):
    if share is None or not all(isinstance(v, float) and math.isfinite(v) for v in (one, other)):
        return False
    one, other = Fraction(one), Fraction(other)
    return abs(one - other) <= Fraction(share) * max(abs(one), abs(other))


def expected(old, new, ignore, share):
    """The diff of two lists of rows, for whose `id` dbt has a `unique` test."""
    kept = [place for place, name in enumerate(COLUMNS) if name not in ignore]
    left_out = {"ignored": tuple(name for name in COLUMNS if name in ignore), "tolerance": share}
    was, now = ({row[0]: row for row in rows if row[0] is not None} for rows in (old, new))
    if "id" in ignore or (len(was), len(now)) != (len(old), len(new)):
        was, now = (Counter(repr([row[p] for p in kept]) for row in rows) for rows in (old, new))
        added, removed = sum((now - was).values()), sum((was - now).values())
        return dr.RowDiff(
            key=(), added=added, removed=removed, changed=0, unchanged=len(new) - added, **left_out
        )
    both, changed, tolerated = was.keys() & now.keys(), [], []
    for key, place in ((key, place) for key in both for place in kept):
        if repr(one := was[key][place]) != repr(other := now[key][place]):
            (tolerated if is_close(one, other, share) else changed).append((key, COLUMNS[place]))
    return dr.RowDiff(
        key=("id",),
        added=len(now) - len(both),
        removed=len(was) - len(both),
        changed=len(dict(changed)),
        unchanged=len(both) - len(dict(changed)),
        changed_by_column=dict(Counter(name for _, name in changed)),
        tolerated_by_column=dict(Counter(name for _, name in tolerated)),
        **left_out,
    )


def diff_of(lake, *releases, **options):
    """The diff of payments, with its columns in lower case, as not every engine stores them."""
    found = dr.diff(lake, "payments", *releases, **options).rows
    return msgspec.json.decode(msgspec.json.encode(found).lower(), type=dr.RowDiff)


def test_a_diff_agrees_with_a_model(warehouse, tmp_path):
    chance, states, kinds = random.Random(7), {}, set()
    for step in range(3 if warehouse.engine == "trino" else 7):
        ids = chance.sample(range(14), 12) + {2: [None], 5: [3, 3]}.get(step, [])
        rows = [
            (
                n,
                chance.choice([1.0, 1.004, *FLOATS]),
                chance.choice(["a", "a", "A", None]),
                n and step,
            )
            for n in ids
        ]
        states[warehouse.publish(select(rows), model="payments").id] = rows
    dr.mirror(warehouse.lake, tmp_path / "mirror")
    for _ in range(5 if warehouse.engine == "trino" else 24):
        old, new = chance.choices(list(states), k=2)
        ignore = [name for name in COLUMNS if chance.random() < (0.1 if name == "id" else 0.4)]
        share = chance.choice([None, 0.0, 0.01, 0.01, 0.5])
        for lake in (warehouse.lake, tmp_path / "mirror"):
            found = diff_of(lake, old, new, ignore=ignore, tolerance=share)
            assert replace(found, unfit_keys=()) == expected(
                states[old], states[new], ignore, share
            )
            assert len(found.unfit_keys) == (0 if found.key else 1)
        kinds.add(found.key)
    assert kinds == {(), ("id",)}


def test_the_tolerance_of_every_pair_of_awkward_floats(warehouse, tmp_path):
    pairs = [(one, other) for one in FLOATS for other in FLOATS]
    if warehouse.engine == "trino":  # which plans a long list of values slowly
        pairs = [pair for pair in pairs if FLOATS.index(pair[0]) <= FLOATS.index(pair[1])]
    old, new = ([(n, pair[side], "a", 0) for n, pair in enumerate(pairs)] for side in (0, 1))
    for rows in (old, new):
        warehouse.publish(select(rows), model="payments")
    dr.mirror(warehouse.lake, tmp_path / "mirror")
    for share in (1e-12, 0.01):
        for lake in (warehouse.lake, tmp_path / "mirror"):
            found = diff_of(lake, tolerance=share)
            assert found == expected(old, new, (), share)
    assert found.tolerated_by_column["x"] >= 4


@pytest.mark.parametrize(
    ("before", "after", "share", "changed"),
    [
        ("0.0::double", "'-0.0'::double", 0, 0),
        ("0.0::double", "'-0.0'::double", None, 1),
        ("100::double", "99::double", "1%", 0),
        ("100::double", "98.99::double", "1%", 1),
        ("0.1::float", "0.1::double", "1e-6", 0),
        ("1.001::decimal(9,3)", "1::double", "1 %", 0),
        ("1.001::decimal(9,3)", "1::decimal(9,3)", "1%", 1),
        ("1000", "1001", "1%", 1),
        ("[1.0::double]", "[1.001::double]", "1%", 1),
        ("'1.001'", "1::double", "1%", 1),
    ],
)
def test_only_floats_have_a_tolerance(shop, before, after, share, changed):
    for value in (before, after):
        shop.publish(f"select 1 as id, {value} as v", model="payments")
    assert dr.diff(shop.lake, "payments", tolerance=share).rows.changed == changed


def test_the_command_says_what_it_left_out(shop, capfd):
    def diff(*flags):
        capfd.readouterr()
        assert main(["diff", "payments", "--lake", str(shop.lake), *flags]) == 0
        return capfd.readouterr().out

    query = '(values (1, {}::double, {n}), (2, 5, {n})) t(id, x, "Loaded ""at")'
    for n, x in enumerate((1, 1.0001)):
        shop.publish(query.format(x, n=n), model="payments")
    flags = ("--ignore", 'LOADED "AT', "--tolerance", "0.1%")
    title, *facts = diff(*flags).splitlines()
    assert title.endswith(", the same data but for what was left out")
    assert facts == [
        "  rows:     0 added, 0 removed, 0 changed, 2 unchanged (by id)",
        '  ignored:  Loaded "at',
        "  floats:   differences within 0.1% were left out: x in 1",
    ]
    reply = json.loads(diff(*flags, "--json"))
    assert (reply["is_equal"], reply["rows"]["tolerated_by_column"]) == (True, {"x": 1})
    assert "no difference was within 1e-07%" in diff("--tolerance", "1e-9")
    assert diff(*flags, "--ignore", "id").splitlines()[1:] == [
        "  rows:     1 added, 1 removed, 1 unchanged (no key, so whole rows are compared)",
        "  key:      not by id: id is ignored",
        '  ignored:  id, Loaded "at',
        "  floats:   compared exactly: a tolerance of 0.1% needs a key",
    ]
    assert "0 added, 0 removed, 2 unchanged" in diff(*flags, "--ignore", "id", "--ignore", "x")
    assert main(["check", "--project-dir", str(shop.project.folder), "--ignore", "x"]) == 2
    assert "--ignore needs --against" in capfd.readouterr().err


def test_mistakes_are_named(shop):
    shop.publish("select 1 as id, 1 as loaded_at, 1 as gone")
    shop.publish("select 1 as id, 2 as loaded_at")
    for options, message in [
        ({"ignore": "loded_at"}, "no column 'loded_at' to ignore .* Did you mean 'loaded_at'"),
        ({"ignore": ["id,loaded_at"]}, "Name each column by itself"),
        ({"ignore": [""]}, "must name columns"),
        ({"ignore": 5}, "must name columns"),
        ({"ignore": "ID", "key": "id"}, "key column 'id' can't be ignored"),
        ({"key": "idd"}, "not in both releases. Did you mean 'id'"),
        *(
            ({"tolerance": share}, "is not a share .* Write it as 0.1%")
            for share in ("", "abc", "1,5%", "100%", 1, 5, -0.1, math.nan, math.inf, True, "1e999")
        ),
    ]:
        with pytest.raises(dr.ConfigError, match=message):
            dr.diff(shop.lake, "orders", **options)
    found = dr.diff(shop.lake, "orders", ignore=["gone", "loaded_at"])
    assert (found.schema, found.rows.ignored) == (("column gone is gone",), ("loaded_at",))


def test_samples_have_nothing_that_is_left_out_or_sensitive(shop):
    contract = "columns: {id: {sensitive: true}, x: {}, loaded: {}}"
    query = "(values ('hush1', {0}::double, {2}), ('hush2', {1}, {2})) t(id, x, loaded)"
    for values in ((1, 2, 0), (1.001, 3, 1)):
        shop.publish(query.format(*values), contract, model="payments")
    options = {"ignore": "loaded", "tolerance": "1%", "rows": True, "result": shop.result}
    found = dr.diff(shop.lake, "payments", **options)
    assert found.rows.key == ("id",)
    assert [(s.check, s.columns, s.rows) for s in found.samples] == [
        ("x changed", ("old", "new"), (("2.0", "3.0"),))
    ]
