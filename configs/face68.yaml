# The first round of face68. `make face68` makes the model-labelled faces first.
seed_everything: 0
description: >-
  68 landmarks by a cascade of small networks over HOG features. Trained on parts of 300-W (Sagonas
  et al.), AFLW (Köstinger et al.; labels by Kumar et al.), CFP (Sengupta et al.) and MTFL (Zhang et
  al.), whose faces were also given 68 model-labelled points.
licence: Non-commercial research only, as the training data's terms require.
half: true
model:
  class_path: torch_align.GradientFit
  init_args:
    cascade:
      class_path: torch_align.Cascade
      init_args:
        scheme: ibug68
        margin: 0.42
        stages:
          # Cheap stages find the pose. Multiples of 16 points fill the processor's vectors.
          - features:
              window: 300
              points: &few [0, 3, 6, 8, 10, 13, 16, 19, 24, 30, 36, 39, 42, 45, 48, 54]
            regressor: {class_path: torch_align.Network, init_args: {convolutions: [16], hidden: [96]}}
          - features: {window: 220, cells: 4, samples: 16, points: *few}
            regressor: &coarse {class_path: torch_align.Network, init_args: {convolutions: [20], hidden: [128]}}
          - features: {window: 150, cells: 4, samples: 14, points: *few}
            regressor: *coarse
          - features:
              window: 100
              cells: 4
              samples: 14
              points: [0, 2, 4, 6, 8, 10, 12, 14, 16, 17, 19, 21, 22, 24, 26, 27,
                       30, 31, 33, 35, 36, 38, 39, 42, 43, 45, 48, 51, 54, 57, 62, 66]
            regressor: {class_path: torch_align.Network, init_args: {convolutions: [18], hidden: [176]}}
          - features:
              window: 64
              points: [0, 1, 2, 4, 5, 6, 8, 10, 11, 12, 14, 15, 16, 17, 18, 19,
                       21, 22, 24, 25, 26, 27, 30, 31, 33, 35, 36, 37, 38, 39, 41, 42,
                       43, 44, 45, 46, 48, 50, 51, 52, 54, 56, 57, 58, 61, 62, 63, 66]
            regressor: &fine
              class_path: torch_align.Network
              init_args: {convolutions: [{channels: 28, shared: true}, 12], hidden: [192]}
          - features:
              window: 40
              points: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15,
                       16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 30, 31, 32, 33,
                       34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49,
                       50, 51, 52, 53, 54, 55, 56, 57, 58, 59, 61, 62, 63, 65, 66, 67]
            regressor: *fine
    phases:
      - {epochs: 48, learning_rate: 0.004, starts: 4, shake: 0.25}
    weight_decay: 0.08
    jitter: {shift: 0.08, scale: 0.14, roll: 14}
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
      - {root: data/aflw, share: 0.16}
      - {root: data/cfp, share: 0.04}
      - {root: data/mtfl, share: 0.03}
      - {root: runs/mtfl68, share: 0.37}
    epoch_size: 32768
    rare_shapes: 3
    augmentation:
      {bend: 0.018, turn: 14, stretch: 0.08, sizes: [70, 180], occlusion: 0.15, clutter: 0.25, blink: 0.08}
    copies: 1
    batch_size: 96
    cache_gb: 2
trainer:
  # For processors without bfloat16, 32-true is faster.
  precision: bf16-mixed
  default_root_dir: runs/face68
