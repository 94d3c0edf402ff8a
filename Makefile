PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# "compat" keeps a checkout named torch_align from shadowing the package in its parent folder.
EDITABLE := --config-settings editable_mode=compat --editable

FIT := $(BIN)/torch-align fit
MODELS := face68 face68_accurate face68_linear face5 detector

.PHONY: demo test lint $(MODELS)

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

# `make NAME` retrains a shipped model from the data sets under data/, into runs/NAME.safetensors.
$(MODELS): %: runs/%.safetensors

runs/%.safetensors: configs/%.yaml | $(VENV)/.installed-training
	$(FIT) --config $< --output $@ --test true

runs/cascade.safetensors: configs/face68.yaml runs/mtfl68
	$(FIT) --config $< --output $@

runs/face68.safetensors: runs/cascade.safetensors
	$(BIN)/python scripts/assemble_models.py $< data/300w --out $@

runs/face68_accurate.safetensors: runs/cascade.safetensors runs/teacher_again.safetensors
	$(BIN)/python scripts/assemble_models.py $< data/300w --teacher $(word 2,$^) --out $@

runs/teacher.safetensors: configs/face68_teacher.yaml | $(VENV)/.installed-training
	$(BIN)/hf download timm/resnet18.tv_in1k model.safetensors --local-dir runs/resnet18
	$(FIT) --config $< --output $@

runs/mtfl68: runs/teacher.safetensors
	rm -rf $@ $@.part
	$(BIN)/python scripts/label_faces.py $< data/mtfl --out $@.part
	mv $@.part $@

runs/teacher_again.safetensors: configs/again/face68_teacher.yaml runs/mtfl68
	$(FIT) --config configs/face68_teacher.yaml --config $< --output $@

runs/other_faces/mtfl.csv: | $(VENV)/.installed-training
	$(BIN)/python scripts/find_other_faces.py data/300w data/aflw data/cfp data/mtfl --out $(@D)

runs/detector_first.safetensors: configs/detector.yaml runs/other_faces/mtfl.csv
	$(FIT) --config $< --output $@

runs/detector.safetensors: configs/again/detector.yaml runs/detector_first.safetensors
	$(FIT) --config configs/detector.yaml --config $< --output $@ --test true

# facenet-pytorch's own pins are stale.
$(VENV)/.installed-training: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet huggingface_hub requests
	$(BIN)/python -m pip install --quiet --no-deps facenet-pytorch
	touch $@
