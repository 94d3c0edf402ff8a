PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# "compat" keeps a checkout named torch_align from shadowing the package in its parent folder.
EDITABLE := --config-settings editable_mode=compat --editable

.PHONY: demo test lint

demo: $(VENV)/.installed
	$(BIN)/torch-align predict --draw demo --output demo/landmarks.json \
		"$$($(BIN)/python -c 'import matplotlib as m; print(m.get_data_path())')/sample_data/grace_hopper.jpg"
	@echo "Open demo/grace_hopper.jpg.landmarks.jpg; the points are in demo/landmarks.json"

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(EDITABLE) .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet $(EDITABLE) ".[dev]"
	touch $@

include configs/recipes.mk
