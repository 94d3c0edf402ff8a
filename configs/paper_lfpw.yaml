# The paper's setting: four stages over all 68 points, on LFPW's training faces.
seed_everything: 0
model:
  class_path: torch_align.ClosedFormFit
  init_args:
    ridge: 0.01
    cascade:
      class_path: torch_align.Cascade
      init_args:
        scheme: ibug68
        stages:
          - {features: {window: 180}, regressor: {}}
          - {features: {window: 120}, regressor: {}}
          - {features: {window: 80}, regressor: {}}
          - {features: {window: 50}, regressor: {}}
data:
  class_path: torch_align.LandmarkDataModule
  init_args:
    root: data/300w
    train: [lfpw/trainset]
    test: [lfpw/testset]
    # These three repeat test faces.
    exclude:
      - lfpw/trainset/image_0215.jpg
      - lfpw/trainset/image_0828.jpg
      - lfpw/trainset/image_0862.jpg
    copies: 5
trainer:
  default_root_dir: runs/paper_lfpw
