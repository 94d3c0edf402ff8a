# Over face68.yaml: a shorter run with more variation, for a tenth of its faces.
description: ""
model:
  init_args:
    phases:
      - {epochs: 28, learning_rate: 0.004, starts: 4, shake: 0.4}
    weight_decay: 0.15
data:
  init_args:
    epoch_size: 16384
    augmentation:
      {bend: 0.022, turn: 16, stretch: 0.09, sizes: [70, 180], occlusion: 0.2, clutter: 0.3, blink: 0.08}
