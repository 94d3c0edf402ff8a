PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# "compat" keeps a checkout named torch_align from shadowing the package in its parent folder.
EDITABLE := --config-settings editable_mode=compat --editable
LOWEST ?= .venv-lowest
# A process for each core, with one thread each. TESTS takes pytest's arguments.
PYTEST := -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-lowest lint docs

demo: $(VENV)/.installed
	$(BIN)/torch-align predict --draw demo --output demo/landmarks.json \
		"$$($(BIN)/python -c 'import matplotlib as m; print(m.get_data_path())')/sample_data/grace_hopper.jpg"
	@echo "Open demo/grace_hopper.jpg.landmarks.jpg; the points are in demo/landmarks.json"

test: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST) $(TESTS)

test-lowest: $(LOWEST)/.installed-lowest
	OMP_NUM_THREADS=1 NUMBA_CACHE_DIR=$(abspath $(LOWEST))/kernels \
		$(LOWEST)/bin/python $(PYTEST) $(TESTS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

docs: $(VENV)/.installed-dev
	$(BIN)/mkdocs build
	@echo "Open site/index.html"

$(VENV)/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile $(EDITABLE) .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --no-compile $(EDITABLE) ".[dev]"
	touch $@

# The lowest version of each dependency that pyproject.toml allows. They need Python 3.11 or 3.12.
$(LOWEST)/.installed-lowest: pyproject.toml
	test -x $(LOWEST)/bin/python || $(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet uv
	$(LOWEST)/bin/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct --no-deps \
		pyproject.toml > $(LOWEST)/lowest.txt
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --constraint $(LOWEST)/lowest.txt \
		$(EDITABLE) ".[test]"
	touch $@

include configs/recipes.mk
