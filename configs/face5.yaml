# The shipped five-point model.
seed_everything: 0
description: >-
  Eye centres, nose tip and mouth corners by a cascade of small networks over HOG features. Trained
  on parts of MTFL (Zhang et al.), 300-W (Sagonas et al.) and AFLW (Köstinger et al.; labels by Kumar
  et al.), and on faces of WIDER FACE (Yang et al.), MAFA (Ge et al.) and FairFace (Kärkkäinen and Joo)
  that were model-labelled by face68_accurate.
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
      - {epochs: 36, learning_rate: 0.004, starts: 4, shake: 0.15}
    weight_decay: 0.06
    move_detections: false
    # Shifts are in sizes of the five points.
    jitter: {shift: 0.12, scale: 0.12, roll: 10}
data:
  class_path: torch_align.LandmarkDataModule
  init_args:
    root: data/mtfl
    boxes: detector
    others:
      - {root: data/aflw, share: 0.08, boxes: detector}
      - root: data/300w
        share: 0.07
        boxes: detector
        # These three repeat test faces.
        exclude:
          - lfpw/trainset/image_0215.jpg
          - lfpw/trainset/image_0828.jpg
          - lfpw/trainset/image_0862.jpg
      - {root: runs/labels/wider.jsonl, share: 0.22}
      - {root: runs/labels/fairface.jsonl, share: 0.28}
      - {root: runs/labels/mafa.jsonl, share: 0.02}
    epoch_size: 32768
    rare_shapes: 4
    augmentation: {roll: 12, turn: 12, stretch: 0.08, sizes: [60, 110], occlusion: 0.12, clutter: 0.18}
    copies: 1
    batch_size: 128
    cache_gb: 3
trainer:
  # For processors without bfloat16, 32-true is faster.
  precision: bf16-mixed
  check_val_every_n_epoch: 4
  default_root_dir: runs/face5
