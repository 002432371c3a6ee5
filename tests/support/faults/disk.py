"""A small file system of the test's own, which can really be full."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest


class Disk:
    def __init__(self, folder):
        self.folder = folder

    def __enter__(self):
        command = ["mount", "-t", "tmpfs", "-o", "size=1g", "tmpfs", self.folder]
        if os.geteuid() or subprocess.run(command).returncode:
            pytest.skip("Mounting a small disk takes the rights of root on Linux.")
        return self

    def __exit__(self, *error):
        subprocess.run(["umount", "--lazy", self.folder], check=True)

    @contextmanager
    def leaving(self, room):
        # A size below what is used is refused, and a server may write just after it is measured.
        assert any(self._resize(shutil.disk_usage(self.folder).used + room) for _ in range(20))
        try:
            yield
        finally:
            assert self._resize("1g")

    def _resize(self, size):
        return not subprocess.run(["mount", "-o", f"remount,size={size}", self.folder]).returncode
