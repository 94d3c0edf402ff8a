# Five points from MTFL. For CelebA or your own five-point .pts files, pass --data.root FOLDER.
seed_everything: 0
model:
  class_path: torch_align.ClosedFormFit
  init_args:
    ridge: 0.001
    cascade:
      class_path: torch_align.Cascade
      init_args:
        scheme: five
        # Five points span under half of a face, and windows are measured against them.
        stages:
          - {features: {window: 500, cells: 4, samples: 16}, regressor: {}}
          - {features: {window: 350, cells: 4, samples: 16}, regressor: {}}
          - {features: {window: 230, cells: 4, samples: 16}, regressor: {}}
          - {features: {window: 150, cells: 4, samples: 16}, regressor: {}}
data:
  class_path: torch_align.LandmarkDataModule
  init_args:
    root: data/mtfl
    copies: 4
trainer:
  default_root_dir: runs/five_points
