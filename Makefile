PYTHON ?= python3.14
BIN := .venv/bin

.PHONY: bench demo lint pytest test test-oldest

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

# In an environment of its own, in which each ">=" of the package's dependencies is an "==".
test-oldest:
	$(PYTHON) -m venv --clear build/oldest
	sed -n '/^dependencies/,/^]/s/ *"\(.*\)>=\(.*\)",/\1==\2/p' pyproject.toml > build/oldest/constraints.txt
	build/oldest/bin/pip install --quiet --constraint build/oldest/constraints.txt --editable '.[parquet,zarr]' \
		openpyxl pytest pytest-xdist scipy
	OMP_NUM_THREADS=1 build/oldest/bin/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal -k "not spacy" \
		tests/extract tests/train tests/evaluate/test_prediction.py tests/test_formats.py

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/pip install --quiet --no-deps datumaro
	touch $@
