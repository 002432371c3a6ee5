"""Tests share a server, where a test's namespace stands for a database of its own."""

import re

from dataraft_dbt.lake.namespaces import other_namespaces


def hide_other_tests(monkeypatch):
    """From `erase`, which reaches every namespace. Those of one test begin alike."""

    def of_this_test(lake):
        own = re.match(r"(n[0-9a-f]{8})?", lake.config.namespace or "")[0]
        return {k: v for k, v in other_namespaces(lake).items() if (k or "").startswith(own)}

    monkeypatch.setattr("dataraft_dbt.releases.erasing.other_namespaces", of_this_test)
