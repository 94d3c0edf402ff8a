# Over face68.yaml: smaller networks and more variation, for a twentieth of its faces.
description: ""
model:
  init_args:
    cascade:
      init_args:
        stages:
          - features:
              window: 300
              points: &few [0, 3, 6, 8, 10, 13, 16, 19, 24, 30, 36, 39, 42, 45, 48, 54]
            regressor: {class_path: torch_align.Network, init_args: {convolutions: [16], hidden: [96]}}
          - features: {window: 220, cells: 4, samples: 16, points: *few}
            regressor: &coarse {class_path: torch_align.Network, init_args: {convolutions: [20], hidden: [128]}}
          - features: {window: 150, cells: 4, samples: 14, points: *few}
            regressor: *coarse
          - features:
              window: 100
              cells: 4
              samples: 14
              points: [0, 2, 4, 6, 8, 10, 12, 14, 16, 17, 19, 21, 22, 24, 26, 27,
                       30, 31, 33, 35, 36, 38, 39, 42, 43, 45, 48, 51, 54, 57, 62, 66]
            regressor: {class_path: torch_align.Network, init_args: {convolutions: [18], hidden: [176]}}
          - features:
              window: 64
              points: [0, 1, 2, 4, 5, 6, 8, 10, 11, 12, 14, 15, 16, 17, 18, 19,
                       21, 22, 24, 25, 26, 27, 30, 31, 33, 35, 36, 37, 38, 39, 41, 42,
                       43, 44, 45, 46, 48, 50, 51, 52, 54, 56, 57, 58, 61, 62, 63, 66]
            regressor: &fine
              class_path: torch_align.Network
              init_args: {convolutions: [{channels: 28, shared: true}, 12], hidden: [192]}
          - features:
              window: 40
              points: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15,
                       16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 30, 31, 32, 33,
                       34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49,
                       50, 51, 52, 53, 54, 55, 56, 57, 58, 59, 61, 62, 63, 65, 66, 67]
            regressor: *fine
    phases:
      - {epochs: 28, learning_rate: 0.004, starts: 4, shake: 0.4}
    weight_decay: 0.15
    lids: 0
    move_detections: true
data:
  init_args:
    epoch_size: 16384
    batch_size: 96
    augmentation:
      {bend: 0.022, turn: 16, stretch: 0.09, sizes: [70, 180], occlusion: 0.2, clutter: 0.3, blink: 0.08, worn: 0}
