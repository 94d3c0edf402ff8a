# Joins the views that configs/views trains. For ferns and trees, add --model.starts 5.
seed_everything: 0
description: >-
  68 landmarks from five views, chosen among by patch experts. Trained on parts of 300-W (Sagonas et
  al.), AFLW (Köstinger et al.; labels by Kumar et al.), CFP (Sengupta et al.) and MTFL (Zhang et al.),
  whose faces were given 68 model-labelled points.
licence: Non-commercial research only, as the training data's terms require.
model:
  class_path: torch_align.ExpertsFit
  init_args:
    views:
      - yaw: 0
        model: runs/view_0.safetensors
        points: [left_eye_outer, left_eye_inner, right_eye_inner, right_eye_outer, brow_left_2,
                 brow_right_2, nose_tip, nose_base_left_0, nose_base_right_0, mouth_left, mouth_right,
                 upper_lip_middle, lower_lip_middle, jaw_left_3, jaw_middle, jaw_right_3]
      - yaw: 45
        model: runs/view_45.safetensors
        points: [left_eye_top_inner, right_eye_inner, right_eye_outer, brow_left_3, brow_right_2,
                 nose_bridge_0, nose_tip, nose_base_middle, nose_base_right_0, mouth_left, mouth_right,
                 upper_lip_middle, lower_lip_middle, jaw_left_3, jaw_middle, jaw_right_1]
      - yaw: 90
        model: runs/view_90.safetensors
        points: [right_eye_inner, right_eye_outer, right_eye_top_inner, brow_right_2, brow_right_4,
                 nose_bridge_0, nose_bridge_2, nose_tip, nose_base_middle, nose_base_right_0,
                 mouth_right, upper_lip_middle, lower_lip_middle, jaw_middle, jaw_right_4, jaw_right_1]
data:
  class_path: torch_align.LandmarkDataModule
  init_args:
    root: data/aflw
    others:
      - {root: data/cfp, share: 0.3}
      - root: data/300w
        share: 0.25
        # These three repeat test faces.
        exclude:
          - lfpw/trainset/image_0215.jpg
          - lfpw/trainset/image_0828.jpg
          - lfpw/trainset/image_0862.jpg
    epoch_size: 8000
    augmentation: {roll: 8, turn: 4, sizes: [70, 150], occlusion: 0.1, clutter: 0.15}
    copies: 1
    batch_size: 64
    cache_gb: 2
trainer:
  default_root_dir: runs/face68_multiview
