# The shipped face detector. The Makefile trains its three networks in turn.
seed_everything: 0
description: >-
  A face detector trained on parts of WIDER FACE (Yang et al.), MAFA (Ge et al.), FairFace
  (Kärkkäinen and Joo), 300-W (Sagonas et al.), AFLW (Köstinger et al.; labels by Kumar et al.),
  CFP (Sengupta et al.) and MTFL (Zhang et al.). In the first three, rolls and brow-to-chin boxes
  are model-labelled, by face68. Its last network starts from part of torchvision's ResNet-18
  (He et al.; BSD licence), which was trained on ImageNet.
licence: Non-commercial research only, as the training data's terms require.
half: true
model:
  class_path: torch_align.DetectorFit
  init_args:
    detector:
      class_path: torch_align.FaceDetector
      init_args:
        verifiers:
          - [[32, 4, 2], [64, 3, 2], [64, 3, 1], [64, 3, 2], [64, 3, 1], [96, 4, 4]]
          # The start of a ResNet-18, with half of the channels inside its blocks.
          - [[64, 7, 2], [0, 3, 2], [64, 3, 1, 32], [64, 3, 1, 32],
             [128, 3, 2, 64], [128, 3, 1, 64], [256, 3, 2, 128], [64, 4, 4]]
    false_per_scene: 0.14
data:
  class_path: torch_align.DetectionDataModule
  init_args:
    sources:
      - {root: data/more/wider, faces: 78, background: 88, labeller: face68}
      - {root: data/more/mafa, faces: 8, background: 2, labeller: face68, complete: false}
      - {root: data/more/fairface/train, faces: 3, background: 1, labeller: face68, crops: 10000}
      - root: data/300w
        faces: 2
        background: 3
        # These three repeat test faces.
        exclude:
          - lfpw/trainset/image_0215.jpg
          - lfpw/trainset/image_0828.jpg
          - lfpw/trainset/image_0862.jpg
      - {root: data/aflw, faces: 3, background: 2}
      - {root: data/cfp, faces: 3, background: 3}
      - {root: data/mtfl, faces: 3, background: 1}
    hard: 0.2
    batches: 2000
trainer:
  # For processors without bfloat16, 32-true is faster.
  precision: bf16-mixed
  check_val_every_n_epoch: 5
  default_root_dir: runs/detector
