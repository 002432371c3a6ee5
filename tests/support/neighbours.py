"""Tests share a server, where a test's namespace stands for a database of its own."""

import re

from dataraft_dbt.lake.namespaces import is_production, other_namespaces


def hide_other_tests(monkeypatch):
    """From `erase`, which looks in every namespace. Those of one test begin alike."""

    def of_this_test(lake):
        own = re.match(r"(n[0-9a-f]{8})?", lake.config.namespace or "")[0]
        return {k: v for k, v in other_namespaces(lake).items() if (k or "").startswith(own)}

    def is_the_tests_production(lake):
        return is_production(lake) or bool(re.fullmatch(r"n[0-9a-f]{8}", lake.config.namespace))

    monkeypatch.setattr("dataraft_dbt.releases.erasure.is_production", is_the_tests_production)
    monkeypatch.setattr("dataraft_dbt.releases.erasure.other_namespaces", of_this_test)
