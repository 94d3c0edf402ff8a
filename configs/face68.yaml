# face68's cascade. `make face68` labels the faces first, and trains the judge afterwards.
seed_everything: 0
description: >-
  68 landmarks by a cascade of small networks over HOG features. Trained on parts of 300-W (Sagonas
  et al.), AFLW (Köstinger et al.; labels by Kumar et al.), CFP (Sengupta et al.) and WFLW (Wu et al.),
  and on faces of WIDER FACE (Yang et al.), MAFA (Ge et al.), FairFace (Kärkkäinen and Joo) and MTFL
  (Zhang et al.) that were model-labelled by face68_accurate.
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
            regressor: {class_path: torch_align.Network, init_args: {convolutions: [18], hidden: [128, 80]}}
          - features: {window: 210, cells: 4, samples: 16, points: *few}
            regressor: &coarse
              class_path: torch_align.Network
              init_args: {convolutions: [20], hidden: [160, 96]}
          - features: {window: 140, cells: 4, samples: 14, points: *few}
            regressor: *coarse
          - features:
              window: 90
              cells: 4
              samples: 14
              points: [0, 2, 4, 6, 8, 10, 12, 14, 16, 17, 19, 21, 22, 24, 26, 27,
                       30, 31, 33, 35, 36, 38, 39, 42, 43, 45, 48, 51, 54, 57, 62, 66]
            regressor: {class_path: torch_align.Network, init_args: {convolutions: [18], hidden: [256, 144]}}
          - features:
              window: 42
              points: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15,
                       16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 30, 31, 32, 33,
                       34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49,
                       50, 51, 52, 53, 54, 55, 56, 57, 58, 59, 61, 62, 63, 65, 66, 67]
            regressor:
              class_path: torch_align.Network
              init_args: {convolutions: [{channels: 32, shared: true}, 12], hidden: [256, 192]}
    phases:
      - {epochs: 48, learning_rate: 0.0035, starts: 3, shake: 0.2}
    weight_decay: 0.06
    lids: 0.04
    # The model-labelled faces have the detector's boxes.
    move_detections: false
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
      - {root: data/aflw, share: 0.07}
      - {root: data/cfp, share: 0.05, follow: true}
      - {root: data/wflw, share: 0.03}
      # The teacher has 300-W's conventions.
      - {root: runs/labels/wider.jsonl, share: 0.2, follow: true}
      - {root: runs/labels/fairface.jsonl, share: 0.3, follow: true}
      - {root: runs/labels/mtfl.jsonl, share: 0.14, follow: true}
      - {root: runs/labels/mafa.jsonl, share: 0.02, follow: true}
    epoch_size: 65536
    rare_shapes: 3
    augmentation:
      {bend: 0.014, turn: 10, stretch: 0.07, sizes: [70, 165], occlusion: 0.12, clutter: 0.18, blink: 0.08, worn: 0.03}
    copies: 1
    batch_size: 192
    cache_gb: 6
trainer:
  # For processors without bfloat16, 32-true is faster.
  precision: bf16-mixed
  check_val_every_n_epoch: 2
  default_root_dir: runs/face68
