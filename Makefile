# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet

BENCHMARKS ?= monitor detectors survival shapes export files daemon spark soak

.PHONY: demo test bench

demo: .venv/installed
	$(BIN)/kmstream demo $(ARGS)

test: .venv/installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest $(ARGS)

# The peers are only ever timed. changepoint-online is GPL-3.0, so it stays out of pyproject.toml.
bench: .venv/installed-test
	$(INSTALL) lifelines ruptures changepoint-online
	for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py || exit; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/installed-test: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable '.[test]'
	touch $@
