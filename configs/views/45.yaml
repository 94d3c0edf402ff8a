# The half-turned view, which also serves -45 degrees, mirrored.
data:
  init_args:
    view: {yaw: 45, reach: 30}
    root: data/300w
    # These three repeat test faces.
    exclude:
      - lfpw/trainset/image_0215.jpg
      - lfpw/trainset/image_0828.jpg
      - lfpw/trainset/image_0862.jpg
    others:
      - {root: data/aflw, share: 0.3}
      - {root: data/cfp, share: 0.1, follow: true}
      - {root: runs/labels/mtfl.jsonl, share: 0.35}
