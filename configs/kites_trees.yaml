# A scheme of one's own, for trees. `python scripts/draw_kites.py kites` makes the data.
data:
  class_path: torch_align.LandmarkDataModule
  init_args:
    root: kites
    # In the order of the labels' numbers.
    scheme: &kite {name: kite, names: [nose, right_wing, tail, left_wing], outlines: [[0, 1, 2, 3, 0]]}
    augmentation: {roll: 5, turn: 0, occlusion: 0}
    copies: 4
model:
  class_path: torch_align.ForestFit
  init_args:
    padding: 0.1
    cascade:
      class_path: torch_align.TreeCascade
      init_args:
        scheme: *kite
        stages:
          - &stage
            features: {class_path: torch_align.Pixels}
            regressor: {class_path: torch_align.Forest, init_args: {trees: 100}}
          - *stage
          - *stage
          - *stage
          - *stage
trainer:
  default_root_dir: runs/kites_trees
