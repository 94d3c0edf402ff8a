# The judge that scores face68's fits. The Makefile calibrates it for each other model.
seed_everything: 0
half: true
model:
  class_path: torch_align.JudgeFit
  init_args:
    model: runs/face68_unjudged.safetensors
    judge:
      class_path: torch_align.Judge
      init_args:
        scheme: ibug68
        window: 100
        points: [1, 4, 6, 8, 10, 12, 15, 19, 24, 30, 37, 44, 48, 51, 54, 57]
    epochs: 9
    scenes: {root: data/wider}
data:
  class_path: torch_align.LandmarkDataModule
  init_args:
    root: data/300w
    # These three repeat test faces.
    exclude:
      - lfpw/trainset/image_0215.jpg
      - lfpw/trainset/image_0828.jpg
      - lfpw/trainset/image_0862.jpg
    others:
      # It marks covered points.
      - {root: data/aflw, share: 0.27}
      - {root: data/cfp, share: 0.05}
      - {root: data/wflw, share: 0.08}
      # All kinds of people, and faces that the picture's edge cuts.
      - {root: runs/labels/fairface.jsonl, share: 0.22}
      - {root: runs/labels/wider.jsonl, share: 0.14}
    epoch_size: 16384
    rare_shapes: 3
    augmentation:
      {bend: 0.018, turn: 14, stretch: 0.08, sizes: [50, 180], occlusion: 0.2, clutter: 0.25, blink: 0.08, worn: 0.2}
    copies: 1
    batch_size: 64
    cache_gb: 4
trainer:
  default_root_dir: runs/judge
