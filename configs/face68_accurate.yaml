# The first round of face68_accurate: face68's stages, and then one that starts from DINOv2.
seed_everything: 0
description: >-
  68 landmarks by face68's stages, and a last one that votes on the points with part of DINOv2-small
  (Oquab et al.; Apache 2.0). Trained on parts of 300-W (Sagonas et al.), AFLW (Köstinger et al.;
  labels by Kumar et al.), CFP (Sengupta et al.) and WFLW (Wu et al.); face68's stages also on MTFL
  (Zhang et al.), whose faces were given 68 model-labelled points.
licence: Non-commercial research only, as the training data's terms require.
half: true
model:
  class_path: torch_align.GradientFit
  init_args:
    after: face68
    cascade:
      class_path: torch_align.Cascade
      init_args:
        scheme: ibug68
        margin: 0.45
        stages:
          - features: {class_path: torch_align.Crop, init_args: {window: 500, samples: 196}}
            regressor: {class_path: torch_align.VotingViT}
    phases:
      # face68 knows these faces, so its results are shaken hard.
      - {epochs: 10, stages: [5], starts: 1, learning_rate: 0.001, shake: 0.8}
    pretrained: runs/dinov2/model.safetensors
    jitter: {shift: 0.07, scale: 0.12, roll: 12}
data:
  class_path: torch_align.LandmarkDataModule
  init_args:
    root: data/300w
    # These three repeat test faces.
    exclude:
      - lfpw/trainset/image_0215.jpg
      - lfpw/trainset/image_0828.jpg
      - lfpw/trainset/image_0862.jpg
    others:
      - {root: data/aflw, share: 0.22}
      - {root: data/cfp, share: 0.06}
      - {root: data/wflw, share: 0.13}
    epoch_size: 1600
    rare_shapes: 3
    augmentation:
      {bend: 0.015, turn: 10, stretch: 0.07, sizes: [100, 240], occlusion: 0.1, clutter: 0.15, blink: 0.1, worn: 0.05}
    copies: 1
    batch_size: 8
    cache_gb: 2
trainer:
  # For processors without bfloat16, 32-true is faster.
  precision: bf16-mixed
  check_val_every_n_epoch: 5
  default_root_dir: runs/face68_accurate
