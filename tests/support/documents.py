"""The examples in the manual, so that tests run what readers copy."""

import os
import re
import subprocess
import sys
from pathlib import Path

from support.dbt_project import dbt_version

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent


def text_of(page):
    """A page of the manual by its file's name, or one section of it: `dbt.md#Recipes`."""
    name, _, heading = page.partition("#")
    [path] = [ROOT / name] if name == "README.md" else (ROOT / "docs").rglob(name)
    text = path.read_text(encoding="utf-8")
    if heading:
        _, found, text = text.partition(f"\n## {heading}\n")
        assert found, f"{name} has no section {heading}"
        return text.partition("\n## ")[0]
    return text


def examples(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE)
    assert found, f"{page} has no {language} example"
    return found


def run_example(page, language, folder, check=True, **env):
    """Run a page's examples in that language, as one. A shell stops at its first failure."""
    return run_code("\n".join(examples(page, language)), language, folder, check, **env)


def run_code(code, language, folder, check=True, **env):
    path = os.pathsep.join([str(Path(dbt_version("1.11")).parent), str(BIN), os.environ["PATH"]])
    done = subprocess.run(
        [sys.executable, "-c", code] if language == "python" else ["sh", "-ec", code],
        cwd=folder,
        env={**os.environ, "PATH": path, **env},
        capture_output=True,
        text=True,
    )
    assert not (check and done.returncode), done.stdout + done.stderr
    return done
