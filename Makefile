PYTHON ?= python3
BIN := .venv/bin

.PHONY: bench demo lint pytest test

demo: .venv/installed
	$(BIN)/arca demo --out demo

# make bench IMAGES=... WORK=...; see docs/benchmarks.md
bench: .venv/installed
	$(BIN)/python benchmarks/bench.py "$(IMAGES)" "$(WORK)" $(FLAGS)

test: lint pytest

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	mkdir -p .typing && ln -sfn .. .typing/arca
	$(BIN)/mypy

pytest: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
