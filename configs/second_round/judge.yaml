# Over judge.yaml: face68's judge is calibrated for another model, which --model.model names.
start: runs/face68.safetensors
model:
  init_args:
    epochs: 0
data:
  init_args:
    others: []
