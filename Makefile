PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
# Wheels only, so that a missing build fails at once. liac-arff is pure Python and has no wheel.
INSTALL := $(BIN)/pip install --quiet --only-binary :all: --no-binary liac-arff \
	--constraint constraints.txt --editable

.PHONY: install demo test test-models test-rest test-cluster lint

install: .venv/installed

demo: .venv/installed
	$(BIN)/streamforest demo

# Each half compiles kernels of its own, with and without bounds checks, so they run side by side.
test: .venv/installed-dev
	$(MAKE) --no-print-directory --jobs 2 test-models test-rest

test-models: .venv/installed-dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q tests/models tests/streaming/test_hard_cases.py

test-rest: .venv/installed-dev
	$(BIN)/pytest -q --ignore tests/models --ignore tests/streaming/test_hard_cases.py

# The HTTP contract again, on Ray and PostgreSQL, and then what only a cluster can show.
CONTRACT := $(filter-out %/test_server.py %/test_openapi.py,$(wildcard tests/app/test_*.py))
test-cluster: .venv/installed-ray
	$(BIN)/pytest -q --on-ray $(CONTRACT) tests/serving/cluster tests/connectors/kafka/test_kills.py \
		tests/storage/test_postgresql.py tests/compatibility/test_postgresql.py

lint: .venv/installed-dev node_modules/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy
	node_modules/.bin/biome ci --error-on-warnings

# Only `lint` needs Node.js.
node_modules/installed: package.json
	npm install --no-audit --no-fund --engine-strict
	touch $@

.venv/pyvenv.cfg: .python-version
	@$(PYTHON) -c '' 2>/dev/null || { \
		echo "streamforest needs Python $(PYTHON_VERSION), and $(PYTHON) does not run."; \
		echo "Install it with 'uv python install $(PYTHON_VERSION)' or 'pyenv install $(PYTHON_VERSION)',"; \
		echo "or from python.org. To name another interpreter: make PYTHON=/path/to/python"; \
		exit 1; } >&2
	$(PYTHON) -m venv --clear .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	@echo "Installing into .venv, which takes about a minute."
	$(INSTALL) .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) '.[dev]'
	touch $@

.venv/installed-ray: .venv/installed-dev
	$(INSTALL) '.[ray,dev-ray]'
	touch $@
