# One view's regressor as regression trees.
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
            regressor: {class_path: torch_align.Forest, init_args: {trees: 200, depth: 5}}
          - *stage
          - *stage
          - *stage
          - *stage
          - *stage
          - *stage
          - *stage
          - *stage
          - *stage
    padding: 0.05
    starts: 8
    shrinkage: 0.15
    closeness: 0.2
    jitter: {shift: 0.04, scale: 0.06, roll: 6}
    normaliser: box
data:
  class_path: torch_align.LandmarkDataModule
  init_args:
    epoch_size: 6000
    augmentation: {roll: 8, turn: 6, sizes: [90, 150], occlusion: 0, gamma: 0.2, blur: 0, noise: 0}
    copies: 1
    cache_gb: 2
trainer:
  default_root_dir: runs/views
