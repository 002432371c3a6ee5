import subprocess
import sys

import pytest
from msgspec.structs import replace
from support.dbt_project import DbtProject

from dataraft_dbt.dbt.builds.profiles import read_output, target_name
from dataraft_dbt.dbt.project.folders import find_project, find_target_path
from dataraft_dbt.documents.templates import render
from dataraft_dbt.documents.yaml_text import Document
from dataraft_dbt.errors import ConfigError, PublicationRefused

PROFILES = """\ufeffshop:\r
  target: "{{ env_var('STAGE', 'dev') }}"
  outputs:
    dev:
      type: duckdb
      path: data/dev.duckdb
      attach:
        - {path: ../raw.duckdb}
        - {path: "dbname=raw", type: postgres}
        - {path: "md:raw"}
        - {path: ":memory:"}
    prod:
      type: postgres
      host: "{{ env_var('SHOP_HOST') }}"
      port: "{{ env_var('SHOP_PORT', '5432') | as_number }}"
      password: "hunter2{{"
"""


@pytest.fixture(autouse=True)
def _no_dbt_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("TARGET", "PROFILE", "PROFILES_DIR", "PROJECT_DIR", "TARGET_PATH"):
        monkeypatch.delenv(f"DBT_{name}", raising=False)


@pytest.fixture
def folder(tmp_path):
    return DbtProject.create(tmp_path / "shop", {"profiles.yml": PROFILES}).folder


def test_only_the_chosen_output_is_rendered_and_its_files_follow_the_project(folder):
    settings = read_output(folder).settings
    assert settings["path"] == str(folder / "data/dev.duckdb")
    attached = [entry["path"] for entry in settings["attach"]]
    assert attached == [str(folder / "../raw.duckdb"), "dbname=raw", "md:raw", ":memory:"]


def test_an_output_takes_the_environment_and_hides_its_settings(folder, monkeypatch):
    monkeypatch.setenv("DBT_TARGET", "prod")
    assert target_name(folder) == "prod"
    with pytest.raises(ConfigError, match="line 14: the environment variable SHOP_HOST"):
        read_output(folder)
    monkeypatch.setenv("SHOP_HOST", "007")
    output = read_output(folder)
    assert [output.settings[k] for k in ("host", "port", "password")] == ["007", 5432, "hunter2{{"]
    assert "hunter2" not in repr(output)


def test_the_build_decides_the_target(built, folder, monkeypatch):
    build = replace(built, project_dir=folder)
    monkeypatch.setenv("DBT_TARGET", "dev")
    assert target_name(folder, build=build) == "prod"
    for read in (read_output, target_name):
        with pytest.raises(PublicationRefused, match="used the dbt target 'prod', not 'dev'"):
            read(folder, build=build, target="dev")
    monkeypatch.setenv("SHOP_HOST", "localhost")
    with pytest.raises(PublicationRefused, match="ran on duckdb"):
        read_output(folder, build=build)


def test_profiles_are_found_where_dbt_looks(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".dbt").mkdir()
    (folder / "profiles.yml").rename(tmp_path / ".dbt/profiles.yml")
    assert target_name(folder) == "dev"
    monkeypatch.setenv("DBT_PROFILES_DIR", "elsewhere")
    assert target_name(folder) is None
    with pytest.raises(ConfigError, match=r"no profiles\.yml in .*elsewhere"):
        read_output(folder)


def test_an_unknown_target_or_profile_is_named(folder):
    with pytest.raises(ConfigError, match="Its targets: dev, prod"):
        read_output(folder, target="qa")
    with pytest.raises(ConfigError, match="Did you mean 'shop'"):
        read_output(folder, profile="shp")


def test_the_project_and_its_target_path_are_found_as_dbt_finds_them(folder, monkeypatch):
    assert find_project(folder / "models/deep") == folder
    assert find_project(folder.parent) is None
    monkeypatch.setenv("DBT_PROJECT_DIR", str(folder))
    assert find_project(None) == folder
    assert find_target_path(folder) == folder / "target"
    (folder / "dbt_project.yml").write_text("target-path: \"out/{{ env_var('STAGE', 'a') }}\"")
    assert find_target_path(folder) == folder / "out/a"
    monkeypatch.setenv("DBT_TARGET_PATH", "b")
    assert find_target_path(folder) == folder / "b"
    assert find_target_path(folder, "c") == folder / "c"


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("{{ 'True' | as_bool }}", True),
        ("{{ '1' | int }}", 1),
        ("{{ '[1]' | as_native }}", [1]),
        ("{{ 1 | as_text }}", "1"),
        ("{{ 1 }}{{ 2 }}", "12"),
        ("{% if stage == 'ci' %}a{% else %}b{% endif %}", "a"),
        ("{{ env_var('TEXT') }}", "{{ 1 }}"),
    ],
)
def test_templates_give_what_dbt_gives(template, value):
    document = Document("f", ConfigError)
    rendered = render(document, {"k": [template]}, (), {"stage": "ci"}, {"TEXT": "{{ 1 }}"})
    assert rendered == {"k": [value]}


@pytest.mark.parametrize(
    "template", ["{{ hunter2 }}", "hunter2 {%", "{{ 'hunter2' | as_number }}", "{{ ''.__class__ }}"]
)
def test_a_bad_template_is_an_error_that_does_not_quote_it(template):
    with pytest.raises(ConfigError) as error:
        render(Document("f", ConfigError), template)
    assert "hunter2" not in str(error.value)


def test_a_plain_profile_needs_neither_jinja_nor_dbt(shop):
    script = (
        "import sys; from dataraft_dbt.dbt.builds import profiles;"
        "import dataraft_dbt.publication.dbt_runs, dataraft_dbt.dbt.gate.node_provenance;"
        "print(profiles.read_output('.').type, {'jinja2', 'dbt'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=shop.folder, text=True)
    assert printed.strip() == "duckdb set()"
