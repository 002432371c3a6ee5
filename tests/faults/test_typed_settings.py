"""Settings as people save and type them mean the same as clean ones, or say what is wrong."""

import json

import pytest
from support.running_project import RunningProject

import dataraft_dbt as dr
from dataraft_dbt.cli.main import main
from dataraft_dbt.lake.settings import owners_in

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
build_suffix: _build
grants: [analyst, hr]
notify:
  - slack: https://hooks.example.com/a
    owners: [zoë@example.com]
"""
MEANT = (
    True,
    "postgres",
    dr.Retention(keep=30, older_than="90d"),
    (dr.Waiver(asset="orders", check="id.min", reason="Zoë is reloading", until="2099-02-01"),),
    "_build",
    ("analyst", "hr"),
    [{"zoë@example.com"}],
)


def settings(folder, content):
    (folder / "dataraft.yml").write_bytes(content)
    found = dr.LakeConfig.from_project(folder, location="shop.duckdb")
    policy = found.partial, found.dialect, found.retention, found.waivers
    owners = [owners_in(notice.owners) for notice in found.notify]
    return *policy, found.build_suffix, found.grants, owners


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
        ("_build", "'_build'  # as in dbt_project.yml"),
        ("_build", "\"{{ env_var('NOT_SET', '_build') }}\""),
        ("[analyst, hr]", "[analyst,hr,]"),
        ("[analyst, hr]", "\n- analyst\n- 'hr'"),
        ("[zoë@example.com]", "zoë@example.com"),
        ("[zoë@example.com]", "[' ZOË@Example.com ']"),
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
        ("build_suffix", "build-suffix", "line 11: .*Did you mean 'build_suffix'"),
        ("build_suffix", "+build_suffix", "line 11: .*Did you mean 'build_suffix'"),
        ("_build", "'*_build'", "line 11: `build_suffix` must be .*letters"),
        ("_build", "“_build”", "line 11: `build_suffix` must be .*letters"),
        ("_build", "[_build, _staging]", "line 11: 'build_suffix' must be text"),
        ("[analyst, hr]", "analyst, hr", "line 12: .*Write a list as"),
        ("[analyst, hr]", "{select: [analyst]}", "line 12: 'grants' must be a list"),
        ("owners", "owner", "line 15: .*Did you mean 'owners'"),
        ("[zoë@example.com]", "a@example.com; b@example.com", "line 15: .*Write a list as"),
        ("[zoë@example.com]", "[]", "line 14: `owners` must list at least one"),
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


MISTYPED_VIEWS = ["paid", "shop.finance.paid", '"finance.paid"', "finance.paid;", "", True]
MISTYPED_VIEWS += ["`finance.paid`", "[finance].[paid]", "'finance.paid'", "“finance”.“paid”"]
MISTYPED_VIEWS += ["finance.{name}", "finance.*", "finance.paid\u200b"]


def configure(warehouse, **config):
    """As if `payments` had been built with this config."""
    path = warehouse.project.target / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["nodes"]["model.shop.payments"]["config"] |= config
    path.write_text(json.dumps(manifest))
    return warehouse.project.target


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
        ({"views": "finance.paid"}, "Did you mean 'view'"),
        *(({"view": view}, "Give a schema and a name") for view in MISTYPED_VIEWS),
    ],
)
def test_a_slip_in_a_marking_never_publishes_unchecked(shop, marking, message):
    shop.project.write({"contracts/payments.yml": "columns: {id: {min: 5}}"})
    with pytest.raises((dr.ConfigError, dr.ContractError), match=message):
        dr.publish(shop.lake, configure(shop, meta={"dataraft": marking}), "payments")


@pytest.mark.parametrize(
    "view", ["Finance.PAID", " finance . paid ", '"finance"."paid"', "finance.paid\n"]
)
def test_however_a_view_is_spelled(shop, view):
    dr.publish(shop.lake, configure(shop, meta={"dataraft": {"view": view}}), "payments")
    assert shop.rows("finance", "paid") == [(1,)]


def test_a_build_suffix_in_capitals_counts_and_one_without_its_underscore_is_refused(shop):
    project = RunningProject(shop).govern(build_suffix="build").build()
    for command in (project.adopt, project.publish):
        with pytest.raises(dr.ConfigError, match="Write `build_suffix: _build`"):
            command()
    project.govern(build_suffix="_BUILD").publish()
    assert project.names() == ["events", "orders"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("auto", ["auto", "Auto", "AUTO  # by history", "'auto'", ">\r\n    auto"])
def test_however_auto_is_saved_and_spelled(shop, auto, encoding):
    text = f"extra_columns: allow\r\nrows:\r\n  max_change: {auto}\r\n"
    contract = shop.project.write({"usual.yml": text.encode(encoding)}).folder / "usual.yml"
    assert dr.load_contract(contract).rows.max_change == "auto"


@pytest.mark.parametrize("typed", ["automatic", "auto%", "auto, 50%", "[auto, 50%]", "true", ""])
@pytest.mark.parametrize("place", ["rows:", "rules:\n  - name: total\n    measure: sum(id)"])
def test_a_slip_in_auto_never_switches_the_check_off(tmp_path, place, typed):
    (contract := tmp_path / "usual.yml").write_text(f"{place}\n    max_change: {typed}\n")
    with pytest.raises(dr.ContractError, match=r"line \d: .*(max_change|or auto)"):
        dr.load_contract(contract)


def test_however_a_models_grants_are_spelled(postgres_warehouse):
    def readers(grants):
        dr.publish(house.lake, configure(house, grants=grants), "payments")
        view = house.name("published", "payments")
        return [role for role in ("analyst", "auditor") if house.sql_as(role, view)]

    house = postgres_warehouse
    for both in [
        {"select": "analyst,auditor"},
        {"SELECT": [" Analyst ", "AUDITOR\n"]},
        {"select": ['"analyst"'], "insert, select": "group auditor"},
    ]:
        assert (readers(both), readers({"select": []})) == (["analyst", "auditor"], [])
    with pytest.raises(dr.DataraftError, match='role "analysts" does not exist'):
        readers({"select": ["analysts"]})


def test_however_a_snowflake_warehouse_is_spelled(snowflake_warehouse):
    """dbt pastes it into a statement, so the space that Jinja leaves around it does no harm."""
    house = snowflake_warehouse
    lake = house.config(f"{house.server.url}&warehouse=small")
    for typed in ["Large", '"LARGE"', " large\n", ' "LARGE" ']:
        with house.server.recording() as statements:
            dr.publish(lake, configure(house, snowflake_warehouse=typed), "payments")
        assert "LARGE" in {one["warehouse"] for one in statements}, typed


@pytest.mark.parametrize("tolerance", ["0.1%", "0.1 %", ".001", "1E-3"])
def test_however_a_tolerance_is_spelled(shop, monkeypatch, capsys, tolerance):
    for price in (1000, 1000.5):
        shop.publish(f"select 1 as id, {price}::double as price, '{price}' as loaded_at")
    monkeypatch.chdir(shop.project.folder)
    words = ["diff", "orders", "--key=id", "--ignore=LOADED_AT", "--json"]
    assert main([*words, f"--tolerance={tolerance}"]) == 0
    assert json.loads(capsys.readouterr().out)["is_equal"]
    for slip in (["--tolerance=0,1%"], ["--tolerance=1"], ["--ignore=price,loaded_at"]):
        assert main([*words, *slip]) == 2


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
