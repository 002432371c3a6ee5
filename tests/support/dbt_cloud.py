"""dbt Cloud's API v2 on loopback, serving artifacts that real dbt wrote."""

import json
import re
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

ACCOUNT, TOKEN, COMMIT = 42, "dbtc_s3cret-t0ken", "c0ffee" * 6 + "abcd"
SUCCESS, ERROR, CANCELLED, RUNNING = 10, 20, 30, 3


class Request(NamedTuple):
    method: str
    path: str
    authorization: str
    body: dict


def files_of(target):
    files = (file for file in target.rglob("*") if file.suffix in (".json", ".sql"))
    return {f.relative_to(target).as_posix(): f.read_bytes() for f in files if f.is_file()}


def make_certificate(folder):
    """Airflow's provider speaks nothing but HTTPS, and nor do we."""
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
    files = ["-keyout", folder / "key.pem", "-out", folder / "certificate.pem"]
    subprocess.run(
        ["openssl", "req", "-x509", *key, *subject, *files], check=True, capture_output=True
    )
    return folder / "certificate.pem"


class CloudServer(ThreadingHTTPServer):
    """Each job has `steps`, as (dbt command, files), and goes through `statuses`, one a look.

    `faults` are answered first, one a request: (code, headers, body), or None to hang up.
    """

    def __init__(self, certificate, steps):
        super().__init__(("127.0.0.1", 0), _Handler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, certificate.with_name("key.pem"))
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_port}"
        self.steps, self.statuses = steps, [RUNNING, SUCCESS]
        self.runs, self.requests, self.faults = {}, [], []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def answer(self, request, query):
        if request.authorization != f"Token {TOKEN}":
            return refusal(401, f"Invalid token: {request.authorization}")
        route = f"{request.method} {request.path.removeprefix(f'/api/v2/accounts/{ACCOUNT}/')}"
        if route == "POST jobs/5/run/":
            if not 0 < len(request.body.get("cause", "")) <= 255:
                return refusal(400, "cause is required")
            run = 700 + len(self.runs)
            self.runs[run] = list(self.statuses)
            return self._run(run, 1)
        found = re.fullmatch(r"(GET|POST) runs/(\d+)/(.*)", route)
        if not found or (run := int(found[2])) not in self.runs:
            return refusal(404, "Not found")
        statuses = self.runs[run]
        if (found[1], found[3]) == ("POST", "cancel/"):
            statuses[:] = [CANCELLED]
            return self._run(run, CANCELLED)
        if (found[1], found[3]) == ("GET", ""):
            status = statuses.pop(0) if len(statuses) > 1 else statuses[0]
            return self._run(run, status, "run_steps" in query.get("include_related", ()))
        files = self._all_steps()[int(query.get("step", [0])[0]) - 1][1]
        if found[3] == "artifacts/":
            return _data(sorted(files))
        content = files.get(found[3].removeprefix("artifacts/"))
        return refusal(404, "No such artifact") if content is None else (200, {}, content)

    def _all_steps(self):
        own = [("Clone git repository", {}), ("Create profile from connection", {})]
        return own + [(f"Invoke dbt with `{c}`", f) for c, f in [("dbt deps", {}), *self.steps]]

    def _run(self, run, status, with_steps=False):
        steps = [{"index": i, "name": name} for i, (name, _) in enumerate(self._all_steps(), 1)]
        url = f"https://{self.host}/deploy/{ACCOUNT}/projects/1/runs/{run}/"
        facts = {"id": run, "status": status, "href": url, "git_sha": COMMIT}
        return _data(facts | {"run_steps": steps if with_steps else []})


def refusal(code, message, **headers):
    body = {"status": {"code": code, "is_success": False, "user_message": message}, "data": None}
    return code, headers, json.dumps(body).encode()


def _data(data):
    return 200, {}, json.dumps({"status": {"code": 200, "is_success": True}, "data": data}).encode()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        request = Request(self.command, unquote(url.path), self.headers["Authorization"], body)
        server.requests.append(request)
        answer = (
            server.faults.pop(0) if server.faults else server.answer(request, parse_qs(url.query))
        )
        if answer:
            code, headers, content = answer
            self.send_response(code)
            usual = {"Content-Type": "application/json", "Content-Length": len(content)}
            for name, value in (usual | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass
