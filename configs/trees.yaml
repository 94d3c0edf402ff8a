# Regression trees with the default settings of dlib's trainer, on the faces and their mirrors.
seed_everything: 0
model:
  class_path: torch_align.ForestFit
  init_args:
    cascade:
      class_path: torch_align.TreeCascade
      init_args:
        scheme: ibug68
        stages:
          - &stage
            features: {class_path: torch_align.Pixels, init_args: {count: 400}}
            regressor: {class_path: torch_align.Forest, init_args: {trees: 500, depth: 4}}
          - *stage
          - *stage
          - *stage
          - *stage
          - *stage
          - *stage
          - *stage
          - *stage
          - *stage
    starts: 20
    shrinkage: 0.1
    candidates: 20
    closeness: 0.1
data:
  class_path: torch_align.LandmarkDataModule
  init_args:
    root: data/300w
    augmentation:
      {roll: 0, stretch: 0, turn: 0, bend: 0, sizes: [140, 180], occlusion: 0, gamma: 0, blur: 0, noise: 0}
    copies: 2
trainer:
  default_root_dir: runs/trees
