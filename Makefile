PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Further requirements for pip, such as 'duckdb==1.5.*'.
PINS ?=
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: demo test test-engines lint benchmark

demo: $(VENV)/installed-core
	$(BIN)/lmduck demo

test: $(VENV)/installed-test
	$(BIN)/pytest -q -n auto --maxprocesses 4

# Installs a PostgreSQL server, Java and Chromium with apt if they are missing. The tests start and stop both engines.
test-engines: $(VENV)/installed-test $(VENV)/installed-postgres $(VENV)/installed-spark $(VENV)/dbt/installed
	@command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 \
		|| { $(AS_ROOT) apt-get update -qq && $(AS_ROOT) apt-get install -y -qq postgresql; }
	@command -v java >/dev/null \
		|| { $(AS_ROOT) apt-get update -qq && $(AS_ROOT) apt-get install -y -qq default-jre-headless; }
	@command -v chromium >/dev/null \
		|| { $(AS_ROOT) apt-get update -qq && $(AS_ROOT) apt-get install -y -qq chromium; }
	$(BIN)/pytest -q -m engines

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/installed-benchmark
	$(BIN)/python benchmarks/targets.py
	$(BIN)/python benchmarks/compare.py
	$(BIN)/python benchmarks/features.py

# dbt and mypy need different versions of pathspec, so dbt has an environment of its own.
$(VENV)/dbt/installed: pyproject.toml | $(BIN)/python
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --editable '.[dbt]' $(PINS)
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.$(if $(filter core,$*),,[$*])' $(PINS)
	@touch $@
