# Step 2, over face68.yaml: its layers from random weights, on faces/ alone.
output: runs/own/landmarks.safetensors
description: 68 landmarks by a cascade of small networks over HOG features.
licence: ""
data:
  init_args:
    root: faces
    # Only for a scheme of your own, whose points do not show where a detector puts its box.
    detector: runs/own/detector.safetensors
    exclude: []
    others: []
    epoch_size: 16384
    batch_size: 96
model:
  init_args:
    phases:
      - {epochs: 28, learning_rate: 0.004, starts: 4, shake: 0.4}
    weight_decay: 0.15
    # So that any scheme will do. With eyelids, 0.04 reads blinks better.
    lids: 0
    move_detections: true
trainer:
  precision: 32-true
  default_root_dir: runs/own
