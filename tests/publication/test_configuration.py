import pytest
from support.dbt_project import DbtProject
from support.warehouse import Warehouse

import dataraft_dbt as dr


def config(shop, text, **options):
    shop.project.write({"dataraft.yml": text})
    return dr.LakeConfig.from_project(shop.project.folder, **options)


def test_a_target_overrides_the_file_and_only_values_in_use_are_rendered(shop, monkeypatch):
    monkeypatch.setenv("WHO", "ada")
    text = """
    layers: [gold]
    mirror: out/mirror
    namespace: "{{ env_var('UNSET') }}"
    targets:
      prod: {namespace: "{{ env_var('WHO') }}"}
      ci: {mirror: "{{ env_var('UNSET') }}"}
    """
    found = config(shop, text)
    assert (found.layers, found.namespace) == (("gold",), "ada")
    assert found.mirror == str(shop.project.folder / "out/mirror")


def test_a_file_saved_on_windows_reads_the_same(shop):
    text = "\ufeff\r\nlayers: gold\r\n\r\nlock_timeout: '5'\r\n"
    for saved in (text.encode(), text.encode("utf-16-le")):
        found = config(shop, saved)
        assert (found.layers, found.lock_timeout) == (("gold",), 5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("layers: [a]\nnamespce: x", r"line 2: unknown key 'namespce'. Did you mean 'namespace'"),
        ("targets:\n  ci:\n    mirorr: x", r"line 3: unknown key 'mirorr'"),
        ("layers: [published]", "line 1: a layer can't be named 'published'"),
        ("namespace: \"{{ env_var('UNSET') }}\"", "line 1: the environment variable UNSET"),
        ("- layers", "must be a mapping"),
        ("layers: [a]\nlayers: [b]", "line 2: 'layers' is given twice"),
    ],
)
def test_a_fault_in_the_file_is_named_with_its_line(shop, text, message):
    with pytest.raises(dr.ConfigError, match=message):
        config(shop, text)


def test_meta_marks_models_and_an_argument_beats_it(tmp_path):
    marked = "{{ config(meta={'dataraft': %s}) }} select 1 as id"
    files = {
        "models/a.sql": marked % "{'asset': 'alpha', 'layer': 'raw', 'contract': 'c/a.yml'}",
        "models/b.sql": marked % "{'bundle': 'pair'}",
        "models/c.sql": marked % "{'bundle': 'pair'}",
        "models/d.sql": "select 1 as id",
        "c/a.yml": "{owner: finance, columns: {id: {}}}",
    }
    project = DbtProject.create(tmp_path / "shop", files)
    project.dbt("build")
    shop = Warehouse(project)

    runs = dr.publish_bundle(None, project.target).runs
    assert list(runs) == ["alpha", "b", "c"]
    assert (runs["alpha"].outputs.schema, runs["alpha"].contract.owner) == ("raw", "finance")
    assert list(dr.source_bundle(shop.lake, "pair")) == ["b", "c"]
    run = shop.publish(None, "columns: {id: {}}", "a", asset="beta", layer="validated")
    assert (run.asset, run.outputs.schema, run.contract.owner) == ("beta", "validated", None)

    project.dbt("build", "--select", "a", "b")
    with pytest.raises(dr.PublicationRefused, match=r"model\.shop\.c is missing"):
        dr.publish_bundle(None, project.target)
