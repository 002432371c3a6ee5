"""A command line of the team's, as a call for a worker to make."""

import json
import os
import re
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

import dataraft_dbt as dr
from dataraft_dbt.cli.main import main

BUILD_LEAVING_TESTS = ("build",)  # has no command line: it is `dr.build(test_once=True)`
_REFUSALS = ("PublicationRefused", "BuildFailed", "ReleaseNotFound", "ReleasePruned")
_TROUBLE = re.compile("No space left|stands, but|not be recorded|were not kept|are still due")


@dataclass
class Reply:
    succeeded: bool
    released: dict  # the id of each asset's new release
    text: str


@dataclass
class Command:
    folder: Path
    words: tuple

    @property
    def name(self):
        if self.words == BUILD_LEAVING_TESTS:
            return "dbt"
        return "publish --build" if "--build" in self.words else self.words[0]

    def __call__(self):
        """Gives the reply, and the problems: whatever is neither success nor a verdict."""
        os.chdir(self.folder)
        with os.fdopen(os.memfd_create("output"), "w+", errors="replace") as output:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(output.fileno(), stream.fileno())
            with redirect_stdout(StringIO()) as stdout:
                code = self._run()
            sys.stderr.flush()
            output.seek(0)
            text = output.read() + stdout.getvalue()
        if code == 130:
            raise KeyboardInterrupt
        answer = json.loads(stdout.getvalue() or "{}")
        answer = answer if isinstance(answer, dict) else {}
        error = answer.get("error")
        if error and error["message"] == "see stderr":
            raise RuntimeError(text)
        runs = answer.get("runs", [answer]) if self.words[0] == "publish" else []
        holds = answer.get("held", []) if self.words[0] == "publish" else []
        released = {run["asset"]: run["id"] for run in runs if run.get("status") == "published"}
        is_troubled = (
            (error and error["type"] not in _REFUSALS and "has a ledger" not in text)
            or any(one.get("problems") or one.get("status") == "error" for one in [answer, *runs])
            or any(hold["cause"].startswith("by an error") for hold in holds)
            or _TROUBLE.search(text)
        )
        return [Reply(code == 0, released, text)], [text] if is_troubled else []

    def _run(self):
        if self.words == BUILD_LEAVING_TESTS:
            return int(not dr.build(".", test_once=True, stop_on_failure=False).success)
        return main(self.words if self.words[0] == "dbt" else [*self.words, "--json"])
