# MTCNN's three nets, in grey. Its boxes run from the brows to the chin, as our detector's do.
seed_everything: 0
description: >-
  A face detector with five points by multitask cascaded networks, the method of Zhang et al. Trained
  on parts of MTFL (Zhang et al.), 300-W (Sagonas et al.), AFLW (Köstinger et al.; labels by Kumar et
  al.) and WIDER FACE (Yang et al.).
licence: Non-commercial research only, as the training data's terms require.
half: true
model:
  class_path: torch_align.MTCNNFit
  init_args:
    mtcnn: {class_path: torch_align.MTCNN}
    epochs: 10
    scenes: {root: data/wider}
data: data/five_points.yaml
trainer:
  # For processors without bfloat16, 32-true is faster.
  precision: bf16-mixed
  default_root_dir: runs/mtcnn
