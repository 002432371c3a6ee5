import codecs
import os
import pickle
import random
from datetime import timedelta

import pytest

from dataraft_dbt.dbt.artifacts.json_file import MAX_BYTES
from dataraft_dbt.dbt.artifacts.manifest import read_manifest
from dataraft_dbt.dbt.builds.build_result import BuildResult, load_build
from dataraft_dbt.errors import ConfigError, PublicationRefused


def test_a_build_says_what_it_is_and_shows_no_secret(shop, built):
    assert (built.success, built.target, built.manifest.adapter) == (True, "prod", "duckdb")
    assert built.generated_at.utcoffset() == timedelta(0)
    assert built.invocation_id in repr(built)
    shown = repr([built, built.manifest, built.run_results, built.manifest.nodes])
    assert "s3cret" in (shop.target / "run_results.json").read_text()
    assert "s3cret" not in shown
    assert pickle.loads(pickle.dumps(built)).results == built.results


def test_a_copied_project_is_not_mistaken_for_the_original(copy):
    build = load_build(copy.target)
    assert build.project_dir == build.profiles_dir == copy.folder


def test_artifacts_kept_elsewhere_lead_to_the_recorded_project(shop, copy):
    copy.write({"dbt_project.yml": "name: another\n"})
    assert load_build(copy.target).project_dir == shop.folder
    assert load_build(copy.target, copy.folder).project_dir == copy.folder


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"<html>", "not JSON"),
        (b"\xff\xfe\xfd", "not JSON"),
        (b"[]", "not a manifest.json"),
        (b"{}", "not a manifest.json"),
        (b'{"x":' + b"[" * 200_000, "nested"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_broken_artifact_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "manifest.json").write_bytes(content)
    with pytest.raises(PublicationRefused, match=cause) as refusal:
        read_manifest(tmp_path)
    assert refusal.value.reason == "artifacts_unreadable"


def test_artifacts_cut_anywhere_or_swapped_are_refused(shop):
    pair = [(shop.target / name).read_bytes() for name in ("manifest.json", "run_results.json")]
    generator = random.Random(1)
    for _ in range(30):
        cut, which = list(pair), generator.randrange(2)
        cut[which] = cut[which][: generator.randrange(1, len(cut[which]) - 1)]
        with pytest.raises(PublicationRefused, match="cut short"):
            BuildResult.from_bytes(*cut)
    with pytest.raises(PublicationRefused, match="other artifact"):
        BuildResult.from_bytes(*reversed(pair))
    assert BuildResult.from_bytes(*(codecs.BOM_UTF8 + content for content in pair)).success


def test_a_missing_or_huge_artifact_is_refused_unread(tmp_path):
    with pytest.raises(PublicationRefused, match="Run `dbt build` first"):
        load_build(tmp_path)
    (tmp_path / "manifest.json").touch()
    os.truncate(tmp_path / "manifest.json", MAX_BYTES + 1)
    with pytest.raises(PublicationRefused, match="over the limit"):
        load_build(tmp_path)


def test_something_else_is_no_build_result():
    with pytest.raises(ConfigError, match="can't be a dict"):
        load_build({})
