# A ResNet stage, which labels MTFL's faces for face68. See the Makefile.
seed_everything: 0
model:
  class_path: torch_align.GradientFit
  init_args:
    cascade:
      class_path: torch_align.Cascade
      init_args:
        scheme: ibug68
        margin: 0.45
        stages:
          # Weak on purpose: the ResNet must not learn to lean on a start that knows the faces.
          - features:
              window: 300
              <<: &coarse
                cells: 4
                samples: 16
                points: [0, 3, 6, 8, 10, 13, 16, 19, 24, 30, 36, 39, 42, 45, 48, 54]
            regressor: &small
              class_path: torch_align.Network
              init_args: {convolutions: [24], hidden: [128]}
          - {features: {window: 220, <<: *coarse}, regressor: *small}
          - {features: {window: 150, <<: *coarse}, regressor: *small}
          - features: {class_path: torch_align.Crop}
            regressor: {class_path: torch_align.VotingResNet}
    phases:
      - {epochs: 10, stages: [0, 1, 2], starts: 3, learning_rate: 0.004}
      - {epochs: 20, stages: [3], starts: 1, learning_rate: 0.0006, shake: 0.5}
    pretrained: runs/resnet18/model.safetensors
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
      - {root: data/aflw, share: 0.26}
      - {root: data/cfp, share: 0.05}
      - {root: data/mtfl, share: 0.14}
    epoch_size: 8192
    augmentation: {bend: 0.018, turn: 14, stretch: 0.08, occlusion: 0.2, clutter: 0.3, blink: 0.08}
    copies: 1
    batch_size: 48
    cache_gb: 2
trainer:
  # For processors without bfloat16, 32-true is faster.
  precision: bf16-mixed
  check_val_every_n_epoch: 2
  default_root_dir: runs/face68_teacher
