# LBF (Ren et al.): a forest for each point, then one linear R over all of their leaves.
seed_everything: 0
model:
  class_path: torch_align.ClosedFormFit
  init_args:
    ridge: 0.05
    starts: 3
    cascade:
      class_path: torch_align.Cascade
      init_args:
        scheme: ibug68
        stages:
          - {features: {class_path: torch_align.LocalBinary, init_args: {window: 220}}, regressor: {}}
          - {features: {class_path: torch_align.LocalBinary, init_args: {window: 150}}, regressor: {}}
          - {features: {class_path: torch_align.LocalBinary, init_args: {window: 100}}, regressor: {}}
          - {features: {class_path: torch_align.LocalBinary, init_args: {window: 70}}, regressor: {}}
          - {features: {class_path: torch_align.LocalBinary, init_args: {window: 50}}, regressor: {}}
data:
  class_path: torch_align.LandmarkDataModule
  init_args: {root: data/300w, copies: 8}
trainer:
  default_root_dir: runs/lbf
