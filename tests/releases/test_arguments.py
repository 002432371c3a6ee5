"""Arguments as a script gets them from its environment, and settings that only writers need."""

import pytest
from support.running_project import RunningProject

import dataraft_dbt as dr

UNSET = "mirror: copy\nnotify: [{slack: \"{{ env_var('NOT_SET') }}\"}]"
SWITCHES = {
    "erase": lambda shop, no: dr.erase(shop.lake, where={"id": 1}, reason="asked", apply=no),
    "prune": lambda shop, no: dr.prune(shop.lake, keep=1, apply=no),
    "tag": lambda shop, no: dr.tag(shop.lake, "orders", "audit", move=no),
    "report": lambda shop, no: dr.report(shop.lake, shop.lake.with_suffix(".html"), rows=no),
    "diff": lambda shop, no: dr.diff(shop.lake, "orders", rows=no, result=shop.result),
    "check_against": lambda shop, no: dr.check_against(
        shop.lake, shop.result, dr.LakeConfig(shop.lake), ["orders"], rows=no
    ),
    "export": lambda shop, no: dr.export(
        dr.source_release(shop.lake, "orders"), shop.lake.with_suffix(".csv"), raw=no
    ),
}


@pytest.mark.parametrize("call", SWITCHES)
def test_the_text_false_does_not_turn_a_switch_on(shop, call):
    shop.publish()
    shop.publish()
    with pytest.raises(dr.ConfigError, match="must be True or False"):
        SWITCHES[call](shop, "false")
    assert [step.kind for step in dr.history(shop.lake, "orders")] == ["published"] * 2
    SWITCHES[call](shop, False)


def test_a_blank_release_is_not_taken_for_the_default(shop, tmp_path):
    shop.publish()
    shop.publish()
    with pytest.raises(dr.ReleaseNotFound, match="no release or tag ''"):
        dr.lock(shop.lake, {"orders": ""}, tmp_path / "lock")
    with pytest.raises(dr.ReleaseNotFound, match="no release or tag ''"):
        dr.diff(shop.lake, "orders", "")


def test_a_lock_file_in_the_home_folder_keeps_its_other_pins(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    orders = shop.publish()
    shop.publish(model="customers")
    for asset in ("orders", "customers"):
        locked = dr.lock(shop.lake, [asset], "~/my.lock")
    assert dr.source_release(shop.lake, "orders", lock="~/my.lock").release == orders.id
    assert locked.path == tmp_path / "my.lock"


def test_an_unset_variable_of_a_notifier_stops_no_reader(shop, monkeypatch):
    run = shop.publish()
    shop.project.write({"dataraft.yml": UNSET})
    monkeypatch.chdir(shop.project.folder)
    assert dr.source_release(dr.LakeConfig(), "orders").release == run.id


def test_an_unset_variable_of_a_notifier_hides_no_mirror(shop):
    shop.publish()
    shop.project.write({"dataraft.yml": UNSET})
    assert dr.mirror(shop.lake).mirror == str(shop.project.folder / "copy")


def test_adopt_finds_the_lake_from_the_project_that_it_is_given(shop, tmp_path, monkeypatch):
    running = RunningProject(shop).build().govern()
    monkeypatch.chdir(tmp_path.parent)
    plan = dr.adopt(dr.LakeConfig(build_suffix="_build"), running.folder)
    assert [table.asset for table in plan.tables] == ["events", "sales_orders"]


@pytest.mark.parametrize("number", ["5", 1.5, -1])
def test_a_count_is_a_whole_number(shop, number):
    shop.publish()
    with pytest.raises(dr.ConfigError, match="whole number"):
        dr.history(shop.lake, "orders", limit=number)
    with pytest.raises(dr.ConfigError, match="whole number"):
        dr.prune(shop.lake, keep=number)
