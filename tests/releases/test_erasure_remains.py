"""An erasure names each place that still has the rows, and lets none of them reach readers."""

import pytest
from support.running_project import RunningProject

import dataraft_dbt as dr

ANN = "ann@example.com"


@pytest.fixture
def running(shop):
    return RunningProject(shop).build(1).build(2)


def erase(lake, **where):
    return dr.erase(lake, where=where, reason="asked", apply=True)


def quoting(lake, email):
    return [place for place in erase(lake, email=email).remains if "quotes the value" in place]


def test_the_waiver_of_an_earlier_run_is_searched_too(shop):
    contract = "{columns: {email: {unique: true}}}"
    twice = f"(values ('{ANN}'), ('{ANN}')) t(email)"
    waived = shop.publish(twice, contract, waive={"email.unique": f"{ANN} signed up twice"})
    assert shop.publish(f"select '{ANN}' as email", contract).version == waived.version
    assert len(quoting(shop.lake, ANN)) == 1
    assert quoting(shop.lake, "bob@example.com") == []


@pytest.mark.parametrize(("before", "name"), [("Such as\n", ANN), ("Such as ", 'Ann "A\\B" Lee')])
def test_a_description_is_searched_as_it_was_written(shop, before, name):
    contract = dr.Contract(columns={"email": dr.Column(description=before + name)})
    dr.publish(shop.lake, shop.put("select 'x' as email").result, "orders", contract)
    assert len(quoting(shop.lake, name)) == 1


def test_the_copy_that_an_adoption_gave_dbt_holds_the_asset(running):
    running.leave().publish(models=["events"])
    running.govern().adopt()
    running.sql("delete from {0}.events where id = 2")
    done = erase(running.lake, id=2)
    assert f"dbt's table {running.schema}_build.events (rows: 1)" in " ".join(done.remains)
    assert done.held == {"events": ("asked",)}
    running.sql("delete from {0}_build.events where id = 2")
    assert erase(running.lake, id=2).freed == ("events",)


def test_the_table_that_an_undo_gave_back_is_named(running):
    running.govern().adopt()
    running.build(3).publish()
    running.adopt(undo=True)
    places = " ".join(erase(running.lake, id=2).remains)
    assert f"dbt's table {running.schema}.events (rows: 1)" in places


def test_an_undo_shows_no_erased_row_of_a_retired_asset(running):
    running.govern().adopt()
    running.build(3).publish()
    erase(running.lake, id=2)
    dr.retire(running.lake, "events")
    with pytest.raises(dr.PublicationRefused, match="rows that were erased from events"):
        running.adopt(undo=True)
    running.sql("delete from {0}_build.events where id = 2")
    erase(running.lake, id=2)
    running.adopt(undo=True)
    assert running.ids("events") == [1, 3]
