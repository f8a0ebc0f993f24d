# Each target sets up what it needs, in .venv. It takes Python 3.11 or newer: `make train PYTHON=python3.12`.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: train test lint docs dashboard trial-compose trial-kubernetes soak bench bench-samplers bench-returns bench-learning \
	bench-limits bench-model bench-parts bench-gateway bench-meta bench-scaling bench-corners \
	bench-speed bench-solve bench-throughput bench-on_policy

train: .venv/has-headrace
	$(BIN)/headrace train configs/pendulum-sac.yaml

test: .venv/has-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not timed"
	$(BIN)/pytest -m timed

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy monitoring/dashboard.py
	$(BIN)/lint-imports

docs: .venv/has-headrace
	$(BIN)/python docs/reference.py

dashboard: .venv/has-dev
	$(BIN)/python monitoring/dashboard.py

trial-compose trial-kubernetes: trial-%: .venv/has-headrace
	$(BIN)/python -m benchmarks.trial $* $(ARGS)

soak: .venv/has-dev
	PYTHONPATH=$(CURDIR)/tests $(BIN)/python -m benchmarks.soak $(ARGS)

bench-samplers: .venv/has-dev
	$(BIN)/python -m benchmarks.samplers $(ARGS)

.NOTPARALLEL:
bench: bench-speed bench-solve bench-throughput bench-corners bench-on_policy

bench-speed bench-solve bench-throughput bench-corners bench-on_policy bench-scaling bench-returns bench-learning: \
		bench-%: .venv/has-bench
	$(BIN)/python -m benchmarks.$* $(ARGS)

bench-limits bench-model bench-parts bench-gateway bench-meta: bench-%: .venv/has-all
	$(BIN)/python -m benchmarks.$* $(ARGS)

.venv/has-headrace: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	@echo "Installing Headrace and its dependencies into .venv"
	$(INSTALL) .
	touch $@

.venv/has-%: .venv/has-headrace
	$(INSTALL) '.[$*]'
	touch $@
