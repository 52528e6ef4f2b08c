PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test installed docs bench

demo: .venv/ready
	$(BIN)/pdgl check examples/smoking.pdgl
	$(BIN)/pdgl run examples/smoking.pdgl

test: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q
	$(BIN)/pytest -q tests/installed/test_installed.py -k wheel

installed: .venv/ready
	$(BIN)/pytest -q tests/installed/test_installed.py

docs: .venv/ready
	$(BIN)/python docs/tooling/api.py
	$(BIN)/mkdocs build --strict

bench: .venv/peers
	$(BIN)/python tests/benchmarks/run.py $(SUBJECTS)

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

.venv/peers: .venv/ready
	$(BIN)/pip install --quiet --editable ".[dev,bench]"
	$(BIN)/pip install --quiet --no-deps pgmax==0.6.1 torchgfn==2.4.1
	touch $@
