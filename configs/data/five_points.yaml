# The faces of the five-point baselines, so that they differ in the model alone.
class_path: torch_align.LandmarkDataModule
init_args:
  root: data/mtfl
  boxes: detector
  others:
    - {root: data/aflw, share: 0.14, boxes: detector}
    - root: data/300w
      share: 0.14
      boxes: detector
      # These three repeat test faces.
      exclude:
        - lfpw/trainset/image_0215.jpg
        - lfpw/trainset/image_0828.jpg
        - lfpw/trainset/image_0862.jpg
  epoch_size: 32768
  rare_shapes: 4
  augmentation: {roll: 12, turn: 16, stretch: 0.08, sizes: [60, 110], occlusion: 0.15, clutter: 0.2}
  copies: 1
  batch_size: 128
  cache_gb: 2
