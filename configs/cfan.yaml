# CFAN: a global auto-encoder on the whole face, then local ones on SIFT at rising resolution.
# For 68 points, set the scheme and the data, and divide the windows by 2.4.
seed_everything: 0
description: >-
  Five points by coarse-to-fine auto-encoder networks, the method of Zhang et al. Trained on parts of
  MTFL (Zhang et al.), 300-W (Sagonas et al.) and AFLW (Köstinger et al.; labels by Kumar et al.).
licence: Non-commercial research only, as the training data's terms require.
half: true
model:
  class_path: torch_align.GradientFit
  init_args:
    cascade:
      class_path: torch_align.Cascade
      init_args:
        scheme: five
        margin: 0.2
        stages:
          - features: {class_path: torch_align.Crop, init_args: {window: 1100, samples: 40}}
            regressor: {class_path: torch_align.AutoEncoder, init_args: {hidden: [400, 200, 100]}}
          - features: {window: 440, cells: 4, samples: 16, sift: true}
            regressor: &local {class_path: torch_align.AutoEncoder, init_args: {hidden: [256, 128, 64]}}
          - {features: {window: 300, cells: 4, samples: 16, sift: true}, regressor: *local}
          - {features: {window: 200, cells: 4, samples: 16, sift: true}, regressor: *local}
    phases:
      - {epochs: 1, starts: 1, pretrain: 1}
      - {epochs: 1, starts: 1, pretrain: 2}
      - {epochs: 1, starts: 1, pretrain: 3}
      - {epochs: 24, starts: 2, learning_rate: 0.003, shake: 0.15}
    weight_decay: 0.08
    jitter: {shift: 0.1, scale: 0.1, roll: 8}
data: data/five_points.yaml
trainer:
  # For processors without bfloat16, 32-true is faster.
  precision: bf16-mixed
  check_val_every_n_epoch: 2
  default_root_dir: runs/cfan
