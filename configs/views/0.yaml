# The frontal view. Each view's range overlaps its neighbours'.
data:
  init_args:
    view: {yaw: 0, reach: 35}
    root: data/300w
    # These three repeat test faces.
    exclude:
      - lfpw/trainset/image_0215.jpg
      - lfpw/trainset/image_0828.jpg
      - lfpw/trainset/image_0862.jpg
    others:
      - {root: data/aflw, share: 0.18}
      - {root: runs/labels/mtfl.jsonl, share: 0.4}
