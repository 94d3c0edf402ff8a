# The recipe of face68_linear, for your own 68-point faces: pass --data.root FOLDER.
seed_everything: 0
model: models/linear68.yaml
data:
  class_path: torch_align.LandmarkDataModule
  init_args:
    root: faces
    augmentation: {roll: 18, bend: 0.018}
    copies: 16
trainer:
  default_root_dir: runs/my_faces
