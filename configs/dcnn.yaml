# DCNN: three networks on the whole face, then two levels of two networks a point.
seed_everything: 0
description: >-
  Five points by a three-level convolutional cascade, the method of Sun et al. Trained on parts of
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
          - features: {class_path: torch_align.Crop, init_args: {window: 1100, samples: 39}}
            regressor: {class_path: torch_align.FaceNets}
          # The paper's patches: 32% and 36% of the face, and then 22% and 24%.
          - features: {class_path: torch_align.Patches, init_args: {windows: [310, 350]}}
            regressor: {class_path: torch_align.PointNets}
          - features: {class_path: torch_align.Patches, init_args: {windows: [210, 230]}}
            regressor: {class_path: torch_align.PointNets}
    phases:
      - {epochs: 14, starts: 1, learning_rate: 0.004, shake: 0.15}
    jitter: {shift: 0.1, scale: 0.1, roll: 8}
data: data/five_points.yaml
trainer:
  # For processors without bfloat16, 32-true is faster.
  precision: bf16-mixed
  check_val_every_n_epoch: 2
  default_root_dir: runs/dcnn
