# Each target first sets up what it needs in .venv. It takes Python 3.10 or later.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PIP = $(BIN)/python -m pip install --quiet --disable-pip-version-check
# One more than two cores, as a test spends some of its time waiting.
TEST_PROCESSES ?= 3
PYTEST = $(BIN)/pytest -n $(TEST_PROCESSES) --dist loadgroup -rfEs
SERVERS = postgres or trino or snowflake or bigquery or spark or airflow
export DO_NOT_TRACK = 1
# With this set, each process that a test starts would compile the library again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long test-servers test-ducklake test-dagster test-all lint benchmark docs reference

demo: $(VENV)/.demo
	$(BIN)/python examples/flights/demo.py

# Each test belongs to one of test, test-long, test-servers, test-ducklake and test-dagster.
test: $(VENV)/.dev
	$(PYTEST) -m "not ($(SERVERS) or ducklake or long)" $(ARGS)

test-long: $(VENV)/.dev .venv-docs/.docs
	$(PYTEST) -m "long and not ($(SERVERS) or ducklake)" $(ARGS)

test-servers: $(VENV)/.dev
	$(PYTEST) -m "($(SERVERS)) and not ducklake" $(ARGS)

# Its environment lacks what other tests import, so the main one finds the files that have its tests.
test-ducklake: $(VENV)/.dev
	.ci/install-ducklake
	.venv-ducklake/bin/pytest -n $(TEST_PROCESSES) -rfEs -m ducklake $(ARGS) \
		$$($(BIN)/pytest --collect-only -qq -m ducklake | grep -o '^tests/[^:]*')

# Dagster and dbt warn a great deal. The rules run here too, on the compiled sqlglot that Dagster brings.
test-dagster:
	.ci/install-dagster
	.venv-dagster/bin/pytest -n $(TEST_PROCESSES) -rfEs -W ignore $(ARGS) \
		tests/integrations/test_dagster.py tests/checks/test_rules.py

# Before a release: .ci/run, with all the cases that it doesn't repeat on slow engines or old libraries.
test-all:
	DATARAFT_ALL_CASES=1 bash .ci/run

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the manual in site/. To read it, run `python3 -m http.server -b 127.0.0.1 -d site`.
docs: .venv-docs/.docs
	.venv-docs/bin/python -m zensical build --clean --strict

# Writes docs/reference/commands.md and api.md again, after a change to a help text or a docstring.
reference: $(VENV)/.dev
	$(BIN)/python tools/reference

benchmark: $(VENV)/.demo
	$(BIN)/python benchmarks/night.py duckdb
	$(BIN)/python benchmarks/compare.py --chart docs/reference/performance.svg
	$(BIN)/python benchmarks/days.py
	$(BIN)/python benchmarks/readers.py duckdb
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/operations.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(PIP) "pip>=25.1"

$(VENV)/.demo: pyproject.toml | $(BIN)/python
	$(PIP) --editable . --group dbt
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(PIP) --editable ".[bigquery,cloud,databricks,openlineage,polars,postgres,s3,snowflake,spark,trino]" --group dev
	touch $@

.venv-docs/.docs: pyproject.toml | $(BIN)/python
	$(BIN)/python -m venv --without-pip .venv-docs
	$(BIN)/python -m pip --python .venv-docs install --quiet --disable-pip-version-check --group docs
	touch $@
