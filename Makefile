# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet

BENCHMARKS ?= monitor detectors limits survival shapes export startup files search daemon page spark soak

# One worker a core. A file's tests stay together, since they share its servers.
PARALLEL := --numprocesses auto --dist loadfile --no-loadscope-reorder
# The tests that need nothing but Python.
CORE := -m 'not slow' --ignore tests/spark --ignore kmstream/spark --ignore tests/deploy

.PHONY: demo lint lint-web quick test bounds floors guides bench

demo: .venv/installed
	$(BIN)/kmstream demo $(ARGS)

lint: .venv/installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The pages' scripts and styles. It needs Node.js; ARGS=--write mends what it can.
lint-web:
	npx --yes @biomejs/biome@2.6.12 check --error-on-warnings $(ARGS)

quick: lint
	$(BIN)/pytest $(PARALLEL) $(CORE) $(ARGS)

test: lint
	$(BIN)/pytest $(PARALLEL) $(ARGS)

# The core tests, with every index in compiled code checked.
bounds: .venv/installed-test
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest $(PARALLEL) $(CORE) $(ARGS)

# The core tests, on the oldest version of each dependency that pyproject.toml allows.
floors: .venv/floors/installed
	.venv/floors/bin/pytest $(PARALLEL) $(CORE) -m 'not slow and not newest' $(ARGS)

# Writes the guides' transcripts anew, from what their commands print now. It needs Prometheus.
guides: .venv/installed-test
	$(BIN)/pytest tests/guides --write-guides

# The peers are only ever timed. changepoint-online is GPL-3.0, so it stays out of pyproject.toml.
bench: .venv/installed-test
	$(INSTALL) lifelines ruptures changepoint-online changepoint-doctor
	for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py || exit; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/installed-test: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable '.[spark,lint,test]'
	touch $@

.venv/floors/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	sed -nE 's/.*"([a-z.-]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml > $(@D)/floors.txt
	$(@D)/bin/pip install --quiet --constraint $(@D)/floors.txt --editable '.[test]'
	touch $@
