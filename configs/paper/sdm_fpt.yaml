# SDM with the FPT, and nothing else changed.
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
          - {features: {window: 180, <<: &sift {cells: 4, samples: 16, sift: true, fpt: true}}, regressor: {}}
          - {features: {window: 120, <<: *sift}, regressor: {}}
          - {features: {window: 80, <<: *sift}, regressor: {}}
          - {features: {window: 50, <<: *sift}, regressor: {}}
data:
  class_path: torch_align.LandmarkDataModule
  init_args: {root: data/300w, copies: 5}
trainer:
  default_root_dir: runs/sdm_fpt
