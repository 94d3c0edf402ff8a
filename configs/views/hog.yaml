# One view's regressor as networks over HOG. It goes before a view's config: see `make face68_multiview`.
seed_everything: 0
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
          - features: {window: 280, cells: 4, samples: 14, points: 16}
            regressor: &coarse
              class_path: torch_align.Network
              init_args: {convolutions: [16], hidden: [96]}
          - {features: {window: 170, cells: 4, samples: 14, points: 16}, regressor: *coarse}
          - features: {window: 100, points: 32}
            regressor: &fine
              class_path: torch_align.Network
              init_args: {convolutions: [12], hidden: [128]}
          - {features: {window: 50, points: 48}, regressor: *fine}
    phases:
      - {epochs: 16, learning_rate: 0.004, starts: 3, shake: 0.25}
    weight_decay: 0.08
    jitter: {shift: 0.07, scale: 0.12, roll: 12}
    normaliser: box
data:
  class_path: torch_align.LandmarkDataModule
  init_args:
    epoch_size: 16384
    augmentation:
      {bend: 0.018, turn: 10, stretch: 0.08, sizes: [70, 150], occlusion: 0.15, clutter: 0.25, blink: 0.08}
    copies: 1
    batch_size: 96
    cache_gb: 2
trainer:
  # For processors without bfloat16, 32-true is faster.
  precision: bf16-mixed
  check_val_every_n_epoch: 4
  default_root_dir: runs/views
