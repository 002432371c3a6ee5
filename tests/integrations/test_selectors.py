"""A schedule builds what `dbt ls` selects, and its parents."""

import json
import os
import random
import subprocess

import pytest
from support.dbt_project import DbtProject

from dataraft_dbt.dbt.commands.selection import select_with_parents

PARENTS = {"base": [], "light": ["base"], "heavy": ["base"], "top": ["light"], "apart": []}
TAGS = {"light": "day", "heavy": "heavy", "top": "day", "apart": "night"}
RELATED = {"heavy": "light", "apart": "top", "top": "base"}
CRITERIA = ["fqn:*", "tag:day", "tag:heavy", "tag:night", "base+", "+top", "light", "apart"]
SEEDS = range(int(os.environ.get("DATARAFT_SELECTORS", "3")))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    files, models = {}, []
    for name, parents in PARENTS.items():
        reads = "".join(f", {{{{ ref('{parent}') }}}}" for parent in parents)
        files[f"models/{name}.sql"] = f"select 1 as id from range(1){reads}"
        tests = ["not_null"]
        if name in RELATED:
            arguments = {"to": f"ref('{RELATED[name]}')", "field": "id"}
            tests.append({"relationships": {"name": f"related_{name}", "arguments": arguments}})
        columns = [{"name": "id", "data_tests": tests}]
        models.append({"name": name, "config": {"tags": TAGS.get(name, [])}, "columns": columns})
    files["models/properties.yml"] = json.dumps({"models": models})
    return DbtProject.create(tmp_path_factory.mktemp("selectors") / "shop", files)


def planned(project, included, excluded):
    definition = {"union": [*included, *([{"exclude": excluded}] if excluded else [])]}
    selectors = {"selectors": [{"name": "it", "definition": definition}]}
    project.write({"selectors.yml": json.dumps(selectors)})
    unique_ids = select_with_parents(project.folder, "it").unique_ids
    return {key.split(".")[2] for key in unique_ids if key.startswith("model.")}


def listed_by_dbt(project):
    command = [project.executable, "ls", "--quiet", "--selector", "it", "--output", "name"]
    done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True, check=True)
    return set(done.stdout.split())


def with_parents(names):
    return set(names).union(*(with_parents(PARENTS[name]) for name in names))


@pytest.mark.parametrize(
    ("included", "excluded", "expected"),
    [
        (["fqn:*"], ["tag:heavy"], {"base", "light", "top", "apart"}),
        (["light"], [], {"base", "light"}),
        (["light", "related_heavy"], [], {"base", "light", "heavy"}),
    ],
)
def test_a_test_brings_its_models_only_if_it_is_asked_for(project, included, excluded, expected):
    assert planned(project, included, excluded) == expected


@pytest.mark.long
@pytest.mark.parametrize("seed", SEEDS)
def test_generated_selectors_agree_with_dbt(project, seed):
    pick = random.Random(seed)
    included = ["fqn:*"] if seed % 2 else pick.sample(CRITERIA[1:], 2)
    models = planned(project, included, pick.sample(CRITERIA[1:], pick.randint(1, 2)))
    assert models == with_parents(listed_by_dbt(project) & PARENTS.keys())
