import json
import os
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.warehouse import Warehouse

import dataraft_dbt as dr

CONTRACT = """
owner: finance
columns: {id: {type: integer}, email: {pattern: '.+@.+'}}
key: [id]
rules: [{name: <!channel> & small, check: id < 2, severity: warn}]
"""
GOOD = "(values (1, 'a@private'), (2, 'b@private')) t(id, email)"
BAD = "(values (1, 'a@private'), (1, 'private'), (3, 'private')) t(id, email)"


class Receiver(ThreadingHTTPServer):
    """Answers with `status`; or if that is None, with headers that never end."""

    def __init__(self, status, location):
        super().__init__(("127.0.0.1", 0), Handler)
        self.status, self.location = status, location
        self.requests, self.closing = [], threading.Event()
        self.base = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.base}/hook/s3cret"

    @property
    def bodies(self):
        return [request.body for request in self.requests]

    def stop(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        self.server.requests.append(self)
        if self.server.status is None:
            with suppress(OSError):
                self.wfile.write(b"HTTP/1.1 200 OK\r\nSlow: ")
                while not self.server.closing.wait(0.05):
                    self.wfile.write(b"x")
            return
        self.send_response(self.server.status, self.path)
        self.send_header("Location", self.server.location)
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("OPENLINEAGE")]:
        monkeypatch.delenv(name)
    (tmp_path / "openlineage.yml").write_text("tags: {}")
    monkeypatch.setenv("OPENLINEAGE_CONFIG", str(tmp_path / "openlineage.yml"))
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def receiver():
    started = []

    def start(status=200, location=""):
        started.append(server := Receiver(status, location))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return server

    yield start
    for server in started:
        server.stop()


@pytest.fixture(scope="session")
def outcomes(built_shop, tmp_path_factory):
    shop = Warehouse(built_shop.copy(tmp_path_factory.mktemp("outcomes") / "shop"))
    found = {
        "published": shop.publish(GOOD, CONTRACT, business_date="2025-03-02"),
        "blocked": shop.publish(BAD, CONTRACT),
        "waived": shop.publish(BAD, CONTRACT, waive={"key": "known", "email.pattern": "known"}),
    }
    models = {"customers": None, "orders": shop.contract(CONTRACT)}
    found["bundle"] = dr.publish_bundle(shop.lake, shop.result, models, stop_on_failure=False)
    found["backfill"] = shop.publish(GOOD, CONTRACT, business_date="2025-03-01", backfill=True)
    return found
