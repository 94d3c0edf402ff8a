# Ten linear stages for 68 points, tuned on a validation tenth of 300-W's training faces.
class_path: torch_align.ClosedFormFit
init_args:
  cascade:
    class_path: torch_align.Cascade
    init_args:
      scheme: ibug68
      margin: 0.4
      stages:
        # Cheap stages find the pose. Counts of 16 and 32 points fill the processor's vectors.
        - features:
            window: 300
            <<: &coarse
              cells: 4
              samples: 16
              points: [0, 3, 6, 8, 10, 13, 16, 19, 24, 30, 36, 39, 42, 45, 48, 54]
          regressor: {rank: 4}
        - {features: {window: 260, <<: *coarse}, regressor: {rank: 8}}
        - {features: {window: 220, <<: *coarse}, regressor: {rank: 8}}
        - {features: {window: 180, <<: *coarse}, regressor: {rank: 12}}
        - {features: {window: 145, <<: *coarse}, regressor: {rank: 16}}
        - {features: {window: 120, <<: *coarse}, regressor: {rank: 20}}
        - features:
            window: 95
            cells: 4
            samples: 16
            points: [0, 2, 4, 6, 8, 10, 12, 14, 16, 17, 19, 21, 22, 24, 26, 27,
                     30, 31, 33, 35, 36, 38, 39, 42, 43, 45, 48, 51, 54, 57, 62, 66]
          regressor: {rank: 28}
        - {features: {window: 68}, regressor: {rank: 40}}
        - {features: {window: 45}, regressor: {rank: 56}}
        - {features: {window: 30}, regressor: {rank: 56}}
  ridge: [0.0003, 0.0003, 0.0003, 0.0003, 0.0005, 0.001, 0.002, 0.002, 0.002, 0.002]
  robustness: [0, 0, 0, 0.2, 0.4, 0.7, 1, 1.3, 1.5, 1.5]
  locality: [1, 1, 1, 1, 1, 1, 1, 5, 20, 20]
  starts: 2
  jitter: {roll: 23}
