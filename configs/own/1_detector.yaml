# Step 1 of a model that owes nothing to the shipped weights. Every face under faces/ has labels.
seed_everything: 0
output: runs/own/detector.safetensors
model:
  class_path: torch_align.DetectorFit
  init_args:
    detector: {class_path: torch_align.FaceDetector}
data:
  class_path: torch_align.DetectionDataModule
  init_args:
    sources:
      - {root: faces, complete: true}
    hard: 0.2
    batches: 1000
trainer:
  max_epochs: 20
  default_root_dir: runs/own
