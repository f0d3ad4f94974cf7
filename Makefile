# Needs only python3 (3.15 or newer) and make: each target installs what it uses into .venv.
PYTHON ?= python3
VENV ?= .venv
# A directory of labelled Parquet sets, for `make accuracy` and one job of `make bench`.
DATA ?= ../shared/data
# Passed on to pytest or the benchmarks, as in: make bench ARGS="words --scale 0.1"
ARGS ?=

BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL := $(BIN)/python -m pip install --quiet
DEMO := build/demo

.PHONY: demo test lint bench accuracy

demo: $(VENV)/.demo
	@mkdir -p $(DEMO)
	$(BIN)/pusu train examples/tickets.csv --target team -o $(DEMO)/tickets.pusu
	$(BIN)/pusu evaluate $(DEMO)/tickets.pusu examples/tickets_checked.csv
	$(BIN)/pusu predict $(DEMO)/tickets.pusu examples/tickets_new.csv --keep message
	$(BIN)/pusu report $(DEMO)/tickets.pusu examples/tickets_checked.csv -o $(DEMO)/report.html
	@echo "Open the report: $(CURDIR)/$(DEMO)/report.html"

test: $(VENV)/.dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	BENCHMARK_DATA="$(DATA)" $(BIN)/python -m benchmarks.speed $(ARGS)
	$(BIN)/python -m benchmarks.publish

accuracy: $(VENV)/.bench
	$(BIN)/python -m benchmarks.accuracy "$(DATA)" $(ARGS)
	$(BIN)/python -m benchmarks.robustness "$(DATA)"
	$(BIN)/python -m benchmarks.publish

# pip 25.1 is the first that installs dependency groups.
$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) "pip>=25.1"
	@touch $@

$(VENV)/.demo: pyproject.toml | $(VENV)/.created
	$(INSTALL) --editable ".[web]"
	@touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(VENV)/.created
	$(INSTALL) --editable ".[web,cluster]" --group $*
	@touch $@
