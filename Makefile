PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check
# The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-manual test-slurm lint bench docs lock

demo: .venv/installed
	$(BIN)/numeth mc run configs/mc-run.yaml
	$(BIN)/numeth run configs/blade/[1-9]*.yaml

test: .venv/developing
	$(BIN)/pytest --numprocesses auto --dist worksteal --quiet -m "not manual and not slurm"

test-manual: .venv/developing
	$(BIN)/pytest --numprocesses auto --dist worksteal --quiet -m manual

test-slurm: .venv/developing
	$(BIN)/pytest --quiet -m slurm tests/models/backends

lint: .venv/developing
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks $(TOPICS)

docs: .venv/installed
	$(BIN)/python docs/make_reference.py
	$(BIN)/python docs/make_results.py

lock:
	uv pip compile pyproject.toml --all-extras --universal --upgrade \
		--no-header --no-annotate --quiet --output-file requirements.lock

.venv/installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) --constraint requirements.lock --editable .
	touch $@

.venv/developing: .venv/installed
	$(BIN)/python $(INSTALL) --constraint requirements.lock --editable '.[dev,cluster]'
	touch $@

.venv-bench/installed: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python $(INSTALL) --editable . --requirement benchmarks/requirements.txt
	touch $@
