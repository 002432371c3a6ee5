"""Settings as people save and type them mean the same as clean ones, or say what is wrong."""

import json

import pytest

import dataraft_dbt as dr
from dataraft_dbt.cli.main import main

CLEAN = """partial: true
dialect: postgres
retention:
  keep: 30
  older_than: 90d
waivers:
  - asset: orders
    check: id.min
    reason: Zoë is reloading
    until: 2099-02-01
"""
MEANT = (
    True,
    "postgres",
    dr.Retention(keep=30, older_than="90d"),
    (dr.Waiver(asset="orders", check="id.min", reason="Zoë is reloading", until="2099-02-01"),),
)


def settings(folder, content):
    (folder / "dataraft.yml").write_bytes(content)
    found = dr.LakeConfig.from_project(folder, location="shop.duckdb")
    return found.partial, found.dialect, found.retention, found.waivers


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "  \n\n"])
def test_however_it_is_saved(tmp_path, encoding, newline):
    assert settings(tmp_path, CLEAN.replace("\n", newline).encode(encoding)) == MEANT


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("true", "True"),
        ("true", "yes"),
        ("postgres", "Postgres"),
        ("30", "'30'"),
        ("2099-02-01", "2099/2/1"),
        ("2099-02-01", "2099-02-01T00:00:00+02:00"),
        ("Zoë is", ">\n      Zoë\n      is"),
    ],
)
def test_however_it_is_spelled(tmp_path, clean, typed):
    assert settings(tmp_path, CLEAN.replace(clean, typed).encode()) == MEANT


@pytest.mark.parametrize(
    ("clean", "typed", "message"),
    [
        ("90d", "6m", "line 3: .*months and years in days"),
        ("90d", "6M", "line 3: .*months and years in days"),
        ("90d", "3 months", "line 3: .*months and years in days"),
        ("90d", "90", "line 3: '90' is not a length of time"),
        ("90d", "", "line 5: 'older_than' has no value"),
        ("older_than", "older-than", "line 5: .*Did you mean 'older_than'"),
        ("  keep", "\tkeep", "line 4: .*Indent with spaces"),
        ("2099-02-01", "01/02/2099", "line 7: .*year first"),
        ("true", "1", "line 1: 'partial' must be true or false"),
        ("postgres", "pg", "line 2: `dialect` must be .*postgres"),
    ],
)
def test_a_slip_is_named_with_its_line(tmp_path, clean, typed, message):
    with pytest.raises(dr.ConfigError, match=message):
        settings(tmp_path, CLEAN.replace(clean, typed).encode())


def test_an_age_that_may_be_months_prunes_nothing(shop):
    shop.publish()
    with pytest.raises(dr.ConfigError, match="180d"):
        dr.prune(shop.lake, older_than="6m", apply=True)
    assert dr.prune(shop.lake, older_than="6min").releases == ()


@pytest.mark.parametrize(
    ("marking", "message"),
    [
        ({"contracts": "dbt"}, "Did you mean 'contract'"),
        ({"contract": "DBT"}, "Can't read .*DBT"),
        ({"contract": "contracts/{model}.yml"}, r"Can't read .*\{model\}"),
        ({"contract": "dbt, contracts/{name}.yml"}, "no folder dbt, contracts"),
        ({"contract": "contracts\\{name}.yml"}, "Write it with /"),
        ({"contract": "contracts/{name}.yml, dbt"}, "several as a list"),
        ({"contract": "contracts/{name}.yml, contracts/all.yml"}, "several as a list"),
        ({"contract": "contracts/{name}.yml contracts/all.yml"}, "several as a list"),
        ({"contract": "contracts/{name}.yml "}, "not the path of one YAML file"),
        ({"contract": "contracts/{name}.ymll"}, "not the path of one YAML file"),
        ("dbt", "must be true or false"),
    ],
)
def test_a_slip_in_a_marking_never_publishes_unchecked(shop, marking, message):
    shop.project.write({"contracts/payments.yml": "columns: {id: {min: 5}}"})
    path = shop.project.target / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["nodes"]["model.shop.payments"]["config"]["meta"] = {"dataraft": marking}
    path.write_text(json.dumps(manifest))
    with pytest.raises((dr.ConfigError, dr.ContractError), match=message):
        dr.publish(shop.lake, shop.project.target, "payments")


BLANKS = ["", '""', "' '", "\"{{ env_var('EMPTY') }}\"", "\"{{ env_var('NOT_SET', '') }}\""]
PLACES = [
    *(f"{key}: %s" for key in dr.LakeConfig.__struct_fields__ if key not in ("location", "target")),
    "targets: {prod: {namespace: %s }}",
    "targets:\n  prod:\n    <<:\n      mirror: %s",
    "grants:\n  - analyst\n  - %s",
    "retention: {keep: 3, older_than: %s }",
    "notify: [{slack: %s }]",
    "notify: [{slack: url, on: %s }]",
]


@pytest.mark.parametrize("place", PLACES)
def test_a_blank_setting_is_an_error_at_any_depth(shop, monkeypatch, place):
    monkeypatch.setenv("EMPTY", "")
    for blank in BLANKS:
        shop.project.write({"dataraft.yml": place % blank})
        with pytest.raises(dr.ConfigError, match=r"dataraft.yml, line \d: .*'\w+' has no value"):
            dr.LakeConfig.from_project(shop.project.folder)


@pytest.mark.parametrize("text", ["targets:", "targets:\n  dev:", "schedules:"])
def test_a_blank_section_is_an_error(tmp_path, text):
    with pytest.raises(dr.ConfigError, match="has no value"):
        settings(tmp_path, text.encode())


def test_null_switches_a_setting_off_for_one_target(shop):
    general = "namespace: dev\nretention: {keep: 1}\n"
    shop.project.write(
        {"dataraft.yml": general + "targets: {prod: {namespace: null, retention: null}}"}
    )
    found = dr.LakeConfig.from_project(shop.project.folder)
    assert (found.namespace, found.retention) == (None, None)


def test_a_blank_in_python_is_an_error(shop):
    blanks = [{key: ""} for key in ("namespace", "mirror", "target", "location", "grants")]
    for given in [*blanks, {"grants": ["a", " "]}, {"notify": dr.Notice(slack="")}]:
        with pytest.raises(dr.ConfigError, match="has a blank value"):
            dr.LakeConfig(**given)
        with pytest.raises(dr.ConfigError, match="has a blank value"):
            dr.Lake(shop.lake, **given)
    with pytest.raises(dr.ConfigError, match="`target` has a blank value"):
        dr.LakeConfig.from_project(shop.project.folder, target="")
    with pytest.raises(dr.ConfigError, match="`partial` must be True or False"):
        dr.LakeConfig(partial="false")


@pytest.mark.parametrize(
    "words", [["--namespace", ""], ["--namespace="], ["--target", " "], ["--lake", ""], [""]]
)
def test_a_blank_argument_publishes_nothing(shop, monkeypatch, capsys, words):
    monkeypatch.chdir(shop.project.folder)
    assert main(["publish", "orders", *words]) == 2
    assert "blank" in capsys.readouterr().err
    assert dr.list_assets(shop.lake) == []
