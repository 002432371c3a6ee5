"""A real PostgreSQL server on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

PASSWORD = "p@ss/w0rd-of-the-publisher"
AS_OWNER = {"user": "postgres", "group": "postgres"} if os.geteuid() == 0 else {}


def binaries():
    """The folder of the newest server installed, or None."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    found = debian[-1] if debian else shutil.which("initdb")
    return found and Path(found).resolve().parent


class PostgresServer:
    """The database `shop` belongs to `publisher`, who is no superuser.

    Its time zone, date style and collation are all unlike those that checks must run in.
    """

    def __init__(self, *settings, parent=None):
        self._parent = parent
        self._settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", *settings]

    def __enter__(self):
        # Root can't run the server, and its own user can't enter pytest's folders.
        self.folder = Path(tempfile.mkdtemp(prefix="dataraft-postgres-", dir=self._parent))
        self._process = None
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()
        shutil.rmtree(self.folder)

    def url(self, user="publisher", password=PASSWORD, database="shop"):
        encoded = password.replace("@", "%40").replace("/", "%2F")
        return f"postgresql://{user}:{encoded}@127.0.0.1:{self.port}/{database}"

    def output(self, schema):
        """A target for dbt's profile."""
        where = {"host": "127.0.0.1", "port": self.port, "dbname": "shop", "schema": schema}
        return {"type": "postgres", "user": "publisher", "password": PASSWORD, **where}

    def connect(self, user="publisher", database="shop", autocommit=True, **options):
        import psycopg

        return psycopg.connect(self.url(user, database=database), autocommit=autocommit, **options)

    def sql(self, statement, user="publisher", database="shop"):
        with self.connect(user, database) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def kill(self):
        """All its processes at once. Each is in a process group of its own."""
        self._process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, pid := self._process.pid, os.WSTOPPED)
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            os.kill(int(child), signal.SIGKILL)
        self._process.kill()
        self._process.wait()

    def revive(self):
        """It refuses to start while any process of a killed server is still dying."""
        ready = [binaries() / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port)]
        starts = 0
        while subprocess.run(ready).returncode:
            if self._process is None or self._process.poll() is not None:
                assert (starts := starts + 1) < 20, (self.folder / "log").read_text()
                self._launch()
            time.sleep(0.05)

    def _launch(self):
        settings = [f"--{setting}" for setting in [*self._settings, f"port={self.port}"]]
        with (self.folder / "log").open("w") as log:
            command = [binaries() / "postgres", "-D", self.folder / "data", *settings]
            self._process = subprocess.Popen(command, stderr=log, cwd=self.folder, **AS_OWNER)

    def _start(self):
        data, secret = self.folder / "data", self.folder / "password"
        secret.write_text(PASSWORD)
        if AS_OWNER:
            shutil.chown(self.folder, **AS_OWNER)
            shutil.chown(secret, **AS_OWNER)
        options = ["-U", "postgres", "-A", "md5", "-E", "UTF8", "--locale=C", "--no-sync"]
        command = [binaries() / "initdb", "-D", data, f"--pwfile={secret}", *options]
        subprocess.run(command, check=True, capture_output=True, cwd=self.folder, **AS_OWNER)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.revive()
        for statement in [
            *(f"create role {r} login password '{PASSWORD}'" for r in ("publisher", "analyst")),
            "create database shop owner publisher template template0 "
            "locale_provider icu icu_locale 'en-US'",
            "alter database shop set timezone = 'Asia/Kolkata'",
            "alter database shop set datestyle = 'ISO, DMY'",
        ]:
            self.sql(statement, "postgres", "postgres")
