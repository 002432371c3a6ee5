"""A real PgBouncer on loopback, in front of a `PostgresServer`."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

from support.postgres_server import AS_OWNER, PASSWORD

PROGRAM = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


@contextmanager
def pgbouncer(server, mode):
    """Gives its port. Each transaction gets the connection that has been idle for longest."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    users, settings = (server.folder / f"pgbouncer-{port}.{kind}" for kind in ("txt", "ini"))
    users.write_text("".join(f'"{user}" "{PASSWORD}"\n' for user in ("publisher", "postgres")))
    settings.write_text(
        f"[databases]\n* = host=127.0.0.1 port={server.port}\n[pgbouncer]\n"
        f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = scram-sha-256\nauth_file = {users}\n"
        f"pool_mode = {mode}\nserver_round_robin = 1\n"
    )
    process = subprocess.Popen([PROGRAM, "-q", settings], cwd=server.folder, **AS_OWNER)
    try:
        while not _is_listening(port):
            assert process.poll() is None, "PgBouncer did not start"
            time.sleep(0.02)
        yield port
    finally:
        process.kill()
        process.wait()


def _is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False
