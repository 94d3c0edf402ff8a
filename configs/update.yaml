# Teach a trained model your faces: pass --data.root FOLDER, and --model.model NAME_OR_FILE.
seed_everything: 0
model:
  class_path: torch_align.IncrementalFit
  init_args:
    model: face68
data:
  class_path: torch_align.LandmarkDataModule
  init_args:
    root: faces
    # Milder than in training: the new faces' own look is what there is to learn.
    augmentation: {turn: 15, bend: 0.02, sizes: [110, 180], occlusion: 0, gamma: 0.3, blur: 0, noise: 0}
    copies: 12
trainer:
  default_root_dir: runs/update
