# The shipped five-point model.
seed_everything: 0
description: >-
  Eye centres, nose tip and mouth corners by a cascade of small networks over HOG features. Trained
  on parts of MTFL (Zhang et al.), 300-W (Sagonas et al.) and AFLW (Köstinger et al.; labels by Kumar
  et al.).
licence: Non-commercial research only, as the training data's terms require.
half: true
model:
  class_path: torch_align.GradientFit
  init_args:
    cascade:
      class_path: torch_align.Cascade
      init_args:
        scheme: five
        margin: 0.15
        # Five points span under half of a face, and windows are measured against them.
        stages:
          - features: {window: 560, cells: 4, samples: 14}
            regressor: &network
              class_path: torch_align.Network
              init_args: {convolutions: [24], hidden: [96]}
          - {features: {window: 340, cells: 3, samples: 12}, regressor: *network}
          - {features: {window: 220, cells: 3, samples: 12}, regressor: *network}
          - features: {window: 150, cells: 4, samples: 12}
            regressor: {class_path: torch_align.Network, init_args: {convolutions: [32], hidden: [128]}}
    phases:
      - {epochs: 56, learning_rate: 0.004, starts: 4, shake: 0.1}
    weight_decay: 0.04
    # Shifts are in sizes of the five points.
    jitter: {shift: 0.1, scale: 0.1, roll: 8}
data: data/five_points.yaml
trainer:
  check_val_every_n_epoch: 4
  default_root_dir: runs/face5
