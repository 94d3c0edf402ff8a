# The shipped face detector. The Makefile trains its three networks in turn.
seed_everything: 0
description: >-
  A face detector trained on parts of WIDER FACE (Yang et al.), MAFA (Ge et al.), FairFace
  (Kärkkäinen and Joo), 300-W (Sagonas et al.), AFLW (Köstinger et al.; labels by Kumar et al.),
  CFP (Sengupta et al.) and MTFL (Zhang et al.). In the first three, rolls and brow-to-chin boxes
  are model-labelled, by face68.
licence: Non-commercial research only, as the training data's terms require.
half: true
model:
  class_path: torch_align.DetectorFit
  init_args:
    detector: {class_path: torch_align.FaceDetector}
    false_per_scene: 0.12
data:
  class_path: torch_align.DetectionDataModule
  init_args:
    sources:
      - {root: data/more/wider, faces: 72, background: 88, labeller: face68}
      - {root: data/more/mafa, faces: 7, background: 2, labeller: face68, complete: false}
      - {root: data/more/fairface/train, faces: 6, background: 1, labeller: face68, crops: 10000}
      - root: data/300w
        faces: 3
        background: 3
        # These three repeat test faces.
        exclude:
          - lfpw/trainset/image_0215.jpg
          - lfpw/trainset/image_0828.jpg
          - lfpw/trainset/image_0862.jpg
      - {root: data/aflw, faces: 3, background: 2}
      - {root: data/cfp, faces: 3, background: 3}
      - {root: data/mtfl, faces: 6, background: 1}
    hard: 0.3
    batches: 2000
trainer:
  # For processors without bfloat16, 32-true is faster.
  precision: bf16-mixed
  check_val_every_n_epoch: 4
  default_root_dir: runs/detector
