# The paper's split for model A, over any other config. Here IBUG trains, and AFW is a test set.
start: null
data:
  class_path: torch_align.LandmarkDataModule
  init_args:
    root: data/300w
    train: [lfpw/trainset, helen/trainset, ibug]
    test: [helen/testset, afw, lfpw/testset]
    validation: 0
    others: []
    # These three repeat test faces.
    exclude:
      - lfpw/trainset/image_0215.jpg
      - lfpw/trainset/image_0828.jpg
      - lfpw/trainset/image_0862.jpg
