# The shipped detector's second round. It goes on top of ../detector.yaml: see the Makefile.
start: runs/detector_first.safetensors
model:
  init_args:
    detector: {init_args: {batch_norm: false}}
    learning_rate: 0.002
    false_per_scene: 0.15
data:
  init_args:
    hard: 0.35
trainer:
  max_epochs: 15
