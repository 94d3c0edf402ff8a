# The profile view, which also serves -90 degrees, mirrored.
model:
  init_args:
    cascade:
      init_args:
        scheme: profile
data:
  init_args:
    view: {yaw: 90, reach: 48, template: profile}
    root: data/cfp
    others:
      - {root: data/aflw, share: 0.35, follow: true}
