"""PostgreSQL's grants as real dbt gives them, and its policies, which a copy would lose."""

import pytest
from support.documents import examples

import dataraft_dbt as dr
from dataraft_dbt.cli.main import main
from dataraft_dbt.ledger.revision import Revision

pytestmark = pytest.mark.xdist_group("postgres")

SECURED = (
    "create table analytics.pay as select * from (values (1, 'analyst'), (2, 'hr')) t(id, who); "
    "alter table analytics.pay enable row level security; "
    "create policy own on analytics.pay using (who = current_user); drop table analytics.orders; "
)
VIEW = "create view analytics.orders"


@pytest.fixture
def pg(postgres_warehouse):
    return postgres_warehouse


def test_the_manuals_grants_reach_the_releases_through_real_dbt(pg, monkeypatch, capsys):
    in_dbt, in_the_lake = examples("access.md#Grants", "yaml")
    pg.project.write(
        {
            "dbt_project.yml": f"name: shop\nprofile: shop\n{in_dbt.replace('[hr]', '[auditor]')}",
            "dataraft.yml": f"namespace: {pg.namespace}\n{in_the_lake}",
            "models/marts/payroll/pay.sql": "select 9 as id",
        }
    )
    pg.project.dbt("build")
    monkeypatch.chdir(pg.project.folder)
    assert main(["publish", "pay", "orders"]) == 0
    seen = {
        role: [pg.sql_as(role, pg.name("published", asset)) for asset in ("pay", "orders")]
        for role in ("auditor", "analyst")
    }
    assert seen == {"auditor": [[(9,)], None], "analyst": [None, [(1,)]]}
    assert main(["show", "pay", "--lake", pg.url_of("analyst")]) == 2
    assert "may not read pay" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("alter table analytics.pay rename to orders", "analytics.orders has row-level security"),
        (
            f"{VIEW} with (security_invoker) as table analytics.pay",
            "reads analytics.pay, which has",
        ),
        (
            "create view analytics.mid with (security_invoker = on) as table analytics.pay; "
            f"{VIEW} as table analytics.mid",
            "reads analytics.pay, which has",
        ),
        (
            f"alter table analytics.pay force row level security; {VIEW} as table analytics.pay",
            "reads analytics.pay, which has",
        ),
        (f"{VIEW} as select id from analytics.pay where who = current_user", "current_user"),
        (f"{VIEW} as select id from analytics.pay where pg_has_role('analyst', 'usage')", "pg_has"),
        (
            f"{VIEW} as select id from analytics.pay where who = current_setting('app.who', true)",
            "current_setting",
        ),
        (
            "create function analytics.me() returns text language sql as 'select session_user'; "
            f"{VIEW} as select id from analytics.pay where who = analytics.me()",
            "session_user",
        ),
    ],
)
def test_a_model_that_differs_by_reader_is_refused(pg, sql, cause):
    pg.sql(SECURED + sql)
    with pytest.raises(dr.PublicationRefused, match=f"{cause}.*each audience") as raised:
        pg.publish()
    assert raised.value.reason == "access_policy"
    assert dr.list_assets(pg.lake) == []


def test_a_view_that_shows_every_reader_the_same_rows_is_published(pg):
    pg.sql(f"""{SECURED} {VIEW} as select id, 'CURRENT_USER' as "USER" from analytics.pay""")
    pg.publish()
    assert pg.read() == [(1, "CURRENT_USER"), (2, "CURRENT_USER")]


def test_a_policy_behind_a_function_never_shortens_a_release(pg):
    pg.sql(
        f"{SECURED} alter table analytics.pay force row level security; "
        "create function analytics.ids() returns setof int language sql as "
        f"'select id from analytics.pay'; {VIEW} as select analytics.ids() as id"
    )
    with pytest.raises(dr.LakeError, match="row-level security"):
        pg.publish()
    assert dr.list_assets(pg.lake) == []


def test_a_masked_column_is_refused(pg):
    """The label is put straight into the catalog, as no masking extension is installed."""
    pg.sql(
        "insert into pg_seclabel values ('analytics.orders'::regclass, 'pg_class'::regclass, 1, "
        "'anon', 'MASKED WITH VALUE 0')",
        "postgres",
    )
    with pytest.raises(dr.PublicationRefused, match="security label of anon"):
        pg.publish()


def test_a_change_of_readers_starts_again_if_a_view_switched_meanwhile(pg, monkeypatch):
    pg.lake = pg.config(grants=["analyst"])
    pg.publish()
    commit, meanwhile = Revision.commit, []

    def commit_second(revision, grants):
        monkeypatch.setattr(Revision, "commit", commit)
        meanwhile.append(dr.publish(pg.config(), pg.result, "orders"))
        commit(revision, grants)

    monkeypatch.setattr(Revision, "commit", commit_second)
    dr.publish(pg.config(grants=["auditor"]), pg.result, "customers")
    for view in (pg.name("published", "orders"), pg.name("products", f"orders__{meanwhile[0].id}")):
        assert pg.sql_as("analyst", view) is None
        assert pg.sql_as("auditor", view)


def test_a_schema_that_is_not_ours_to_open_stops_the_change(pg):
    schema = f"{pg.namespace}_published"
    pg.sql(f"create schema {schema}; grant all on schema {schema} to publisher", "postgres")
    pg.lake = pg.config(grants=["analyst"])
    with pytest.raises(dr.LakeError, match=f"let analyst use the schema {schema}"):
        pg.publish()
    pg.sql(f"grant usage on schema {schema} to analyst", "postgres")
    pg.publish()
    assert pg.sql_as("analyst", pg.name("published", "orders")) == [(1,)]
