# The second round, with the faces that the first labelled. It goes on top of ../face68_teacher.yaml.
start: runs/teacher.safetensors
half: true
model:
  init_args:
    phases: [{epochs: 28, stages: [3], starts: 1, learning_rate: 0.0006, shake: 0.3}]
    pretrained: null
data:
  init_args:
    others:
      - {root: data/aflw, share: 0.22}
      - {root: data/cfp, share: 0.03}
      - {root: runs/mtfl68, share: 0.17}
    rare_shapes: 3
    augmentation: {sizes: [80, 180], occlusion: 0.15, clutter: 0.25}
