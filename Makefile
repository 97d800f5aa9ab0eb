PYTHON ?= python3
UV := .uv/bin/uv
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist worksteal
INSTALLED := .venv/installed

.PHONY: setup demo test test-slow lint

setup: $(INSTALLED)

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/python -m pip install --quiet uv

# uv finds or downloads the interpreter named in .python-version, whatever $(PYTHON) is.
$(INSTALLED): requirements.txt pyproject.toml .python-version | $(UV)
	$(UV) venv --quiet --allow-existing --seed .venv
	$(UV) pip install --quiet --python .venv --compile-bytecode --requirement requirements.txt --editable .
	touch $@

demo: setup
	$(BIN)/relnet demo

test: setup
	$(PYTEST) -m "not slow"

test-slow: setup
	$(PYTEST) -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
