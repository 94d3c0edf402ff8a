# Over paper_lfpw.yaml: the paper's model of seven points, which span half of a face.
model:
  init_args:
    ridge: 0.001
    cascade:
      init_args:
        scheme: seven
        stages:
          - {features: {window: 400, cells: 4, samples: 16}, regressor: {}}
          - {features: {window: 270, cells: 4, samples: 16}, regressor: {}}
          - {features: {window: 180, cells: 4, samples: 16}, regressor: {}}
          - {features: {window: 110, cells: 4, samples: 16}, regressor: {}}
    jitter: {shift: 0.09}
data:
  init_args:
    view: {yaw: 0, reach: 180, template: seven}
