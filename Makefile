# The first of these that is Python 3.11 to 3.13. Override it with `make PYTHON=...`.
PYTHON ?= $(shell for p in python3.11 python3.12 python3.13 python3; do \
	$$p -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2>/dev/null \
	&& echo $$p && break; done)
BIN := .venv/bin
INSTALL := $(BIN)/python -m recipes.install
# What a run needs, and then the development tools and the benchmarks' baselines.
INSTALLED := .venv/.installed
DEV := .venv/.installed-dev
BENCH := .venv/.installed-bench
COMPILED := .venv/.compiled
# Set-up compiles only what a run imports, and Python the rest as it is first needed.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test acceptance chaos fuzz conformance setup dev temporal lint format docs bench bench-teach bench-rounds evidence results models constraints

run: setup
	$(BIN)/trainsmith run $(ARGS)

test: dev
	$(BIN)/pytest -n 4 --dist loadgroup --no-loadscope-reorder -m 'not slow' $(ARGS)

acceptance: dev
	$(BIN)/pytest -m slow -v -rP --show-capture=stdout $(ARGS)

chaos: dev
	$(BIN)/python -m tests.chaos $(ARGS)

fuzz: dev
	$(INSTALL) 'atheris>=2.3,<4'
	$(BIN)/python -m tests.fuzz $(ARGS)

conformance: dev
	$(BIN)/python -m tests.conformance.skyrl
	$(BIN)/pytest tests/conformance -v -rP --show-capture=stdout $(ARGS)

setup: $(INSTALLED)
	@$(MAKE) --no-print-directory --silent --jobs=2 temporal $(COMPILED)

dev: setup $(DEV)

temporal: $(INSTALLED)
	@test -n "$$TEMPORAL_ADDRESS" || $(BIN)/python -m workers.binary > /dev/null

$(INSTALLED): pyproject.toml constraints.txt
	@test -n "$(PYTHON)" || { echo "trainsmith needs Python 3.11, 3.12 or 3.13" >&2; exit 2; }
	$(PYTHON) -m venv .venv
	@echo "Installing the dependencies. This takes a minute or so, once."
	$(INSTALL) --editable .
	@touch $@

$(COMPILED): $(INSTALLED)
	$(BIN)/python -m recipes.precompile
	@touch $@

$(DEV): $(INSTALLED)
	$(INSTALL) --editable '.[dev]'
	@touch $@

$(BENCH): $(DEV)
	$(INSTALL) --editable '.[dev,bench]'
	@touch $@

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: $(DEV)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: $(DEV)
	$(BIN)/python -m recipes.reference

bench: dev $(BENCH)
	$(BIN)/python -m benchmarks.speed $(ARGS)

bench-teach: dev $(BENCH)
	$(BIN)/python -m benchmarks.teach $(ARGS)

bench-rounds: dev $(BENCH)
	$(BIN)/python -m benchmarks.rounds $(ARGS)

evidence: dev
	$(BIN)/python -m benchmarks.jobs
	$(BIN)/python -m benchmarks.default_run
	$(BIN)/python -m benchmarks.long_episodes
	$(BIN)/python -m benchmarks.limits
	$(BIN)/python -m benchmarks.report

results: dev
	$(BIN)/python -m benchmarks.families
	$(BIN)/python -m benchmarks.learning
	$(BIN)/python -m benchmarks.smol

models: $(DEV)
	$(BIN)/python -m recipes.nano
	$(BIN)/python -m recipes.smol_agent

constraints: $(BENCH)
	{ echo '# Exact versions that the tests ran with. Regenerate with `make constraints`.'; \
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//; /^atheris/d'; } > constraints.txt
