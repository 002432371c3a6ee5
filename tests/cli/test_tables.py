"""What a terminal shows: the cause first, in 80 columns, in colour."""

import os
import re
import subprocess
import sys
import unicodedata

import pytest
from hypothesis import given, strategies as st
from support.documents import examples
from support.warehouse import Warehouse

import dataraft_dbt as dr
from dataraft_dbt.cli.main import main
from dataraft_dbt.display import cell, text_table

CONTRACT = dr.Contract(columns={"amount": dr.Column(min=0)})


@pytest.fixture(autouse=True, scope="module")
def _eighty_columns():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COLUMNS", "80")
        yield


@pytest.fixture(scope="module")
def incident(built_shop, tmp_path_factory):
    shop = Warehouse(built_shop.copy(tmp_path_factory.mktemp("incident") / "shop"))
    shop.put("select range as id from range(3)", "customers")
    for lowest in (0, -3):
        shop.put(f"select range + {lowest} as amount from range(20)")
        models = {"customers": None, "orders": CONTRACT}
        shop.outcome = dr.publish_bundle(shop.lake, shop.result, models, stop_on_failure=False)
    return shop


def printed(capsys, shop, *words):
    assert main([*words, "--lake", str(shop.lake)]) == 0
    return capsys.readouterr().out


def test_list_is_as_the_manual_shows_it(incident, capsys):
    def plain(text):
        return re.sub(r"r[0-9a-f]{12}|\b\d+[smh] *", "", text)

    assert plain(printed(capsys, incident, "list")) == plain(examples("operating.md", "text")[0])
    assert str(incident.outcome).startswith("orders: blocked")


def test_history_tells_held_from_failed(incident, capsys):
    assert re.search(r"(?s)blocked .*by amount.min", printed(capsys, incident, "history", "orders"))
    held = printed(capsys, incident, "history", "customers")
    assert ("held" in held, "with its bundle" in held, "blocked" in held) == (True, True, False)


def test_the_culprit_is_still_named_once_it_is_mended_and_so_is_a_rollback(incident, tmp_path):
    shop = Warehouse(incident.project.copy(tmp_path / "shop"))
    mended = shop.publish("select 1 as amount", CONTRACT, waive={"breaking_change": "x"})
    dr.rollback(shop.lake, "orders", reason="too soon")
    rolled_back, held = dr.list_assets(shop.lake)
    assert (held.status, held.held_with, held.failed_checks) == ("held", ("orders",), ())
    assert f"rolled back from {mended.id} by " in rolled_back.note
    assert "UTC: too soon." in rolled_back.note


def test_long_names_owners_and_causes_fit(shop, capsys):
    name, column = "quarterly_" * 9, "注文の金額" * 6
    contract = dr.Contract(owner="finance-" * 8, columns={column: dr.Column(pattern="x" * 300)})
    rows = f"select repeat('y', 150) as \"{column}\""
    waive = {f"{column}.pattern": "it is known " * 20}
    shop.publish(rows, contract, asset=name, waive=waive, business_date="2025-01-01")
    shop.publish(rows, contract, asset=name)
    for words in (["list"], ["history", name], ["show", name], ["show", name, "--rows"]):
        lines = printed(capsys, shop, *words).splitlines()
        tables = lines[lines.index("") :] if words[0] == "show" else lines
        assert max(map(width, tables)) <= 80


def width(line):
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in line)


VALUES = (
    st.none() | st.integers() | st.text("ab 注\n\x1b", max_size=9) | st.text("c注 ", min_size=70)
)


@given(st.integers(1, 9).flatmap(lambda n: st.lists(st.tuples(*[VALUES] * n), max_size=4)))
def test_any_table_fits_and_loses_nothing(rows):
    headings = ["X" * (3 * n + 1) for n in range(len(rows[0]) - 1 if rows else 0)] + ["notes"]
    table = text_table(headings, rows)
    assert all(width(line) <= 80 for line in table.split("\n"))
    assert "\x1b" not in table
    cells = "".join(cell(value) for row in rows for value in row)
    assert [table.count(c) for c in "abc注019"] == [cells.count(c) for c in "abc注019"]


@pytest.mark.parametrize(
    ("is_terminal", "variables", "is_coloured"),
    [(True, {}, True), (True, {"NO_COLOR": "1"}, False), (False, {}, False)],
)
def test_colour_is_for_terminals(incident, is_terminal, variables, is_coloured):
    ours, theirs = os.openpty() if is_terminal else os.pipe()
    command = [sys.executable, "-m", "dataraft_dbt", "list", "--lake", incident.lake]
    environ = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | variables
    subprocess.run(command, stdout=theirs, env=environ, check=True)
    text = os.read(ours, 10_000).decode()
    os.close(ours)
    os.close(theirs)
    assert "blocked" in text
    assert ("\x1b" in text) == is_coloured
    assert ("\x1b[1;31mblocked\x1b[0m" in text and "\x1b[33mheld\x1b[0m" in text) == is_coloured
