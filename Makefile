PYTHON ?= python$(file <.python-version)
BIN := .venv/bin

.PHONY: demo test lint benchmark benchmark-gpu install

demo: install
	$(BIN)/stagesweep demo

# ARGS replaces the selection, as in: make test ARGS="-m real_data"
# Most of a test on Ray is start-up on one core, so two files run side by side.
ARGS ?= -n 2 --dist loadfile -m "not real_data and not slow and not cluster"
test: install
	$(BIN)/pytest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

# As root, for the peer's closed network: make benchmark HAM10000=DIRECTORY KVASIR=DIRECTORY
benchmark: install
	$(BIN)/python benchmarks/stage.py "$(KVASIR)" --input-only
	$(BIN)/python benchmarks/versus.py "$(HAM10000)" --fetch
	tests/tools/isolated $(BIN)/python benchmarks/versus.py "$(HAM10000)" $(WORK)
	$(BIN)/python benchmarks/lifecycle.py

# The GPU's tests and benchmarks, also as root: make benchmark-gpu HAM10000=DIRECTORY
# PARTS selects some and passes options, as in: PARTS="epochs scores --deadline 600"
benchmark-gpu: install
	tests/tools/isolated $(BIN)/python benchmarks/gpu.py "$(HAM10000)" $(PARTS)

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
