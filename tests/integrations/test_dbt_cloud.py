import json
import logging
import traceback
from datetime import date
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st
from support.clock import Clock
from support.dbt_cloud import (
    ACCOUNT,
    CANCELLED,
    COMMIT,
    ERROR,
    RUNNING,
    SUCCESS,
    TOKEN,
    CloudServer,
    files_of,
    make_certificate,
    refusal,
)
from support.documents import run_example

import dataraft_dbt as dr
from dataraft_dbt.cli.main import main
from dataraft_dbt.dbt.cloud import client, transport
from dataraft_dbt.dbt.cloud.client import DbtCloud
from dataraft_dbt.errors import CloudError, CloudTimeout


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def steps(built_shop, tmp_path_factory):
    project = built_shop.copy(tmp_path_factory.mktemp("cloud") / "shop")
    found = {"build": ("dbt --no-use-colors build", files_of(project.target))}
    commands = {
        "docs": "docs generate",
        "run": "run --select build orders",
        "again": "build --select orders",
    }
    for name, command in commands.items():
        found[name] = (f"dbt {command}", files_of(project.dbt(*command.split())))
    return found


@pytest.fixture
def server(certificate, steps, monkeypatch):
    with CloudServer(certificate, [steps["build"], steps["docs"]]) as server:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("DBT_CLOUD_HOST", server.host)
        monkeypatch.setenv("DBT_CLOUD_ACCOUNT_ID", str(ACCOUNT))
        monkeypatch.setenv("DBT_CLOUD_API_TOKEN", TOKEN)
        yield server


@pytest.fixture
def cloud(server):
    return DbtCloud(retries=3, retry_delay=0.001)


def finished(cloud):
    return cloud.wait(cloud.trigger(5), check_interval=0.001)


def test_a_run_is_published_from_its_build_step_and_the_marker_links_to_it(cloud, shop):
    run = finished(cloud)
    assert json.loads(cloud.artifact(run, "run_results.json"))["args"]["which"] == "generate"
    build = cloud.build_result(run.id, project_dir=shop.project.folder)
    provenance = dr.publish(shop.lake, build, "payments").provenance
    assert provenance.invocation_id == shop.result.invocation_id
    assert (provenance.links, provenance.git_commit) == ({"dbt_cloud_run": run.url}, COMMIT)
    assert shop.read("payments") == [(1,)]


@pytest.mark.parametrize("language", ["sh", "python"])
def test_the_manuals_examples_publish(server, shop, language):
    server.statuses = [SUCCESS]
    done = run_example("dbt-cloud.md", language, shop.project.folder, LAKE=str(shop.lake))
    assert shop.read() == [(1,)]
    assert TOKEN not in done.stdout + done.stderr
    assert (shop.project.folder / "manifest.json").exists() == (language == "sh")


def test_a_trigger_sends_its_overrides_and_returns_at_once(server, capsys):
    overrides = ["--schema-override", "ci", "--steps-override", "dbt seed", "--cause", "x" * 300]
    more = ["--steps-override", "dbt build", "--run-config", '{"threads_override": 8}']
    assert main(["cloud", "trigger", "5", *overrides, *more]) == 0
    assert capsys.readouterr().out == "700\n"
    [request] = server.requests
    assert request.body == {
        "cause": "x" * 255,
        "schema_override": "ci",
        "steps_override": ["dbt seed", "dbt build"],
        "threads_override": 8,
    }


def test_a_wait_ends_at_its_timeout_and_the_run_can_then_be_cancelled(
    server, cloud, capsys, monkeypatch
):
    server.statuses = [RUNNING]
    run, clock = cloud.trigger(5), Clock(monkeypatch, client, transport)
    with pytest.raises(CloudTimeout, match="700: running"):
        cloud.wait(run, check_interval=600, timeout=0.2)
    assert clock.now == 0.2
    with pytest.raises(CloudError, match="Wait for it to end"):
        cloud.build_result(run)
    assert main(["cloud", "cancel", "700", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["status"] == "cancelled"
    assert cloud.status(run).is_finished


@pytest.mark.parametrize("status", [ERROR, CANCELLED])
def test_a_run_that_did_not_succeed_is_never_published(server, cloud, status):
    server.statuses = [status]
    assert main(["cloud", "trigger", "5", "--wait"]) == 2
    with pytest.raises(dr.BuildFailed):
        cloud.wait(700)
    with pytest.raises(dr.PublicationRefused, match="Fix what its log shows"):
        cloud.build_result(700)


@pytest.mark.parametrize(
    ("names", "step", "reason"),
    [
        (["docs"], None, "not_a_build"),
        (["build", "docs"], 5, "not_a_build"),
        (["build", "run"], 4, "superseded"),
        (["build", "again"], 4, "superseded"),
    ],
)
def test_only_a_build_that_had_the_last_word_is_taken(server, cloud, steps, names, step, reason):
    server.steps = [steps[name] for name in names]
    with pytest.raises(dr.PublicationRefused) as caught:
        cloud.build_result(finished(cloud), step=step)
    assert caught.value.reason == reason


def test_a_runs_artifacts_pass_the_same_gate(server, cloud, steps, shop):
    mixed = steps["build"][1] | {"manifest.json": steps["docs"][1]["manifest.json"]}
    server.steps = [("dbt build", mixed)]
    with pytest.raises(dr.PublicationRefused) as caught:
        dr.publish(shop.lake, cloud.build_result(finished(cloud)), "orders")
    assert caught.value.reason == "invocation_mismatch"


def test_the_command_never_guesses_the_database_that_the_job_built_into(server, cloud, shop):
    words = ["cloud", "publish", str(finished(cloud).id), "orders"]
    words += ["--project-dir", str(shop.project.folder)]
    assert main(words) == 2
    assert dr.list_assets(shop.lake) == []
    assert main([*words, "--target", "prod"]) == 0
    assert shop.read() == [(1,)]


def test_any_artifact_is_listed_and_downloaded_by_its_path(server, cloud, steps, tmp_path):
    run, path = finished(cloud), "run/shop/models/orders.sql"
    assert "catalog.json" in cloud.artifacts(run)
    assert cloud.artifacts(run, step=4) == sorted(steps["build"][1])
    assert cloud.download(run, path, tmp_path, step=4) == tmp_path / "orders.sql"
    assert (tmp_path / "orders.sql").read_bytes() == steps["build"][1][path]

    @settings(max_examples=20)
    @given(st.text("ab é?#%&+;=", min_size=1), st.binary())
    def round_trip(name, content):
        server.steps = [("dbt build", {f"compiled/{name}": content})]
        assert cloud.artifact(run, f"compiled/{name}") == content

    round_trip()
    for wrong in ("../../../jobs", "/manifest.json", ""):
        with pytest.raises(dr.ConfigError, match="under target/"):
            cloud.artifact(run, wrong)


def test_reads_are_retried_within_bounds(server, cloud, monkeypatch):
    run = cloud.trigger(5)
    server.faults = [refusal(429, "slow", **{"Retry-After": "1"}), refusal(503, "down"), None]
    clock = Clock(monkeypatch, client, transport)
    assert cloud.status(run).status == "running"
    assert clock.now >= 1

    server.faults = [refusal(500, "broken")] * 9
    with pytest.raises(CloudError, match=r"HTTP 500 \(broken\)\. Gave up at try 4"):
        cloud.status(run)
    assert len(server.faults) == 5

    server.faults = [refusal(429, "slow", **{"Retry-After": "50"}), refusal(404, "gone")]
    with pytest.raises(CloudTimeout, match="HTTP 429"):
        cloud.wait(run, timeout=5)
    with pytest.raises(CloudError, match="HTTP 404"):
        cloud.status(run)


class Cooldown(Clock):
    """The server answers HTTP 429 until `end`."""

    def __init__(self, server, monkeypatch, end, **headers):
        super().__init__(monkeypatch, client, transport)
        answer = server.answer
        refused = refusal(429, "rate limit", **headers)
        server.answer = lambda *request: refused if self.now < end else answer(*request)


@pytest.mark.parametrize("headers", [{}, *({"Retry-After": s} for s in ("0", "20", "300"))])
@pytest.mark.parametrize("call", ["wait", "build_result"])
def test_a_cooldown_of_five_minutes_is_waited_out(server, monkeypatch, call, headers):
    server.statuses = [SUCCESS]
    run = DbtCloud().trigger(5)
    clock = Cooldown(server, monkeypatch, 300, **headers)
    server.faults = [refusal(503, "down")] * 5
    getattr(DbtCloud(), call)(run)
    assert 300 <= clock.now <= 360
    assert len(server.requests) < 30


def test_a_rate_limit_that_outlasts_the_cooldown_or_the_timeout_is_an_error(server, monkeypatch):
    clock = Cooldown(server, monkeypatch, float("inf"))
    with pytest.raises(CloudError, match=r"HTTP 429.*Gave up at try 1;"):
        DbtCloud(retries=0).status(700)
    with pytest.raises(CloudTimeout, match="HTTP 429"):
        DbtCloud().wait(700, timeout=100)
    assert clock.now <= 100
    with pytest.raises(CloudError, match=r"HTTP 429.*Gave up"):
        DbtCloud(retry_delay=0).wait(700)
    assert 300 < clock.now < 500


def test_no_host_is_assumed(server, monkeypatch):
    monkeypatch.delenv("DBT_CLOUD_HOST")
    with pytest.raises(dr.ConfigError, match="set DBT_CLOUD_HOST"):
        DbtCloud()


@pytest.mark.parametrize(
    "fault",
    [refusal(429, "slow"), refusal(502, "down"), None, refusal(307, "moved", Location="/again")],
)
def test_a_trigger_is_never_sent_twice(server, cloud, fault):
    server.faults = [fault]
    with pytest.raises(CloudError):
        cloud.trigger(5)
    assert len(server.requests) == 1


def test_the_token_does_not_follow_a_redirect_to_another_server(server, cloud, certificate):
    with CloudServer(certificate, []) as store:
        store.faults = [(200, {}, b"content")]
        server.faults = [(302, {"Location": f"https://{store.host}/file"}, b"")]
        assert cloud.artifact(700, "manifest.json") == b"content"
    assert [request.authorization for request in store.requests] == [None]


def test_the_token_is_in_no_error_or_log_even_if_the_server_echoes_it(server, caplog):
    caplog.set_level(logging.DEBUG)
    wrong = "dbtc_" + "wr0ng"
    cloud = DbtCloud(token=f" {wrong}\r\n")
    with pytest.raises(CloudError, match=r"HTTP 401 .*Check the token") as caught:
        cloud.status(700)
    assert server.requests[0].authorization == f"Token {wrong}"
    assert wrong not in "".join(
        [*traceback.format_exception(caught.value), caplog.text, repr(cloud)]
    )


def test_a_server_that_is_not_trusted_gets_no_request(server, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    for call in (DbtCloud().status, DbtCloud().trigger):
        with pytest.raises(CloudError, match=r"CERTIFICATE_VERIFY_FAILED.*SSL_CERT_FILE") as caught:
            call(5)
        assert "Gave up" not in str(caught.value) and "may have started" not in str(caught.value)
    assert server.requests == []


def test_an_answer_that_is_not_the_apis_is_named_as_such(server, cloud):
    for body in (b"<html>Sign in</html>", b"[]", b'{"data": {"id": "x"}}'):
        server.faults = [(200, {}, body)]
        with pytest.raises(CloudError, match="not one of dbt Cloud's API"):
            cloud.status(700)


def test_bad_settings_are_refused_before_any_request(server, monkeypatch):
    hosts = [f"http://{server.host}", f"user:pw@{server.host}", f"{server.host}/api"]
    for wrong in [{"token": "a\nb"}, {"account_id": "1/jobs"}, *({"host": h} for h in hosts)]:
        with pytest.raises(dr.ConfigError):
            DbtCloud(**wrong)
    assert main(["cloud", "trigger", "5", "--wait", "--check-interval", "0"]) == 2
    assert main(["cloud", "trigger", "5", "--run-config", "[]"]) == 2
    monkeypatch.delenv("DBT_CLOUD_API_TOKEN")
    with pytest.raises(dr.ConfigError, match="Set DBT_CLOUD_API_TOKEN"):
        DbtCloud()
    assert server.requests == []


@pytest.mark.parametrize(
    "options",
    [
        *({"schema_override": empty} for empty in ("", " ")),
        *({"steps_override": empty} for empty in ("", [], ["dbt build", ""])),
        *({"run_config": {"schema_override": empty}} for empty in ("", None)),
        *({"run_config": bad} for bad in ({"x": date(2026, 3, 1)}, {"x": float("nan")}, "{}")),
    ],
)
def test_an_empty_override_or_a_config_that_is_not_json_starts_no_job(server, cloud, options):
    with pytest.raises(dr.ConfigError, match=r"_override` is empty|not a JSON object"):
        cloud.trigger(5, **options)
    assert server.requests == []


def test_an_unset_shell_variable_starts_no_job(server):
    for flag in ("--schema-override", "--steps-override", "--run-config"):
        assert main(["cloud", "trigger", "5", flag, ""]) == 2
    assert server.requests == []


def test_a_bad_proxy_or_certificate_file_is_named(server, monkeypatch, tmp_path):
    for proxy in (server.host, f"ftp://me:hunter2@{server.host}", "http://127.0.0.1:port"):
        with pytest.raises(dr.ConfigError, match="The proxy can't be used") as caught:
            DbtCloud(proxy=proxy).trigger(5)
        assert "hunter2" not in str(caught.value)
    (tmp_path / "empty.pem").touch()
    for name in ("missing.pem", "empty.pem"):
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / name))
        with pytest.raises(dr.ConfigError, match="SSL_CERT_FILE"):
            DbtCloud().trigger(5)


def test_an_outage_at_the_deadline_is_a_timeout(server):
    server.faults = [refusal(503, "down")]
    with pytest.raises(CloudTimeout, match="HTTP 503"):
        DbtCloud().wait(700, timeout=0.5)


def test_the_steps_of_a_job_are_one_build(server, cloud, team):
    server.steps = [(f"dbt {v}", files_of(team.plain(v))) for v in ("seed", "run", "test")]
    with pytest.raises(dr.ContractError, match="its dbt project isn't at hand"):
        dr.publish_bundle(team.lake, cloud.build_result(finished(cloud)))
    build = cloud.build_result(finished(cloud), project_dir=team.folder)
    assert list(dr.publish_bundle(team.lake, build).runs) == ["customers", "orders"]
    del server.steps[-1]
    with pytest.raises(dr.PublicationRefused, match="have not run since it was built"):
        dr.publish_bundle(team.lake, cloud.build_result(finished(cloud), project_dir=team.folder))


def test_a_run_that_a_test_failed_is_published_in_part(server, cloud, team):
    server.steps = [("dbt build", files_of(team.plain("build", FAULTS="orders")))]
    server.statuses = [ERROR]
    line = f"cloud publish {cloud.trigger(5).id} --target dev"
    assert team.dataraft(line)[0] == 2
    assert [asset.status for asset in dr.list_assets(team.lake)] == ["held", "held"]
    code, text = team.dataraft(f"{line} --partial")
    assert (code, "Released: customers. Held: orders." in text) == (1, True)


def test_a_step_that_built_nothing_is_ignored(server, cloud, steps, shop):
    files = steps["build"][1]
    listing = [(f"dbt {words} --resource-type seed", {}) for words in ("ls", "-q ls", "-t run ls")]
    server.steps = [("dbt --log-level debug build", files), *listing, ("dbt seed -s none", files)]
    assert cloud.build_result(finished(cloud), step=4).invocation_id == shop.result.invocation_id


def test_a_download_that_fails_leaves_the_old_file(cloud, tmp_path, monkeypatch):
    def fill_the_disk(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    (file := tmp_path / "manifest.json").write_text("old")
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(dr.ConfigError, match="No space left"):
        cloud.download(finished(cloud), "manifest.json", tmp_path)
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "old")


def test_the_command_takes_a_layer_and_versions(cloud, shop):
    words = ["cloud", "publish", str(finished(cloud).id), "orders", "--lake", str(shop.lake)]
    assert main([*words, "--layer", "products", "--version", "v7", "--code-version", "abc"]) == 0
    run = dr.get_run(shop.lake, "orders").record
    assert (run.definition.layer, run.version, run.definition.code_version) == (
        "products",
        "v7",
        "abc",
    )
