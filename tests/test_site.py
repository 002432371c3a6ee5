"""The manual as a whole: its map, its links, its generated reference and its site."""

import html
import re
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from markdown_it import MarkdownIt
from support.browser import chromium
from support.documents import ROOT, examples

import dataraft_dbt as dr

DOCS = ROOT / "docs"
PAGES = sorted(path.relative_to(DOCS).as_posix() for path in DOCS.rglob("*.md"))


def read(path):
    return path.read_text(encoding="utf-8")


def links_of(page):
    """The path and the anchor of each link that stays in the repository."""
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "code", read(page))
    return re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose)


def test_the_map_and_the_sites_menu_have_every_page():
    assert {path or "index.md" for path, _ in links_of(DOCS / "index.md")} == set(PAGES)
    assert sorted(re.findall(r'"(.*\.md)"', read(ROOT / "zensical.toml"))) == PAGES


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{page}" for page in PAGES)])
def test_every_link_leads_somewhere(page):
    page = ROOT / page
    for path, anchor in links_of(page):
        target = (page.parent / path if path else page).resolve()
        assert target.exists(), path
        assert page.name == "README.md" or DOCS.resolve() in target.parents, f"{path} is no page"
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", read(target)))
            slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in slugs, f"{path}#{anchor}"


def test_the_reference_is_what_the_source_gives_at_any_terminal_width(tmp_path, monkeypatch):
    names = ("api.md", "commands.md")
    for name in names:
        head, mark, _ = read(DOCS / "reference" / name).partition("from the source. -->")
        (tmp_path / name).write_text(head + mark, encoding="utf-8")
    monkeypatch.setenv("COLUMNS", "30")
    subprocess.run([sys.executable, ROOT / "tools/reference", tmp_path], check=True)
    stale = [name for name in names if read(tmp_path / name) != read(DOCS / "reference" / name)]
    assert stale == [], "run `make reference`"
    assert set(dr.__all__) <= set(re.findall(r"(?m)^### (\w+)$", read(tmp_path / "api.md")))


def test_the_settings_for_production_load(tmp_path, monkeypatch):
    output = "{type: duckdb, path: shop.duckdb}"
    (tmp_path / "dbt_project.yml").write_text("{name: shop, profile: shop}")
    (tmp_path / "profiles.yml").write_text(f"shop: {{outputs: {{prod: {output}, dev: {output}}}}}")
    (tmp_path / "dataraft.yml").write_text(examples("production.md", "yaml")[0])
    monkeypatch.setenv("USER", "alice")
    monkeypatch.delenv("SLACK_WEBHOOK_URL", raising=False)
    dev = dr.LakeConfig.from_project(tmp_path, target="dev")
    monkeypatch.setenv("SLACK_WEBHOOK_URL", "http://127.0.0.1/unused")
    prod = dr.LakeConfig.from_project(tmp_path, target="prod")
    assert (dev.namespace, len(dev.notify)) == ("alice", 0)
    assert (prod.namespace, len(prod.notify), prod.retention.keep) == (None, 1, 30)


def build_site(folder, **more_pages):
    """Build a copy of the manual in a folder, as `make docs` does."""
    python = ROOT / ".venv-docs/bin/python"
    if not python.exists():
        pytest.skip("needs Zensical; run `make docs`")
    for name in ("docs", "tools"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "zensical.toml", folder)
    for name, text in more_pages.items():
        (folder / "docs" / f"{name}.md").write_text(text)
    command = [python, "-m", "zensical", "build", "--strict"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    done = build_site(folder)
    assert done.returncode == 0, done.stdout + done.stderr
    return folder / "site"


@pytest.mark.long
def test_a_broken_link_or_anchor_fails_the_build(tmp_path):
    done = build_site(tmp_path, broken="# Broken\n\n[a](nowhere.md) and [b](index.md#nowhere)\n")
    assert (done.returncode, "2 issues found" in done.stdout + done.stderr) == (1, True)


def outline(markup):
    """The text of some HTML without spaces, with a mark for each list, item, row and code block."""
    markup = re.sub(r'<a class="headerlink".*?</a>|<!--.*?-->', "", markup)
    markup = re.sub(r"<(ul|ol|li|tr|pre)\b[^>]*>", r"[\1]", markup)
    return html.unescape(re.sub(r"<[^>]*>|\s", "", markup))


@pytest.mark.long
def test_each_page_reads_on_the_site_as_in_plain_markdown(site):
    for page in PAGES:
        built = read(site / page.removesuffix(".md").removesuffix("index") / "index.html")
        [article] = re.findall(r"(?s)<article.*?</article>", built)
        plain = MarkdownIt().enable("table").render(read(DOCS / page))
        assert outline(article) == outline(plain), page


@pytest.fixture
def address(site):
    handler = partial(SimpleHTTPRequestHandler, directory=site)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.long
def test_a_search_finds_a_section_and_no_other_host_is_asked(address):
    foreign = []

    def refuse(route):
        foreign.append(route.request.url)
        route.abort()

    with chromium() as browser:
        page = browser.new_page()
        page.route(lambda url: not url.startswith(address), refuse)
        page.goto(address, wait_until="networkidle")
        page.click(".md-search__button")
        page.get_by_role("combobox").fill("retention")
        page.click("a[href$='guides/publishing/?h=retention#retention']")
        page.wait_for_selector("h1:text('Publishing')")
        page.set_viewport_size({"width": 375, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert foreign == []
