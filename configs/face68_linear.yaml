# The shipped closed-form cascade. For other data use my_faces.yaml: this card would be untrue.
seed_everything: 0
description: >-
  68 landmarks by a cascade of linear regressions over HOG features, trained on 2,011 of 300-W's
  training faces (LFPW, HELEN and AFW, labelled by Sagonas et al.).
licence: Non-commercial research only, as iBUG asks of work made from 300-W.
model: models/linear68.yaml
data:
  class_path: torch_align.LandmarkDataModule
  init_args:
    root: data/300w
    validation: 0
    # These three repeat test faces.
    exclude:
      - lfpw/trainset/image_0215.jpg
      - lfpw/trainset/image_0828.jpg
      - lfpw/trainset/image_0862.jpg
    augmentation: {roll: 18, bend: 0.018}
    copies: 16
trainer:
  default_root_dir: runs/face68_linear
