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
        margin: 0.25
        # Five points span under half of a face, and windows are measured against them.
        stages:
          - features:
              window: 620
              # The brows, the temples, the jaw, the chin, and above and below the nose.
              beside: &outline [[0, -40, -150], [1, 40, -150], [0, -220, 70], [1, 220, 70], [3, -220, 20], [4, 220, 20],
                                [3, -70, 220], [4, 70, 220], [3, 165, 280], [2, 0, -200], [2, 0, 110]]
            regressor: &network
              class_path: torch_align.Network
              init_args: {convolutions: [16], hidden: [96]}
          - {features: {window: 400, beside: *outline}, regressor: *network}
          - features:
              window: 240
              # The eyes' corners, around the nose, and the lips.
              beside: &parts [[0, -80, 0], [0, 80, 0], [1, -80, 0], [1, 80, 0], [2, -90, 25], [2, 90, 25],
                              [2, 0, 90], [2, 0, -130], [3, 100, -10], [4, -100, -10], [3, 165, 70]]
            regressor: *network
          - {features: {window: 150, beside: *parts}, regressor: *network}
    phases:
      - {epochs: 44, learning_rate: 0.004, starts: 4, shake: 0.15}
    weight_decay: 0.06
    # Shifts are in sizes of the five points.
    jitter: {shift: 0.12, scale: 0.12, roll: 10}
data: data/five_points.yaml
trainer:
  # For processors without bfloat16, 32-true is faster.
  precision: bf16-mixed
  check_val_every_n_epoch: 4
  default_root_dir: runs/face5
