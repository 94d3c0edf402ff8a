# Over face68_accurate.yaml: a finer crop, and faces that are varied less. The first round's heavy
# changes make a stage that is hard to mislead, but too cautious on plain faces.
start: runs/transformer.safetensors
model:
  init_args:
    cascade:
      init_args:
        stages:
          - features: {class_path: torch_align.Crop, init_args: {window: 500, samples: 224}}
            regressor: {class_path: torch_align.VotingViT, init_args: {reach: 2.9}}
    pretrained: null
    phases: [{epochs: 24, stages: [5], starts: 1, learning_rate: 0.0009, shake: 0.5}]
    jitter: {shift: 0.05, scale: 0.08, roll: 8}
data:
  init_args:
    others:
      - {root: data/aflw, share: 0.15}
      - {root: data/cfp, share: 0.03, follow: true}
      - {root: data/wflw, share: 0.09}
    rare_shapes: 3
    augmentation:
      {bend: 0.01, turn: 6, stretch: 0.05, sizes: [140, 280], occlusion: 0.06, clutter: 0.05, blink: 0.07, worn: 0.03, gamma: 0.35, blur: 0.008, noise: 4}
trainer:
  check_val_every_n_epoch: 4
  default_root_dir: runs/face68_accurate_second_round
