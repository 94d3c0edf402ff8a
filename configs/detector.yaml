# The shipped face detector's first round. See the Makefile.
seed_everything: 0
description: >-
  A face detector trained on parts of WIDER FACE (Yang et al.), 300-W (Sagonas et al.), AFLW
  (Köstinger et al.; labels by Kumar et al.), CFP (Sengupta et al.) and MTFL (Zhang et al.).
  Places with unlabelled faces were model-labelled by MTCNN, and left out of the loss.
licence: Non-commercial research only, as the training data's terms require.
model:
  class_path: torch_align.DetectorFit
  init_args:
    detector:
      class_path: torch_align.FaceDetector
      init_args: {widths: [16, 32, 48], depth: 5}
data:
  class_path: torch_align.DetectionDataModule
  init_args:
    sources:
      - {root: data/wider, faces: 2.0, background: 6.0}
      - root: data/300w
        faces: 1.2
        background: 2.0
        other_faces: runs/other_faces/300w.csv
        # These three repeat test faces.
        exclude:
          - lfpw/trainset/image_0215.jpg
          - lfpw/trainset/image_0828.jpg
          - lfpw/trainset/image_0862.jpg
      - {root: data/aflw, faces: 1.8, background: 0.8, other_faces: runs/other_faces/aflw.csv}
      - {root: data/cfp, faces: 1.4, background: 0.2, other_faces: runs/other_faces/cfp.csv}
      - {root: data/mtfl, faces: 3.6, background: 1.0, other_faces: runs/other_faces/mtfl.csv}
trainer:
  max_epochs: 30
  # For processors without bfloat16, 32-true is faster.
  precision: bf16-mixed
  default_root_dir: runs/detector
