PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test

demo: .venv/installed
	$(BIN)/arca demo --out demo

test: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	mkdir -p .typing && ln -sfn .. .typing/arca
	$(BIN)/mypy
	$(BIN)/pytest

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
