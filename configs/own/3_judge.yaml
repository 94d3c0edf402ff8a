# Step 3: the judge. It saves the detector, the cascade and itself as one file.
seed_everything: 0
output: runs/own/model.safetensors
model:
  class_path: torch_align.JudgeFit
  init_args:
    model: runs/own/landmarks.safetensors
    detector: runs/own/detector.safetensors
    scenes: {root: faces, complete: true}
    epochs: 10
data:
  class_path: torch_align.LandmarkDataModule
  init_args:
    root: faces
    epoch_size: 16384
    augmentation: {sizes: [50, 180], occlusion: 0.25, clutter: 0.3, worn: 0.12}
    copies: 1
    batch_size: 64
    cache_gb: 2
trainer:
  default_root_dir: runs/own
