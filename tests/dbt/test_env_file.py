"""`.env` gives what each version of dbt takes from it."""

import json
import os
import random

import pytest
from support.dbt_project import DbtProject, dbt_version

from dataraft_dbt.dbt.project.env_file import dbt_environ

VALUES = [
    "plain", "a/b.c", "", "'one $V0 two'", '"one ${V0} two"', "${V1}/x", "$V1", "${GIVEN}",
    "${ABSENT}x", "${ABSENT:-else}", "x # remark", "x#y", '"a # b"', r'"a\nb"', r"'a\nb'",
    '"two\nlines"', "caf\u00e9", r'"a\"b"', "a=b", "x  ",
]  # fmt: skip
AWKWARD = ["two words", r"C:\data", "'open", "a'b'c"]  # dbt 2 stops reading at some of these
NAMES = [*(f"V{n}" for n in range(30)), "GIVEN"]
MODEL = "{{ config(meta={'seen': {%s}}) }} select 1 as id"


def env_file(chance):
    values = [*chance.sample(VALUES, len(VALUES)), *chance.sample(AWKWARD, 2), "last"]
    names = [*NAMES[: len(values) - 3], *chance.sample(["V0", "V2", "GIVEN", "V28", "V29"], 3)]
    lines = [
        chance.choice(["", "", "export ", "  ", "\n", "# remark\n"])
        + name
        + chance.choice(["=", "=", " = "])
        + value
        for name, value in zip(names, values, strict=True)
    ]
    text = chance.choice(["", "\ufeff"]) + "\n".join(lines) + chance.choice(["", "\n"])
    return text.replace("\n", chance.choice(["\n", "\r\n"]))


@pytest.mark.parametrize(("version", "files"), [("1.12", 2), ("2", 12), ("fusion", 4)])
def test_generated_files_give_dbts_values(tmp_path, version, files):
    asked = ", ".join(f"'{name}': env_var('{name}', '<unset>') | list" for name in NAMES)
    project = DbtProject.create(tmp_path, {"models/m.sql": MODEL % asked})
    project.executable = dbt_version(version)
    for seed in range(files):
        project.write(
            {".env": env_file(random.Random(seed)), "models/m.sql": MODEL % asked + " " * seed}
        )
        target = project.dbt("parse", "--no-partial-parse", env={"GIVEN": "outside"})
        manifest = json.loads((target / "manifest.json").read_bytes())
        seen = manifest["nodes"]["model.shop.m"]["config"]["meta"]["seen"]
        given = {**os.environ, "GIVEN": "outside"}
        ours = dbt_environ(tmp_path, manifest["metadata"]["dbt_version"], given)
        assert {name: ours.get(name, "<unset>") for name in NAMES} == {
            name: "".join(letters) for name, letters in seen.items()
        }, seed
