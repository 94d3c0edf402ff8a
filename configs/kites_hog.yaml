# A scheme of one's own, for HOG stages. `python scripts/draw_kites.py kites` makes the data.
data:
  class_path: torch_align.LandmarkDataModule
  init_args:
    root: kites
    # In the order of the labels' numbers.
    scheme: &kite {name: kite, names: [nose, right_wing, tail, left_wing], outlines: [[0, 1, 2, 3, 0]]}
    augmentation: {roll: 5, turn: 0, occlusion: 0}
    copies: 4
model:
  class_path: torch_align.ClosedFormFit
  init_args:
    cascade:
      class_path: torch_align.Cascade
      init_args:
        scheme: *kite
        # Windows are in pixels of an object that is 400 across.
        stages:
          - {features: {window: 300}, regressor: {}}
          - {features: {window: 150}, regressor: {}}
          - {features: {window: 80}, regressor: {}}
trainer:
  default_root_dir: runs/kites_hog
