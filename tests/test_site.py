"""The manual as a whole: its map, its links and its reference."""

import re
import subprocess

from support.documents import BIN, ROOT, text_of

from dataraft_dbt.cli.main import build_parser


def test_the_readme_lists_every_page():
    table = (ROOT / "README.md").read_text().partition("## Manual")[2]
    assert [page.name for page in ROOT.glob("docs/**/*.md") if f"/{page.name})" not in table] == []


def test_every_command_is_in_the_manual_and_has_help():
    page = text_of("command.md")
    for name in build_parser()._subparsers._group_actions[0].choices:
        assert f"`{name}" in page
    assert "Exit 0" in subprocess.check_output([BIN / "dataraft"], text=True)


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "code", page.read_text())
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
                slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
                assert anchor in slugs, f"{page.name} links to {path}#{anchor}"
