"""The manual's examples run as a reader meets them: in order, in the tutorial's project."""

import re
import runpy
import shutil
from datetime import datetime, timezone
from pathlib import Path

import duckdb
import pytest
from support.dbt_project import DbtProject
from support.documents import ROOT, examples, run_code, run_example, text_of

import dataraft_dbt as dr
from dataraft_dbt.documents.yaml_text import parse_yaml, write_yaml

BY_PRODUCTS = shutil.ignore_patterns("target", "logs", "*.duckdb")


def leave_utc(monkeypatch):
    """For a zone in which midnight is hours away. There dbt starts cold, which is slower."""
    is_morning = datetime.now(timezone.utc).hour < 12
    monkeypatch.setenv("TZ", "Asia/Tokyo" if is_morning else "America/Los_Angeles")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A fresh copy of examples/shop, as the working directory."""
    folder = shutil.copytree(ROOT / "examples/shop", tmp_path / "shop", ignore=BY_PRODUCTS)
    monkeypatch.chdir(folder)
    if datetime.now().astimezone().hour == 23:  # the example's dates move at midnight
        leave_utc(monkeypatch)
    monkeypatch.setenv("DATARAFT_ACTOR", "you")
    monkeypatch.delenv("SLACK_WEBHOOK_URL", raising=False)
    return DbtProject(folder)


def load(text):
    return parse_yaml(text, "", dr.ConfigError).data


class Reader:
    """Follows one page from top to bottom, in the working directory."""

    def __init__(self, page):
        self.page, self.printed, self.names, self.rows = page, "", {"__name__": "__main__"}, []
        text = text_of(page).partition("\n## Recipes\n")[0]  # which have tests of their own
        for language, code in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text):
            if named := re.match(r"(?:#|--) ([\w/.]+\.(?:ya?ml|sql))\n", code):
                self.save(Path(named[1]), code)
            elif language == "sh":
                self.run(code)
            elif language == "python":
                Path("example.py").write_text(code)
                self.names = runpy.run_path("example.py", self.names)
            elif language == "sql":
                with duckdb.connect("shop.duckdb", read_only=True) as connection:
                    self.rows = connection.execute(code).fetchall()

    def save(self, path, text):
        if path.name in ("dbt_project.yml", "dataraft.yml") and path.exists():
            text = write_yaml(load(path.read_text()) | load(text))
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)

    def run(self, code):
        """Only a command that says `# exits 1` or 2 may fail, and it must."""
        code = re.sub(r"(?m)^(.*?) +# exits (\d)$", r'e=0; \1 2>&1 || e=$?; test "$e" = \2', code)
        self.printed += run_code(code, "sh", ".").stdout


def shows(page, printed):
    """Every output on the page was printed, in that order. A line of `...` skips some."""

    def steady(text):
        text = re.sub(r"\b[rb][0-9a-f]{12}\b", "ID", text)
        text = re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d(:\d\d)?", "TIME", text)
        return re.sub(r" +", " ", text)

    rest = steady(printed)
    for shown in examples(page, "text"):
        for piece in shown.split("...\n"):
            _, found, after = rest.partition(steady(piece))
            assert found, f"{page} shows\n{piece}\nbut the output was\n{rest}"
            rest = after
    return True


def test_the_readme_adopts_the_marts_and_blocks_a_half_load(project, monkeypatch):
    project.dbt("build")
    leave_utc(monkeypatch)
    reader = Reader("README.md")
    seed = project.folder / "seeds/raw_orders.csv"
    seed.write_text("".join(seed.read_text().splitlines(keepends=True)[:11]))
    done = run_code("dataraft publish --build", "sh", project.folder, check=False)
    assert (done.returncode, shows(reader.page, done.stdout)) == (1, True)
    with duckdb.connect("shop.duckdb", read_only=True) as connection:
        counts = "select (select count(*) from main_build.orders), count(*) from main.orders"
        assert connection.execute(counts).fetchall() == [(10, 20)]
    [waiver] = re.findall(r"`(--waive .*?)`", (ROOT / "README.md").read_text())
    reader.run(f"dataraft publish {waiver}")
    assert dr.source_release("shop.duckdb", "orders").rows == 10


def follow_tutorial(reader):
    assert shows(reader.page, reader.printed) and re.search(r"20 \| +437\.5", reader.printed)
    assert sum(dr.source_release("shop.duckdb", "orders").to_pandas()["amount"]) == 437.5


def follow_publishing(reader):
    assert reader.names["bundle"].status == "published"
    assert sorted(dr.source_bundle("shop.duckdb", "sales")) == ["customers", "orders"]
    assert dr.get_run("shop.duckdb", "customers").record.owner == "analytics@example.com"


def follow_contracts(reader):
    assert "orders: passed" in reader.printed
    assert dr.check("shop.duckdb", "target", "customers", reader.names["contract"]).ok


def follow_drift(reader):
    checked = dr.check("shop.duckdb", "target", "orders", "contracts/as_usual.yml").quality
    assert [checked.check(name).status for name in ("rows.max_change", "revenue")] == ["passed"] * 2


def follow_dbt_tests(reader):
    checked = dr.get_run("shop.duckdb", "customers").quality
    assert checked.check("unique(customer_id)").status == "passed"


def follow_pandera(reader):
    assert dr.source_release("shop.duckdb", "orders_pandera").contract.owner == "finance"


def follow_odcs(reader):
    checked = dr.get_run("shop.duckdb", "orders_odcs").quality
    assert checked.check("ships_after_order").status == "passed"
    converted = dr.compare_contracts(
        *map(dr.load_contract, ["contracts/orders.yml", "converted.odcs.yaml"])
    )
    assert not converted.blocks and "freshness changed" not in str(converted.sentences())


def follow_dbt(reader):
    assert "orders: published" in reader.printed and reader.names["run"].is_current
    assert reader.names["run"].quality.check("emails_keep_coming").status == "passed"
    assert "amount.min waived" in reader.printed  # by the standing waiver of an earlier page


def follow_failures(reader):
    assert reader.names["outcome"].released == ["customers", "orders"]


def follow_reading(reader):
    assert (len(reader.names["frame"]), len(reader.rows)) == (15, 4)
    assert "orders__r" in Path("releases.yml").read_text()


def follow_operating(reader):
    statuses = {asset.asset: asset.status for asset in dr.list_assets("shop.duckdb")}
    assert (statuses["customers"], statuses["orders"]) == ("published", "published")
    assert dr.get_run("shop.duckdb", "orders").quality.check("rolled_back").status == "waived"
    assert "orders" in Path("releases.html").read_text()


def follow_erasure(reader):
    assert shows(reader.page, reader.printed)
    assert dr.source_release("shop.duckdb", "orders").rows == 13
    assert dr.verify("shop.duckdb").ok


def follow_mirror(reader):
    assert Path("target/sources.json").read_text().count('"status": "pass"') == 4
    assert len(reader.rows) == 13


def follow_notifications(reader):
    assert (reader.names["run"].status, reader.names["run"].problems) == ("published", [])


def follow_pull_requests(reader):
    assert reader.names["orders"].verdict == "published"


WALK = """tutorial publishing contracts drift dbt-tests pandera odcs dbt failures
reading operating erasure mirror notifications pull-requests"""


@pytest.mark.long
def test_a_reader_follows_the_pages_in_order_with_no_step_left_unsaid(project):
    for page in WALK.split():
        expect = globals()["follow_" + page.replace("-", "_")]
        expect(Reader(f"{page}.md"))
    assert len(Reader("storage.md").rows) > 20


def test_a_failed_dbt_test_holds_its_asset_as_shown(team):
    team.run("build").publish()
    done = run_example("failures.md", "sh", team.folder, check=False, FAULTS="orders")
    shown = re.sub(r"r[0-9a-f]{12}", "ID", examples("failures.md", "text")[0])
    assert (done.returncode, shown in re.sub(r"r[0-9a-f]{12}", "ID", done.stdout)) == (1, True)


def test_every_key_of_a_marking_applies(project):
    [contract], [marking] = examples("contracts.md", "yaml"), examples("dbt.md", "yaml")
    project.write({"contracts/orders.yml": contract, "models/marts/properties.yml": marking})
    project.dbt("build")
    dr.publish(None, "target", "customers")  # which the contract refers to
    [run] = dr.publish_bundle(None, "target").runs.values()
    assert (run.record.bundle.name, run.contract.id) == ("sales", "shop.orders")


def test_the_notifiers_settings_load(project, monkeypatch):
    for name in ("SLACK_WEBHOOK_URL", "RELEASE_WEBHOOK_URL", "OPENLINEAGE_URL"):
        monkeypatch.setenv(name, "http://127.0.0.1/unused")
    project.write({"dataraft.yml": examples("notifications.md", "yaml")[0]})
    assert len(dr.LakeConfig.from_project(".").notify) == 3


def test_the_custom_property_forbids_extra_columns(tmp_path):
    contract, addition = map(load, examples("odcs.md", "yaml"))
    contract["schema"][0] |= addition["schema"][0]
    (tmp_path / "orders.yml").write_text(write_yaml(contract))
    assert dr.load_contract(tmp_path / "orders.yml").extra_columns == "forbid"
