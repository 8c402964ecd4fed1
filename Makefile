PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
LLAMA ?= $(abspath $(VENV))/llama
NODE_SERVERS := $(if $(shell command -v npm),$(VENV)/.installed-node)
TEMPORAL := $(if $(shell command -v micromamba),$(VENV)/.installed-temporal)

.PHONY: help demo test quick soak drill llama lint format bench fixture

help:  ## List these targets
	@sed -n 's/^\([a-z]*\):.*## /make \1: /p' Makefile

demo: $(VENV)/.installed  ## Watch an agent get killed, resume and backtrack
	@$(BIN)/ledger demo

test: $(VENV)/.installed-dev $(NODE_SERVERS) $(TEMPORAL)  ## Run the tests, with PostgreSQL, Node and Temporal if it can
	$(BIN)/pytest -n auto --dist worksteal $(ARGS)

quick: $(VENV)/.installed-dev $(NODE_SERVERS)  ## Run one case of each test, on SQLite and without the slow ones
	$(BIN)/pytest -n auto --dist worksteal --quick $(ARGS)

soak: $(VENV)/.installed-dev  ## Simulate faults for MINUTES=20, then send KILLS=1000; or replay a SEED=
	@$(BIN)/python -m tests.simulation $(if $(MINUTES),--minutes $(MINUTES)) \
		$(if $(KILLS),--kills $(KILLS)) $(if $(SEED),--seed $(SEED)) $(ARGS)

drill: $(VENV)/.installed-dev  ## Kill and freeze 8 workers, then test the store through PgBouncer
	$(BIN)/python -m tests.load $(ARGS)
	$(BIN)/pytest -n auto --no-skips --thorough --pgbouncer -k 'not sqlite' tests/ledger tests/migrations

llama: $(VENV)/.installed-dev $(LLAMA)/model.gguf  ## Compile every shipped schema in a real llama.cpp
	LLAMA=$(LLAMA) $(BIN)/pytest tests/llama/check.py $(ARGS)

lint: $(VENV)/.installed-dev  ## Check style, types and imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports --no-logo

format: $(VENV)/.installed-dev  ## Format the code
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: $(VENV)/.installed-bench  ## Measure against raw SQL and the peers. ARGS= names sections
	$(BIN)/python -m bench $(ARGS)

fixture: $(VENV)/.installed-dev  ## Write the stored-format fixture of an unreleased format
	$(BIN)/python -m tests.migrations.make_fixture

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo 'Ledger needs Python 3.11 or later. Name one: make PYTHON=python3.12 ...'; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[demo]'
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ $(VENV)/.installed

$(VENV)/.installed-bench: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev,bench]'
	@touch $@ $(VENV)/.installed $(VENV)/.installed-dev

# The reference MCP servers, at the versions that the shipped policies are written for, and Codex.
$(VENV)/.installed-node: Makefile | $(BIN)/pip
	npm install --prefix $(VENV) --loglevel=error --no-save --no-package-lock --no-audit --no-fund \
		--ignore-scripts @modelcontextprotocol/server-filesystem@2026.8.31 \
		@modelcontextprotocol/server-memory@2026.8.31 @openai/codex@0.177.4
	@touch $@

# Temporal's development server, for the test of examples/temporal.
$(VENV)/.installed-temporal: Makefile | $(BIN)/pip
	micromamba create --quiet --yes --prefix $(abspath $(VENV))/temporal \
		--override-channels --channel conda-forge temporalio-cli=1.7.0
	@touch $@

# llama.cpp's server, and a small model for it. The converter's packages stay out of the tests' venv.
$(LLAMA)/model.gguf: tests/llama/convert.py
	micromamba create --quiet --yes --prefix $(LLAMA) \
		--override-channels --channel conda-forge 'llama.cpp=9222=cpu*'
	$(PYTHON) -m venv $(LLAMA)/converter
	$(LLAMA)/converter/bin/pip install --quiet --disable-pip-version-check gguf huggingface-hub safetensors
	$(LLAMA)/converter/bin/python $< $@
