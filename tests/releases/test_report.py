"""The report, mostly as a real browser shows it."""

import json

import pytest
from hypothesis import given, strategies as st
from msgspec.structs import replace
from support.browser import chromium
from support.warehouse import Warehouse

import dataraft_dbt as dr
from dataraft_dbt.cli.main import main
from dataraft_dbt.releases.report import geometry
from dataraft_dbt.releases.report.page import report

HOSTILE = "</title></style></pre><img src=x onerror=\"document.title='run'\">&amp;{{ 7 * 7 }}"
ORDERS = """
version: 1.0.0
owner: finance@example.com
columns: {id: {type: integer}, status: {values: [placed]}, email: {pattern: ok, sensitive: true}}
key: [id]
rules: [{name: few_orders, check: id < 15, severity: warn}]
"""


def orders(count, status="placed", email="ok"):
    return f"select range as id, '{status}' as status, '{email}' as email from range({count})"


LIFT = {"rolled_back": "mended"}


@pytest.fixture(scope="module")
def story(built_shop, tmp_path_factory):
    shop = Warehouse(built_shop.copy(tmp_path_factory.mktemp("story") / "shop"))
    shop.runs = {
        "pruned": shop.publish(orders(10), ORDERS),
        "current": shop.publish(orders(20), ORDERS),
        "waived": shop.publish(orders(30, "lost"), ORDERS, waive={"status.values": "a new status"}),
    }
    dr.rollback(shop.lake, "orders", reason="it was a typo")
    dr.tag(shop.lake, "orders", "audited")
    dr.prune(shop.lake, release=shop.runs["pruned"].id, apply=True)
    shop.result = shop.project.dbt("build")
    shop.runs["blocked"] = shop.publish(orders(40, "mislaid", "confidential"), ORDERS, waive=LIFT)
    shop.bundle = dr.publish_bundle(shop.lake, shop.result, ["customers", "payments"], name="core")
    dr.retire(shop.lake, "payments", reason="moved to billing")
    return shop


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser, tmp_path):
    """Open a lake's report with all unfolded. It may load nothing, and raise no complaint."""
    pages = []

    def open_report(lake, scheme="light", width=1200, **options):
        path = report(lake, tmp_path / f"{len(pages)}.html", **options)
        page = browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 800})
        pages.append(page)
        noise = []
        page.on("request", lambda request: noise.append(request.url))
        page.on("console", lambda message: noise.append(message.text))
        page.goto(path.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
        assert noise == [path.as_uri()]
        return page

    yield open_report
    for page in pages:
        page.close()


def table(page, selector):
    rows = page.locator(f"{selector} tr:has(td):not(.cause)").all()
    return [row.locator("td").all_text_contents() for row in rows]


def test_the_overview_leads_with_what_was_stopped(story, visit):
    page = visit(story.lake)
    first, second, third = table(page, "#assets")
    assert first[:2] == ["orders", "blocked"]
    assert first[2][:-1].isdigit()
    assert first[3:] == [story.runs["current"].id, "warned", "20", "finance@example.com"]
    assert (second[:2], second[4]) == (["customers", "published"], "unvalidated")
    assert third[:4] == ["payments", "retired", "", "none"]
    page.get_by_role("link", name="payments").click()
    assert page.locator(":target h2").inner_text() == "payments"
    assert str(story.project.folder) not in page.content()


def test_open_incidents_and_erasures_are_shown(story, shop, visit):
    page = visit(story.lake)
    [incident] = table(page, "#incidents")
    began = next(s for s in dr.history(story.lake, "orders") if s.kind == "rollback").recorded_at
    assert (incident[:2], incident[3][:16]) == (["orders", "blocked"], f"{began:%F %R}")
    assert "rolled_back=WHY" in page.inner_text("#incidents .cause")

    for count in (3, 4):
        shop.publish(f"select range % 2 + 7770 as id from range({count})")
    shop.put("select 1 as id")
    dr.erase(shop.lake, where={"id": [7771]}, reason="request <12>", apply=True)
    page = visit(shop.lake)
    [erasure] = page.locator("#asset-orders .step:has(.erased)").all_text_contents()
    assert "3 rows in 2 runs" in erasure
    assert erasure.endswith("request <12>")
    assert (page.locator("#incidents").count(), "7771" in page.inner_text("main")) == (0, False)


def test_the_history_has_each_run_with_its_evidence(story, visit):
    page, runs = visit(story.lake), story.runs
    steps = page.locator("#asset-orders .step").all_text_contents()
    expected = ["stopped by 2", "audited", "it was a typo", "waived", "current tag", "pruned"]
    assert all(word in step for word, step in zip(expected, steps, strict=True))
    assert [row[:3] for row in table(page, f"#{runs['blocked'].id} .checks")] == [
        ["status.values", "failed", "40 of 40"],
        ["email.pattern", "failed", "40 of 40"],
        ["few_orders", "warned", "25 of 40"],
        ["rolled_back", "waived", ""],
    ]
    assert "a new status" in page.inner_text(f"#{runs['waived'].id} .checks")
    assert f"core {story.bundle.bundle}" in page.inner_text("#asset-customers")
    assert "few_orders" in page.inner_text("#asset-orders .contract pre")
    assert page.locator("#asset-orders .label").all_text_contents() == ["orders", "revenue_board"]


def test_bars_are_drawn_to_scale_from_zero(story, visit):
    rows, failures = visit(story.lake).locator("#asset-orders figure").all()
    heights = [bar.bounding_box()["height"] for bar in rows.locator("rect").all()]
    assert [height / heights[0] for height in heights] == pytest.approx([1, 2, 3, 4], rel=0.03)
    titles = [title.split(": ")[1] for title in failures.locator("title").all_text_contents()]
    assert titles == ["1 warned", "1 warned", "1 waived", "2 failed", "1 warned", "1 waived"]


def test_failing_rows_come_only_on_request_and_sensitive_ones_never(story, visit):
    assert "mislaid" not in visit(story.lake).content()
    page = visit(story.lake, rows=True)
    assert "mislaid" in page.locator(".sample td").all_text_contents()
    assert "confidential" not in page.content()


def test_a_mirror_shows_the_same_history_and_says_that_it_has_no_rows(story, visit, tmp_path):
    shop = Warehouse(story.project.copy(tmp_path / "shop"))
    dr.mirror(shop.lake, tmp_path / "mirror")
    page = visit(tmp_path / "mirror", rows=True)
    histories = [p.locator(".history").all_text_contents() for p in (page, visit(shop.lake))]
    assert histories[0] == histories[1] != []
    assert "holds no failing rows" in page.inner_text("header")
    shop.publish(model="customers")
    assert "Entries not yet mirrored\n1" in visit(shop.lake).inner_text("#asset-customers")


def test_hostile_names_and_values_stay_text(shop, visit, monkeypatch):
    monkeypatch.setenv("DATARAFT_ACTOR", f"actor {HOSTILE}")
    column, asset = f"column {HOSTILE}", "a\"'><img src=x> #%41"
    contract = dr.Contract(
        owner=f"owner {HOSTILE}",
        description=f"description {HOSTILE}",
        columns={column: dr.Column(values=["a"])},
        rules=[dr.Rule(name=f"rule {HOSTILE}", check="false")],
    )
    quoted, value = column.replace('"', '""'), f"value {HOSTILE}\u202e".replace("'", "''")
    waive = {f"rule {HOSTILE}": f"waiver {HOSTILE}", f"{column}.values": "known"}
    shop.publish(f"select '{value}' as \"{quoted}\"", contract, asset=asset, waive=waive)
    dr.tag(shop.lake, asset, "<img src=y>")
    dr.retire(shop.lake, asset, reason=f"reason {HOSTILE}")

    page = visit(shop.lake, rows=True, width=360)
    text = page.inner_text("body")
    for place in ("actor", "column", "owner", "description", "rule", "value", "waiver", "reason"):
        assert f"{place} {HOSTILE}" in text
    assert "<img src=y>" in text
    assert "\u202e" not in text
    assert page.locator("img, script, [onerror]").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.locator("#assets a").click()
    assert page.locator(":target h2").inner_text() == asset


def test_the_policy_stops_what_escaping_might_miss(story, visit):
    page = visit(story.lake)
    page.evaluate("""() => {
        const script = document.createElement('script');
        script.textContent = 'document.title = "run"';
        document.body.append(script);
        document.body.insertAdjacentHTML('beforeend', '<style>h1 {display: none}</style>');
    }""")
    assert page.title() == "Releases in shop.duckdb"
    assert page.locator("h1").is_visible()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_is_readable_on_a_narrow_screen_in_either_scheme(story, visit, scheme):
    page = visit(story.lake, scheme, 320, rows=True)
    assert page.evaluate("document.documentElement.scrollWidth") <= 320

    def luminances(selector, style):
        script = f"all => all.map(e => getComputedStyle(e).{style}.match(/\\d+/g).map(Number))"
        return {
            sum(w * (c / 255) ** 2.2 for w, c in zip((0.2126, 0.7152, 0.0722), rgb, strict=True))
            for rgb in page.locator(selector).evaluate_all(script)
        }

    for ground in luminances("body, .card", "backgroundColor"):
        assert (ground < 0.1) == (scheme == "dark")
        for ink in luminances("a, td, th, p, .badge", "color"):
            assert (max(ink, ground) + 0.05) / (min(ink, ground) + 0.05) >= 4.5


def grow(lake, run, assets, each):
    """Record a real run over and over, which is far quicker than publishing it."""

    def compose(draft):
        for asset in assets:
            for number in range(each):
                definition = replace(run.definition, asset=asset)
                copy = replace(
                    run, id=f"copy_{asset}_{number}", definition=definition, candidate=None
                )
                draft.add_run(copy, None, (), None)

    lake.write(assets, compose)


def test_a_long_history_of_many_assets_takes_no_more_queries_and_little_room(story, tmp_path):
    with dr.Lake(story.project.copy(tmp_path / "shop").lake) as lake:
        queries, rows = [], lake.engine.rows
        lake.engine.rows = lambda sql: queries.append(sql) or rows(sql)

        def queries_of_a_report():
            assert lake.ledger.lake_id
            queries.clear()
            report(lake, tmp_path / "report.html", rows=True, limit=5)
            return len(queries)

        few = queries_of_a_report()
        grow(lake, story.runs["blocked"].record, [f"a{n}" for n in range(100)], 8)
        assert queries_of_a_report() == few
    text = (tmp_path / "report.html").read_text("utf-8")
    assert text.count('<details id="copy_') == 500
    assert len(text) < 2_000_000


def test_old_runs_of_a_wide_contract_list_their_worst_checks_and_count_the_rest(shop, visit):
    rules = [dr.Rule(name=f"rule{n}", check=f"id > {-n}") for n in range(80)]
    rules.append(dr.Rule(name="last", check="false"))
    contract = dr.Contract(columns={"id": dr.Column()}, rules=rules)
    old, last = (shop.publish(None, contract) for _ in range(2))
    page = visit(shop.lake)
    assert table(page, f"#{old.id} .checks")[0][:2] == ["last", "failed"]
    assert f"Not listed: {len(old.quality.checks) - 60} more" in page.inner_text(f"#{old.id}")
    assert "rule79" in page.inner_text(f"#{last.id}")


@given(st.lists(st.sets(st.integers(1, 12), max_size=4), min_size=1, max_size=60))
def test_lineage_runs_left_to_right_with_no_overlap(story, jumps):
    parents = {f"model.p.m{n}": [f"model.p.m{n + j}" for j in js] for n, js in enumerate(jumps)}
    built = replace(story.runs["current"].provenance, node="model.p.m0", parents=parents)
    graph = geometry.graph(built)
    boxes = {box.id: box for box in graph.boxes}
    assert len({(box.x, box.y) for box in graph.boxes}) == len(boxes) <= 25
    for box in graph.boxes:
        assert box.x + geometry.BOX_WIDTH <= graph.width
        assert box.y + geometry.BOX_HEIGHT <= graph.height
        for parent in parents.get(box.id, ()):
            assert boxes[parent].x < box.x if parent in boxes else graph.left_out


def test_an_empty_lake_says_so(shop, visit):
    assert "Nothing has been published" in visit(shop.lake).inner_text("main")


def test_the_command_writes_the_file_and_never_over_the_lake(story, tmp_path, capsys):
    path, lake = tmp_path / "new" / "report.html", ["--lake", str(story.lake)]
    assert main(["report", str(path), "--rows", "--json", *lake]) == 0
    assert json.loads(capsys.readouterr().out) == {"path": str(path)}
    assert "mislaid" in path.read_text("utf-8")
    assert main(["report", str(story.lake), *lake]) == 2
    assert "must end in .html" in capsys.readouterr().err
    assert main(["report", str(path), "--limit", "0", *lake]) == 2
    assert len(story.read()) == 20


def test_the_culprit_leads_with_its_cause_and_its_bundle_is_held(shop, visit):
    models = {"customers": None, "payments": shop.contract("columns: {id: {min: 5}}")}
    dr.publish_bundle(shop.lake, shop.result, models, stop_on_failure=False)
    page = visit(shop.lake)
    assert "1 failed, 1 held" in page.inner_text("header")
    assert [row[:2] for row in table(page, "#assets")] == [
        ["payments", "blocked"],
        ["customers", "held"],
    ]
    assert page.locator(".cause").all_inner_texts() == [
        "id.min failed: 1 row of 1; must be at least 5",
        "held with payments",
    ]
    assert page.inner_text("#asset-customers .step .badge") == "held"


def test_a_rolled_back_release_is_marked_in_the_plot(story, visit):
    bars = visit(story.lake).locator("#asset-orders figure").first.locator("rect").all()
    fates = [bar.get_attribute("class") for bar in bars]
    assert fates == ["published", "published", "rolled_back", "blocked"]


MEASURED = """
columns: {pay: {nullable: true, sensitive: %s}}
rules:
  - {name: gaps, null_share: pay, max_change: 100%%}
  - {name: total, measure: sum(pay), min: 0}
"""


def test_measures_are_plotted_with_values_on_request_and_not_once_sensitive(shop, visit):
    for pay in (20_001, 40_002, -20_001):
        shop.publish(f"(values ({pay}), (null)) t(pay)", MEASURED % "false")
    page = visit(shop.lake)
    assert page.locator("figcaption b").all_text_contents()[2:] == ["total", "gaps"]
    total = page.locator("figure").nth(2)
    first, second, third = (bar.bounding_box() for bar in total.locator("rect").all())
    sizes = [second["height"], third["height"], third["y"] - first["y"]]
    assert [size / first["height"] for size in sizes] == pytest.approx([2, 1, 1], rel=0.03)
    assert total.locator("rect").last.get_attribute("class") == "failed"
    assert "-150.0%" in total.text_content()
    assert "50.00% NULL" in page.content()
    assert "40,002" not in page.content()
    assert "40,002" in visit(shop.lake, rows=True).content()

    shop.publish(None, MEASURED % "true")
    page = visit(shop.lake, rows=True)
    assert page.locator("figcaption b").all_text_contents()[2:] == ["gaps"]
    assert "40,002" not in page.content()
