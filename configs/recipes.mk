FIT := $(BIN)/torch-align fit
MODELS := face68 face68_accurate face68_linear face68_multiview face5 face98 detector mtcnn cfan dcnn
# Each view of face68_multiview: hog, ferns or trees.
REGRESSOR ?= hog

.PHONY: $(MODELS)
.SECONDARY:

# `make NAME` retrains a shipped model from the data sets under data/, into runs/NAME.safetensors.
$(MODELS): %: runs/%.safetensors

runs/%.safetensors: configs/%.yaml | $(VENV)/.installed
	$(FIT) --config $< --output $@ --test true

# The faces that the teacher labels. FairFace gives half of its 40,000.
TEACHER ?= face68_accurate
LABELS := $(patsubst %,runs/labels/%.jsonl,wider mafa fairface mtfl)
wider_pictures := data/more/wider/train
mafa_pictures := data/more/mafa/train
fairface_pictures := data/more/fairface/train/*[0-4].jpg
mtfl_pictures := data/mtfl/lfw_5590 data/mtfl/net_7876

runs/labels/%.jsonl: | $(VENV)/.installed
	$(BIN)/torch-align label $($*_pictures) --model $(TEACHER) --min-face 64 --sure 0.95 --out $@

runs/face5.safetensors runs/face68_unjudged.safetensors: $(LABELS)

runs/%_unjudged.safetensors: configs/%.yaml | $(VENV)/.installed
	$(FIT) --config $< --output $@ --test true

runs/face68.safetensors: configs/judge.yaml runs/face68_unjudged.safetensors
	$(FIT) --config $< --output $@

runs/face98.safetensors: runs/face68.safetensors
	$(BIN)/torch-align adapt $< data/wflw --set-aside 0 --no-repeat --out $@
	$(BIN)/python scripts/record_figures.py $@ data/wflw

# The other models take face68's judge, calibrated on faces that they did not train on.
CALIBRATE = $(FIT) --config configs/judge.yaml --config configs/second_round/judge.yaml --model.model $< --output $@

runs/face68_accurate.safetensors: runs/face68_accurate_unjudged.safetensors runs/face68.safetensors
	$(CALIBRATE) --model.calibration_copies 8

runs/face68_linear.safetensors: runs/face68_linear_unjudged.safetensors runs/face68.safetensors
	$(CALIBRATE) --data.root data/aflw --data.exclude '[]'

runs/face68_multiview.safetensors: runs/multiview_$(REGRESSOR).safetensors runs/face68.safetensors
	$(CALIBRATE)

runs/face68_accurate_unjudged.safetensors: runs/transformer_second_round.safetensors
	$(BIN)/python scripts/finish_transformer.py $< runs/face68.safetensors data/300w --out $@
	$(BIN)/python scripts/record_figures.py $@ data/300w --splits validation test

runs/transformer.safetensors: configs/face68_accurate.yaml runs/face68.safetensors
	$(BIN)/hf download timm/vit_small_patch14_dinov2.lvd142m model.safetensors --local-dir runs/dinov2
	$(FIT) --config $< --model.after $(word 2,$^) --output $@

runs/transformer_second_round.safetensors: configs/second_round/face68_accurate.yaml runs/transformer.safetensors
	$(FIT) --config configs/face68_accurate.yaml --config $< --model.after runs/face68.safetensors --output $@

runs/multiview_%.safetensors: configs/views/%.yaml runs/labels/mtfl.jsonl
	for yaw in 0 45 90; do \
		$(FIT) --config $< --config configs/views/$$yaw.yaml --output runs/view_$$yaw.safetensors || exit; \
	done
	$(FIT) --config configs/face68_multiview.yaml --model.starts $(if $(filter hog,$*),1,5) --output $@ --test true

runs/resnet18/model.safetensors: | $(VENV)/.installed
	$(BIN)/hf download timm/resnet18.tv_in1k model.safetensors --local-dir runs/resnet18

# The detector's networks in turn, since each learns from the mistakes of those before it.
DETECTOR = $(FIT) --config configs/detector.yaml --output $@

runs/detector_0.safetensors: configs/detector.yaml | $(VENV)/.installed
	$(DETECTOR) --model.networks [0] --trainer.max_epochs 14

runs/detector_1.safetensors: runs/detector_0.safetensors
	$(DETECTOR) --start $< --model.networks [1] --trainer.max_epochs 8

runs/detector.safetensors: runs/detector_1.safetensors runs/resnet18/model.safetensors
	$(DETECTOR) --start $< --model.networks [2] --model.resnet $(word 2,$^) --data.batch_size 12 \
		--trainer.max_epochs 8 --test true
