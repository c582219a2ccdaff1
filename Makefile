PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint lock

demo: .venv/demo-installed
	$(BIN)/shortlist demo

test: .venv/dev-installed
	$(BIN)/pytest -q

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pin what is installed. A local version tag such as +cpu would not install elsewhere.
lock: .venv/dev-installed
	$(BIN)/python -m pip list --format=freeze --exclude shortlist --exclude pip \
		| sed 's/+.*//' > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[local]"
	touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[local,langchain,ray,web,dev]"
	touch $@
