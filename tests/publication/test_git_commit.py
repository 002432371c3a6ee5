"""A marker names a commit only if dbt built that commit's code."""

import subprocess

import pytest

EDIT = {"models/scratch.sql": "select 2 as n"}


def git(*words):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *words]
    return subprocess.check_output(command, text=True).strip()


def commit():
    git("add", "models", "macros", "seeds", "dbt_project.yml")
    git("commit", "-q", "--no-gpg-sign", "-m", "Change")
    return git("rev-parse", "HEAD")


def recorded(team):
    assert team.publish("orders") == ["orders"]
    provenance = team.provenance()
    return provenance["git_commit"], provenance["git_note"]


@pytest.fixture(params=["plain", "run"])
def build(request, team):
    git("init", "-q")
    return lambda: getattr(team, request.param)("build")


def test_untracked_output_does_not_count_against_it(team, build):
    head = commit()
    team.write({"notes.txt": "", "models/.DS_Store": ""})
    build()
    assert recorded(team) == (head, None)
    assert head in team.dataraft("show orders")[1]


@pytest.mark.parametrize("edit", [EDIT, {"macros/new.sql": "{% macro new() %}{% endmacro %}"}])
def test_uncommitted_code_gives_a_note_instead(team, build, edit):
    head = commit()
    team.write(edit)
    build()
    assert recorded(team) == (None, f"{head}, with uncommitted changes in 1 file")
    assert "uncommitted changes" in team.dataraft("show orders")[1]


def test_an_edit_that_is_undone_after_the_build_is_not_forgotten(team, build):
    commit()
    team.write(EDIT)
    build()
    git("checkout", "-q", "models")
    assert recorded(team)[0] is None


def test_a_later_commit_is_never_named(team, build, request):
    first = commit()
    build()
    team.write(EDIT)
    commit()
    has_receipt = request.node.callspec.params["build"] == "run"
    assert recorded(team)[0] == (first if has_receipt else None)


def test_no_commit_is_named_if_a_table_upstream_came_from_other_code(team):
    git("init", "-q")
    head = commit()
    team.run("build").write({"models/stg.sql": "select 1 as id, now() as day, 0 as batch"})
    team.run("build -s stg")
    git("checkout", "-q", "models")
    team.run("build -s orders")
    assert recorded(team) == (None, f"{head}, but model.shop.stg had been built from other code")


def test_a_repository_without_a_commit(team, build):
    build()
    assert recorded(team) == (None, "the repository had no commit")
