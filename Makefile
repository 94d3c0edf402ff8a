PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# "compat" keeps a checkout named torch_align from shadowing the package in its parent folder.
EDITABLE := --config-settings editable_mode=compat --editable
LOWEST ?= .venv-lowest
# A process for each core, which take the files in conftest's order. TESTS takes pytest's arguments.
PYTEST := -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
# One thread each. The install compiles no bytecode, so without a cache of it every process that a
# test starts would compile PyTorch again. And glibc keeps the tensors' memory for the next ones.
TEST_ENV := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= \
	MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=268435456

.PHONY: demo test test-lowest lint docs

demo: $(VENV)/.installed
	$(BIN)/torch-align predict --draw demo --output demo/landmarks.json \
		"$$($(BIN)/python -c 'import matplotlib as m; print(m.get_data_path())')/sample_data/grace_hopper.jpg"
	@echo "Open demo/grace_hopper.jpg.landmarks.jpg; the points are in demo/landmarks.json"

test: $(VENV)/.installed-dev
	$(TEST_ENV) $(BIN)/python $(PYTEST) $(TESTS)

test-lowest: $(LOWEST)/.installed-lowest
	$(TEST_ENV) NUMBA_CACHE_DIR=$(abspath $(LOWEST))/kernels \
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

# The lowest version of each dependency that pyproject.toml allows.
$(LOWEST)/.installed-lowest: pyproject.toml
	test -x $(LOWEST)/bin/python || $(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet uv
	$(LOWEST)/bin/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct --no-deps \
		pyproject.toml > $(LOWEST)/lowest.txt
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --constraint $(LOWEST)/lowest.txt \
		$(EDITABLE) ".[test]"
	touch $@

include configs/recipes.mk
